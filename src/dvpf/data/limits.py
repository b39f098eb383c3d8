"""Sizes beyond which input is refused at once, all well above real use."""

from dvpf_gallery.limits import MAX_UNPACKED_BYTES as MAX_UNPACKED_BYTES
from dvpf_gallery.limits import MAX_WIDTH as MAX_WIDTH

MAX_CLASSES = 20_000
MAX_IMAGE_PIXELS = 100_000_000
MAX_NESTING = 32  # of JSON's and YAML's lists and objects, MATLAB's structs and HDF5's groups
MAX_COLUMNS = MAX_WIDTH + 1_000  # of a text table: the widest vectors, with labels beside them
MAX_YAML_BYTES = 2**16  # also once its aliases are written out
# Text takes many times its size in memory, so a small gzipped file may not unpack to much.
MAX_GZIP_BYTES = 2**30
MAX_GZIP_RATIO = 20  # embeddings shrink 2 to 5 times
GZIP_BYTES_AT_ANY_RATIO = 2**24
