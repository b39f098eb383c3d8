"""# TEMPORARY"""

from dvpf.data.names import column_key  # noqa: F401


def with_every_number(column: str | None) -> str:
    return f"{column or ''}:all"
