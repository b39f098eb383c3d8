"""One module for each format or family of formats. `text`, `vectors` and `packed` hold what they share."""
