"""Sizes beyond which input is refused at once, all well above real use."""

MAX_WIDTH = 16_384
MAX_CLASSES = 20_000
MAX_IMAGE_PIXELS = 100_000_000
MAX_NESTING = 32  # of JSON's lists and objects, MATLAB's structs and HDF5's groups
# Of whatever is read whole: text, .npz and MATLAB files, and the columns beside vectors that stream.
MAX_UNPACKED_BYTES = 4 * 2**30
