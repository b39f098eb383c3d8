"""How `dvpf` tells a user that something is wrong."""

import warnings
from collections.abc import Iterable


class DvpfError(ValueError):
    """A problem the user can mend. The message names its place and the remedy."""


class DvpfWarning(UserWarning):
    """Something that may make a result mean less than it seems to."""


def warn(message: str) -> None:
    warnings.warn(message, DvpfWarning, stacklevel=2)


def listing(items: Iterable[object], most: int = 12) -> str:
    """Quote the first few items for a message."""
    names = [repr(str(item)[:60]) for item in items]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (", ".join(names[:most]) + more) or "none"


def missing_extra(feature: str, extra: str) -> DvpfError:
    return DvpfError(f'{feature} needs the {extra} extra. In the dvpf checkout, run: pip install ".[{extra}]"')
