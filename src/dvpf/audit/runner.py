"""Run audits: of the given rows alone, or of any number of mechanisms beside them."""

from collections.abc import Sequence

from dvpf.attacks.preconditions import unreadable_labels
from dvpf.audit import data_checks
from dvpf.audit.campaigns import Campaigns
from dvpf.audit.data import AuditData
from dvpf.audit.evidence import Scope, Side
from dvpf.audit.measure import measure
from dvpf.audit.measurements import DataMetadata
from dvpf.audit.mechanisms import Mechanism, TrainingProvenance
from dvpf.audit.recording import Inputs
from dvpf.audit.representation import Representation
from dvpf.audit.results import METRICS_FORMAT, Findings, Measurements
from dvpf.errors import warn


class Auditor:
    """The given rows are measured once, however many mechanisms follow."""

    def __init__(self, data: AuditData, scope: Scope, *, seed: int = 0, is_released: bool = False) -> None:
        self.data = data
        self._scope = scope
        self._seed = seed
        self._given = Representation("released" if is_released else "raw", data, data.load())
        self._campaigns = Campaigns(self._given)
        self._duplicates = data_checks.near_duplicates(self._given.views)
        self._measured: dict[tuple[str, ...], Measurements] = {}

    def _measure_given(self, attributes: Sequence[str]) -> Measurements:
        if (key := tuple(attributes)) not in self._measured:
            self._measured[key] = measure(Side(self._given, self._campaigns, attributes, self._scope))
        return self._measured[key]

    def _seen(self, origin: TrainingProvenance) -> dict[str, float] | None:
        if origin.rows is None:
            return None
        seen = data_checks.seen_in_training(self._given.arrays, origin.rows)
        parts = self.data.parts
        if "verification" in parts and parts.get("second", parts["test"]).table is parts["verification"].table:
            del seen["verification"]  # the same rows need only one warning
        seen.pop("unlabelled", None)  # an attacker may well hold the training rows
        return seen

    def run(self, mechanism: Mechanism | None, attributes: Sequence[str]) -> tuple[Findings, list[Representation]]:
        origin = mechanism.origin if mechanism else TrainingProvenance()
        seen = self._seen(origin)
        warnings = data_checks.warnings_for(self.data, seen, self._duplicates, keeps_identity=not origin.kept_label)
        sides = [self._given]
        if mechanism is not None:
            warnings += mechanism.input_warnings(self.data, self._given.arrays)
            sides.append(self._given.through(mechanism, self._seed))
        release = sides[-1].release
        warnings += release.facts.doubts if release else ()
        warnings += data_checks.blinding_warnings(sides[-1].blinding)
        for message in warnings:  # before the long part, so that a user can stop and mend the cause
            warn(message)
        measured = {self._given.name: self._measure_given(attributes)}
        for message in unreadable_labels(measured["raw"].leakage) if "raw" in measured else ():
            warn(message)
            warnings.append(message)
        if release is not None:
            measured["released"] = measure(Side(sides[-1], self._campaigns, attributes, self._scope))
        inputs = Inputs(self.data, mechanism.sources if mechanism else ())
        facts = DataMetadata(
            names={name: ", ".join(inputs.behind(part)) for name, part in self.data.parts.items()},
            rows={name: len(part.rows) for name, part in self.data.parts.items()},
            split=self.data.split,
            labels_joined=list(dict.fromkeys(join for part in self.data.parts.values() for join in part.table.joins)),
            seen_in_training=seen,
            **self._duplicates,
            people={name: len(set(part.groups.tolist())) for name, part in self.data.parts.items()},
            copies=data_checks.copies(self.data, self._given.arrays),
            other_columns=self.data.others,
            left_out_of_headline=self.data.left_out_of_headline,
            skipped_columns=self.data.skipped_columns,
        )
        findings = Findings(
            format_version=METRICS_FORMAT,
            funnel=release.facts if release else None,
            data=facts,
            warnings=[inputs.without_paths(message) for message in warnings],
            shortcuts=data_checks.shortcuts(self.data),
            raw=measured.get("raw"),
            released=measured.get("released"),
            training=origin.training,
        )
        return findings, sides
