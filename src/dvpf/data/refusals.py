"""Turn a library's error into a refusal with a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

from dvpf.errors import DvpfError


@contextmanager
def refusing(problem: str, remedy: str, *causes: type[Exception]) -> Iterator[None]:
    """Turn a library's error of these kinds into a `DvpfError` that reads "problem (the error). remedy"."""
    try:
        yield
    except DvpfError:
        raise
    except causes as error:
        raise DvpfError(f"{problem} ({str(error)[:200]}). {remedy}") from error
