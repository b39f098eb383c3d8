"""Run audits: of the given rows alone, or of any number of funnels beside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dvpf.audit import soundness
from dvpf.audit.campaigns import Campaigns
from dvpf.audit.data import AuditData
from dvpf.audit.evidence import Scope, Side
from dvpf.audit.facts import DataFacts, Training
from dvpf.audit.measure import measure
from dvpf.audit.mechanism import describe
from dvpf.audit.representation import Representation
from dvpf.audit.results import METRICS_FORMAT, Findings, Measurements
from dvpf.data.screening import row_lengths, zero_rows
from dvpf.data.splits import subsample
from dvpf.decoding import Decoder
from dvpf.errors import warn
from dvpf.fitness import POPULATION_ROWS, off_scale, unlike_training
from dvpf.models.release import FunnelBase


@dataclass(frozen=True)
class Audited:
    """A funnel, with what its run folder knows about it."""

    funnel: FunnelBase
    training_rows: np.ndarray | None = None  # fingerprints
    training: Training | None = None
    knows_all_training_rows: bool = True
    decoder: Decoder | None = None  # with one, X̂ is audited in place of Z


class Auditor:
    """The given rows are measured once, however many funnels follow."""

    def __init__(self, data: AuditData, scope: Scope, *, seed: int = 0, is_released: bool = False) -> None:
        self.data = data
        self._scope = scope
        self._seed = seed
        self._given = Representation("released" if is_released else "raw", data, data.load())
        self._campaigns = Campaigns(self._given)
        self._duplicates = soundness.near_duplicates(self._given.views)
        self._measured: dict[tuple[str, ...], Measurements] = {}

    def _measure_given(self, attributes: Sequence[str]) -> Measurements:
        if (key := tuple(attributes)) not in self._measured:
            self._measured[key] = measure(Side(self._given, self._campaigns, attributes, self._scope))
        return self._measured[key]

    def _seen(self, audited: Audited | None) -> dict[str, float] | None:
        if audited is None or audited.training_rows is None:
            return None
        seen = soundness.seen_in_training(self._given.arrays, audited.training_rows)
        parts = self.data.parts
        if "verification" in parts and parts.get("second", parts["test"]).table is parts["verification"].table:
            del seen["verification"]  # the same rows need only one warning
        seen.pop("unlabelled", None)  # an attacker may well hold the training rows
        return seen

    def _misfits(self, funnel: FunnelBase) -> list[str]:
        found = []
        for name in [name for name in ("test", "second", "verification") if name in self.data.parts]:
            part = self.data.parts[name]
            rows = subsample(len(part.rows), POPULATION_ROWS, 0)
            source = "the test set" if part.table is self.data.parts["test"].table else Path(part.table.name).name
            if not funnel.takes_images:
                whole = np.full(len(part.table), np.nan)
                whole[part.rows] = row_lengths(self._given.arrays[name])
                found += zero_rows(part.table, whole, "Once released they all match one another, so drop them.")
                found += off_scale(funnel, part.table, whole[part.rows])
            found += unlike_training(funnel, source, self._given.arrays[name][rows], part.groups[rows])
        return list(dict.fromkeys(found))

    def run(self, audited: Audited | None, attributes: Sequence[str]) -> tuple[Findings, list[Representation]]:
        seen = self._seen(audited)
        sides = [self._given]
        keeps_identity = audited is None or not (audited.funnel.config.provenance or {}).get("utility")
        warnings = soundness.warnings_for(self.data, seen, self._duplicates, keeps_identity)
        if audited is not None and seen is None:
            warnings.append(
                "This copy of the funnel has no record of its training rows. "
                "Check that the audit rows are not among them."
            )
        elif audited is not None and not audited.knows_all_training_rows:
            warnings.append(
                "The funnel started from one with no record of its training rows. Check that the audit rows "
                "are not among those."
            )
        if audited is not None:
            warnings += self._misfits(audited.funnel)
        for message in warnings:  # before the long part, so that a user can stop and mend the cause
            warn(message)
        measured = {self._given.name: self._measure_given(attributes)}
        for message in soundness.unreadable_label_warnings(measured["raw"]) if "raw" in measured else ():
            warn(message)
            warnings.append(message)
        if audited is not None:
            sides.append(self._given.through(audited.funnel, self._seed, audited.decoder))
            measured["released"] = measure(Side(sides[-1], self._campaigns, attributes, self._scope))
        facts = DataFacts(
            names={name: Path(part.table.name).name for name, part in self.data.parts.items()},
            rows={name: len(part.rows) for name, part in self.data.parts.items()},
            split=self.data.split,
            labels_joined=list(dict.fromkeys(join for part in self.data.parts.values() for join in part.table.joins)),
            seen_in_training=seen,
            **self._duplicates,
        )
        findings = Findings(
            format_version=METRICS_FORMAT,
            funnel=describe(audited.funnel, audited.decoder) if audited else None,
            data=facts,
            warnings=warnings,
            shortcuts=soundness.shortcuts(self.data),
            raw=measured.get("raw"),
            released=measured.get("released"),
            training=audited.training if audited else None,
        )
        return findings, sides
