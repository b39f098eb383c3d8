"""The limits of a search, which stay with its folder so that a resumed run keeps them."""

from dataclasses import replace
from pathlib import Path

from dvpf.data.atomic import read_json, write_json
from dvpf.errors import DvpfError
from dvpf.training import run_folder
from dvpf.training.request import Request

TRIALS = "search"
BEST_FOUND = "best_found"
_NAMES = ("max_leakage", "min_tmr")

Limits = dict[str, float | None]


def store_limits(folder: Path, limits: Limits) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / run_folder.LIMITS, {"format_version": run_folder.FORMAT_VERSION, **limits})


def _stored_limits(folder: Path) -> Limits | None:
    if (folder / run_folder.LIMITS).exists():
        stored = read_json(folder / run_folder.LIMITS, run_folder.FORMAT_VERSION)
    else:
        record = run_folder.read_record(folder) or run_folder.read_record(folder / BEST_FOUND) or {}
        stored = record.get("search", {})
    return {name: stored.get(name) for name in _NAMES} if stored else None


def with_earlier_limits(request: Request, folder: Path) -> Request:
    """A limit left out on resuming still holds. It may change only after the search has failed to meet it."""
    stored = _stored_limits(folder)
    if stored is None:
        if (folder / TRIALS).exists() and not request.is_search:  # an older release began it, and kept no limits
            raise DvpfError(f"{folder} was started with --max-leakage or --min-tmr. Repeat the first command.")
        return request
    limits = stored | {name: getattr(request, name) for name in _NAMES if getattr(request, name) is not None}
    has_failed = (folder / BEST_FOUND).exists() and not (folder / TRIALS).exists()
    if not has_failed:
        run_folder.check_same_settings(folder, stored, limits)
    return replace(request, max_leakage=limits["max_leakage"], min_tmr=limits["min_tmr"])
