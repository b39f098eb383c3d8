"""How `dvpf` tells a user that something is wrong, and the checks of arguments that several commands share."""

import difflib
import functools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from pydantic import ValidationError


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


def explain(error: ValidationError, known: Iterable[str]) -> str:
    """Put the first fault in a file of settings into words. `known` are the settings that exist."""
    first = error.errors()[0]
    name = next((part for part in reversed(first["loc"]) if isinstance(part, str)), "it")
    if first["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        if close := difflib.get_close_matches(name, known, 1):
            return f"there is no setting {name!r} (did you mean {close[0]!r}?)"
        return f"there is no setting {name!r}"
    demand = re.sub(r"^(\w+ should|Value error, must)", "must", first["msg"])
    return f"{name} {demand}, not {first['input']!r}"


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


def as_names(names: str | Sequence[str] | None) -> list[str]:
    """Return one column name, several or none as a list without repeats."""
    listed = [names] if isinstance(names, str) else [] if names is None else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise DvpfError("Give columns by name. An array of labels goes in `labels`, as {'name': array}.")
    return list(dict.fromkeys(listed))


def check_seed(seed: int | None) -> None:
    if seed is not None and seed < 0:
        raise DvpfError(f"--seed must be 0 or more, not {seed}.")


@contextmanager
def refusing(problem: str, remedy: str, *causes: type[Exception]) -> Iterator[None]:
    """Turn a library's error of these kinds into a `DvpfError` that reads "problem (the error). remedy"."""
    try:
        yield
    except DvpfError:
        raise
    except causes as error:
        raise DvpfError(f"{problem} ({str(error)[:200]}). {remedy}") from error
