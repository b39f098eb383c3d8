"""Make the record of an audit that has run."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from dvpf.audit import hashes
from dvpf.audit.catalogue import SECTIONS
from dvpf.audit.data import Rows
from dvpf.audit.inputs import Inputs
from dvpf.audit.policy import Policy
from dvpf.audit.record import FigureSource, Part, Record
from dvpf.audit.representation import Representation
from dvpf.audit.results import Findings
from dvpf.data.stamps import row_fingerprints
from dvpf_gallery import __version__


def _part(part: Rows, x: np.ndarray, inputs: list[str]) -> Part:
    fingerprints = row_fingerprints(x)
    return Part(
        inputs=inputs,
        rows=len(part.rows),
        rows_hash=hashes.rows_hash(fingerprints),
        people_hash=None if part.identities is None else hashes.people_hash(fingerprints, part.groups),
        label_hashes={name: hashes.classes_hash(fingerprints, labels) for name, labels in part.labels.items()},
    )


def _measured_on(findings: Findings) -> list[FigureSource]:
    known: list[str] = [part for part in ("attack", "unlabelled") if part in findings.data.rows]
    usual = FigureSource(figures="Leakage, and every figure that is not named below", fitted_on=known, scored_on="test")
    return [usual, *(source for section in SECTIONS for source in section.measured_on(findings.by(section)))]


def make_record(
    findings: Findings,
    sides: Sequence[Representation],
    *,
    seed: int,
    quick: bool,
    fail_above: float | None,
    policy: Policy | None,
) -> Record:
    given = sides[0]
    release = sides[-1].release
    inputs = Inputs(given.data, release.mechanism.sources if release else ())
    parts = given.data.parts
    stamp = parts["test"].table.stamp
    return Record(
        date=datetime.now(UTC).date().isoformat(),
        version=__version__,
        seed=seed,
        quick=quick,
        fail_above=fail_above,
        policy=dict(policy or {}),
        released_by=stamp["funnel"]["fingerprint"] if release is None and "funnel" in stamp else None,
        inputs=inputs.entries(),
        parts={name: _part(part, given.arrays[name], inputs.behind(part)) for name, part in parts.items()},
        measured_on=_measured_on(findings),
    )
