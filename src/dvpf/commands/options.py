"""Checks on arguments that several commands share."""

from collections.abc import Sequence

from dvpf.errors import DvpfError


def as_names(names: str | Sequence[str] | None) -> list[str]:
    listed = [names] if isinstance(names, str) else [] if names is None else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise DvpfError("Give columns by name. An array of labels goes in `labels`, as {'name': array}.")
    return list(dict.fromkeys(listed))


def check_seed(seed: int | None) -> None:
    if seed is not None and seed < 0:
        raise DvpfError(f"--seed must be 0 or more, not {seed}.")
