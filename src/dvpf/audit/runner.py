"""Run an audit's sections: on the given vectors alone, or on a mechanism's releases of them too."""

from collections.abc import Sequence
from typing import Any

from dvpf.attacks.preconditions import unreadable_labels
from dvpf.audit.data_checks import blinding_warnings, data_warnings, describe_data, shortcuts
from dvpf.audit.measurements import Findings, Leakage, Measurements, Utility
from dvpf.audit.mechanisms import Mechanism, TrainingProvenance
from dvpf.audit.recording import Inputs
from dvpf.audit.section import Section
from dvpf.audit.sections import SECTIONS
from dvpf.audit.vectors import AuditedVectors
from dvpf.errors import warn
from dvpf.migrations import METRICS_FORMAT
from dvpf.progress import status


def _measure_attribute(vectors: AuditedVectors, name: str, sections: Sequence[Section[Any]]) -> Leakage:
    """Run the attackers once, however many sections read their scores. Those are large, so none are kept."""
    with status(f"Attacking {name} in the {vectors.name} rows"):
        scores = vectors.scores(name)
        found = Leakage(**vectors.headline(name, scores).measured())
        for section in sections:
            if section.measure_attribute is not None:
                found = section.measure_attribute(vectors, name, scores, found)
    return found


def measure(vectors: AuditedVectors, attributes: Sequence[str]) -> Measurements:
    """Run the sections in the vectors' scope. The raw rows are measured once, however many mechanisms follow."""
    if (key := tuple(attributes)) in vectors.measured:
        return vectors.measured[key]
    sections = [section for section in SECTIONS if section.name in vectors.scope.sections and section.applies(vectors)]
    leakage = {name: _measure_attribute(vectors, name, sections) for name in attributes}
    width = vectors.arrays["test"][0].size
    found = Measurements(width=width, leakage=leakage, utility=Utility(), joint={}, other_attributes={})
    if vectors.blocks:
        found = found.replace(blocks=vectors.blocks)
    with status(f"Measuring what else the {vectors.name} rows keep"):
        for section in sections:
            if section.measure is not None:
                found = found.replace(**{section.key: section.measure(vectors, found)})
    vectors.measured[key] = found
    return found


def run_audit(
    given: AuditedVectors, mechanism: Mechanism | None, attributes: Sequence[str], seed: int = 0
) -> tuple[Findings, AuditedVectors]:
    """Return the findings, and the mechanism's releases, or without one the given vectors."""
    provenance = mechanism.provenance if mechanism else TrainingProvenance()
    inputs = Inputs(given.data, mechanism.sources if mechanism else ())
    metadata = describe_data(given, inputs, provenance.rows)
    warnings = data_warnings(given.data, metadata, keeps_identity=not provenance.kept_label)
    final = given
    if mechanism is not None:
        warnings += mechanism.input_warnings(given.data, given.arrays)
        final = given.through(mechanism, seed)
    funnel = final.release.metadata if final.release else None
    warnings += funnel.doubts if funnel else ()
    warnings += blinding_warnings(final.blinding)
    for message in warnings:  # before the long part, so that a user can stop and mend the cause
        warn(message)
    raw = measure(given, attributes) if given.name == "raw" else None
    for message in unreadable_labels(raw.leakage) if raw else ():
        warn(message)
        warnings.append(message)
    findings = Findings(
        format_version=METRICS_FORMAT,
        funnel=funnel,
        data=metadata,
        warnings=[inputs.without_paths(message) for message in warnings],
        shortcuts=shortcuts(given.data),
        raw=raw,
        released=measure(final, attributes) if final.name == "released" else None,
        training=provenance.training,
    )
    return findings, final
