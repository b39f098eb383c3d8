"""Sizes beyond which input is refused at once, all well above real use."""

from dvpf_gallery.limits import MAX_UNPACKED_BYTES as MAX_UNPACKED_BYTES
from dvpf_gallery.limits import MAX_WIDTH as MAX_WIDTH

MAX_CLASSES = 20_000
MAX_IMAGE_PIXELS = 100_000_000
MAX_NESTING = 32  # of JSON's lists and objects, MATLAB's structs and HDF5's groups
