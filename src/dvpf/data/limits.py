"""Sizes beyond which input is refused at once, all well above real use."""

MAX_WIDTH = 16_384
MAX_CLASSES = 20_000
MAX_IMAGE_PIXELS = 100_000_000
# Text, .npz and compressed files are read whole; the other formats stream.
MAX_UNPACKED_BYTES = 4 * 2**30
