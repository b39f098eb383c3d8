"""Using a trained funnel: loading it, checking its input, releasing and decoding."""
