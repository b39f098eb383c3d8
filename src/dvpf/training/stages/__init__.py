"""The stages of a fit, one to a file. Each method in `methods/` puts them in order."""
