"""# TEMPORARY"""

from dvpf.data.writers import image_column, write_images  # noqa: F401
