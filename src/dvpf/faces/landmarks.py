"""# TEMPORARY"""

from dvpf.faces.detection import landmarks_of  # noqa: F401
