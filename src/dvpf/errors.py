"""How `dvpf` tells a user that something is wrong."""

import functools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar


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


Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


def explaining_memory(command: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Make a command say so when memory runs out. torch raises a RuntimeError full of its own internals."""

    @functools.wraps(command)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        try:
            return command(*args, **kwargs)
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search("allocate memory|out of memory|bad_alloc", str(error)):
                raise
            raise DvpfError(
                f"There is not enough memory for `{command.__name__}` on this input. Use fewer rows or classes, "
                "narrower vectors or a smaller --batch-size."
            ) from error

    return run


@contextmanager
def refusing(problem: str, remedy: str, *causes: type[Exception]) -> Iterator[None]:
    """Turn a library's error of these kinds into a `DvpfError` that reads "problem (the error). remedy"."""
    try:
        yield
    except DvpfError:
        raise
    except causes as error:
        raise DvpfError(f"{problem} ({str(error)[:200]}). {remedy}") from error
