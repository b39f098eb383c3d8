"""`dvpf compare-audits`"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from dvpf.audit.stored import METRICS, StoredAudit
from dvpf.data.outputs import output_folder
from dvpf.errors import DvpfError, listing, warn
from dvpf.models.parts import ATTACHED_AUDIT
from dvpf.report.side_by_side import COMPARISON_PAGE, Audits, as_frame, method_warnings, row_warnings

AuditLike = str | os.PathLike[str] | Mapping[str, object]


def _file_of(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if path.is_dir():
        files = [path / name for name in (METRICS, ATTACHED_AUDIT) if (path / name).is_file()]
        if not files:
            raise DvpfError(f"{path} holds no finished audit. Give the --output-dir of `dvpf audit`.")
        return files[0]
    if not path.exists():
        raise DvpfError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() != ".json":
        raise DvpfError(f"{path} is not a {METRICS}. Give that file of an audit, or the folder that holds it.")
    return path


def _default_names(sources: Sequence[object]) -> list[str]:
    """Name the audits by as few of their files' last parts as tell them apart."""
    places = []
    for number, source in enumerate(sources, 1):
        file = source.resolve() if isinstance(source, Path) else Path(f"audit {number}")
        places.append((file.parent if file.name in (METRICS, ATTACHED_AUDIT) else file.with_suffix("")).parts)
    for depth in range(1, max(map(len, places)) + 1):
        names = ["/".join(place[-depth:]) for place in places]
        if len(set(names)) == len(names):
            return names
    return [f"{place[-1]} {number}" for number, place in enumerate(places, 1)]


def read_audits(sources: Sequence[AuditLike], name: str | Sequence[str]) -> Audits:
    if not isinstance(sources, list | tuple) or len(sources) < 2:
        raise DvpfError("Give a list of two audits or more: each is a folder, a metrics.json or what `audit` returned.")
    found = [_file_of(source) if isinstance(source, str | os.PathLike) else source for source in sources]
    names = [name] if isinstance(name, str) else list(name or _default_names(found))
    if len(names) != len(sources) or len(set(names)) != len(names):
        raise DvpfError(f"Give each of the {len(sources)} audits its own --name, in order, and not {listing(names)}.")
    return {
        own: StoredAudit.read(source) if isinstance(source, Path) else StoredAudit.of(source, f"Audit {number}")
        for number, (own, source) in enumerate(zip(names, found, strict=True), 1)
    }


def compare_audits(
    audits: Sequence[AuditLike],
    *,
    name: Sequence[str] = (),
    output_dir: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Lay finished audits side by side. It warns unless they are shown to be measured on the same rows.

    Args:
        audits: Two or more. Each is an audit's folder, its metrics.json, or what `audit` returned.
        name: What to call each, in order. By default they are named after their folders.
        output_dir: Where comparison.html, tradeoff.png and comparison.csv go.
        overwrite: Replace an earlier output.

    Returns:
        One row for each audit, with its leakage and utility as shares. A figure that was not measured is NaN.

    Example:
        >>> dvpf.compare_audits(["audits/default", "audits/leace"], output_dir="audits/both")
    """
    named = read_audits(audits, name)
    warnings = [*row_warnings(named), *method_warnings(named)]
    for message in warnings:
        warn(message)
    if output_dir is not None:
        from dvpf.report.comparison_page import write_comparison  # matplotlib is slow to import

        with output_folder(output_dir, COMPARISON_PAGE, overwrite) as folder:
            write_comparison(folder, named, warnings)
    return as_frame(named)
