"""# TEMPORARY"""

from collections.abc import Sequence

from dvpf.data.names import locate  # noqa: F401
from dvpf.data.table import Table


def file_column(table: Table) -> str | None:
    return table.file_column


def file_names(table: Table) -> list[str] | None:
    return table.files() if table.file_column else None


def names_like(table: Table, wanted: Sequence[str]) -> list[str]:
    return table.names_like(wanted)
