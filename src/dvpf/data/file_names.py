"""# TEMPORARY"""

from dvpf.data.names import locate  # noqa: F401
from dvpf.data.table import file_column, file_names, names_like  # noqa: F401
