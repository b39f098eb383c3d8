"""# TEMPORARY"""

from dvpf.data.outputs import Parts, Ranks  # noqa: F401
