"""# TEMPORARY"""

from dvpf.data.importers.vectors import with_every_number  # noqa: F401
from dvpf.data.names import column_key  # noqa: F401
