"""# TEMPORARY"""

from dvpf.data.importers.arrays import map_npy  # noqa: F401
