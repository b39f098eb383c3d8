"""# TEMPORARY"""

from dvpf.data.labels import MAX_CLASSES  # noqa: F401
