"""# TEMPORARY"""

from dvpf.data.labels import RANGES, Numbers, read_in_ranges, read_numbers  # noqa: F401
