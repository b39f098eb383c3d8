"""The size limits that the gallery shares with `dvpf`."""

MAX_WIDTH = 16_384
# Of whatever is read whole: text, .npz and MATLAB files, and the columns beside vectors that stream.
MAX_UNPACKED_BYTES = 4 * 2**30
