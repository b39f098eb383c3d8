"""# TEMPORARY"""

from dvpf.faces.alignment import landmarks_of  # noqa: F401
