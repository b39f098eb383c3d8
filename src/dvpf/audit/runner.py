"""Run an audit: warn of rows that would mislead it, and then measure the given vectors and any releases of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dvpf.attacks.attribute_inference.classifiers import KERNEL_ROWS
from dvpf.attacks.preconditions import MANY_CLASSES, MOST_BLOCKS_TO_UNDO, STRAY_TRAINING_ROWS, unreadable_labels
from dvpf.attacks.views import IMAGE_SIDE, Blinding, Views
from dvpf.audit.data import AuditData
from dvpf.audit.enrolment import Role
from dvpf.audit.guessing import allowing_for_guesses
from dvpf.audit.measurements import FURTHER_ROWS, DataMetadata, Findings, Leakage, Measurements, Utility
from dvpf.audit.mechanisms import Arrays, Mechanism, TrainingProvenance
from dvpf.audit.recording import Inputs, public_data
from dvpf.audit.section import Section
from dvpf.audit.sections import BY_GROUP, SECTIONS
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.splits import subsample
from dvpf.errors import warn
from dvpf.migrations import METRICS_FORMAT, PLAIN_METRICS_FORMAT
from dvpf.runtime import status
from dvpf.statistics.matching import FIXED_SAME_PERSON_CUT, nearest, seem_one_person
from dvpf_gallery.fitted import row_fingerprints

_FEW_ATTACK_ROWS = 1000
_NEAR_COPY = 0.95
_ANOTHER_POPULATION = 0.5  # the squared distance of two means, in whitened rows, beyond what luck gives
_WIDE = 64  # below this many dimensions, unrelated rows reach a cosine of 0.5 by chance


def _seen_in_training(given: AuditedVectors, training_rows: np.ndarray) -> dict[str, float]:
    seen = {part: float(np.isin(row_fingerprints(x), training_rows).mean()) for part, x in given.arrays.items()}
    parts = given.data.parts
    # An attacker may well hold the training rows, and enrolled rows are meant to be among them.
    expected = (*FURTHER_ROWS, "enrolled", "enrolled_pairs", *(["test"] if given.data.group == "enrolled" else []))
    seen = {part: share for part, share in seen.items() if part not in expected}
    other = "second" if "second" in parts else "test"
    if "verification" in parts and other in seen and parts[other].table is parts["verification"].table:
        del seen["verification"]  # the same rows need only one warning
    return seen


def _are_of_two_populations(views: Views) -> bool:
    known, query = views.white
    by_luck = float(query.var(0).sum()) * (1 / len(known) + 1 / len(query))
    return float((query.mean(0) - known.mean(0)).square().sum()) - by_luck > _ANOTHER_POPULATION


def _with_enrolment(metadata: DataMetadata, given: AuditedVectors, mechanism: Mechanism) -> DataMetadata:
    data = given.data
    metadata = metadata.replace(enrolled_rows=data.enrolled_rows, group=data.group)
    if data.group == "later":
        return metadata
    are_fitted = (
        Role.FITTED in data.attack.roles or (metadata.seen_in_training or {}).get("attack", 0) > STRAY_TRAINING_ROWS
    )
    lacks = {"own_rows": are_fitted or _are_of_two_populations(given.views), "weights": mechanism.weights is None}
    return metadata.replace(attackers_lacked=[what for what, is_lacking in lacks.items() if is_lacking])


def _copies_among(x: np.ndarray, labels: np.ndarray) -> int:
    """Count the rows that repeat another. Equal vectors with different labels are a coarse code, and no copies."""
    vector = np.unique(row_fingerprints(x), return_inverse=True)[1]
    labels_per_vector = np.bincount(np.unique(np.stack([vector, labels]), axis=1)[0])
    return int((np.bincount(vector) - 1)[labels_per_vector == 1].sum())


def _copies(data: AuditData, arrays: Arrays) -> dict[str, float]:
    """Return the share of each part's rows that repeat another. For pairs, it is of those after a person's first."""
    found = {}
    for name, part in data.parts.items():
        if name == "verification":
            found[name] = _copies_among(arrays[name], part.groups) / (len(part.rows) - len(np.unique(part.groups)))
        elif part.labels:
            found[name] = _copies_among(arrays[name], next(iter(part.labels.values())).codes) / len(part.rows)
    return found


def _near_duplicates(views: Views) -> tuple[float, float]:
    """Return the shares of test rows with a near copy among the attack rows, and with a likely second photo there."""
    known, query = views.white
    rank = known.shape[1]
    if rank < 8:
        return float(np.isin(row_fingerprints(views.query), row_fingerprints(views.known)).mean()), 0.0
    cosines = nearest(query[subsample(len(query), 4000, 0)], known, 1)[0]
    is_copy = cosines > (_NEAR_COPY if rank >= 24 else 0.999)
    is_same = seem_one_person(cosines, rank, cut=FIXED_SAME_PERSON_CUT)
    return float(is_copy.float().mean()), float(is_same.float().mean()) if rank >= _WIDE else 0.0


def _describe_data(given: AuditedVectors, inputs: Inputs, mechanism: Mechanism | None) -> DataMetadata:
    data = given.data
    training_rows = mechanism.provenance.rows if mechanism else None
    near_copies, same_person = _near_duplicates(given.views)
    found = DataMetadata(
        names={name: ", ".join(inputs.behind(part)) for name, part in data.parts.items()},
        rows={name: len(part.rows) for name, part in data.parts.items()},
        split=data.split,
        labels_joined=list(dict.fromkeys(join for part in data.parts.values() for join in part.table.joins)),
        seen_in_training=None if training_rows is None else _seen_in_training(given, training_rows),
        near_copies=near_copies,
        same_person=same_person,
        people={name: len(np.unique(part.groups)) for name, part in data.parts.items()},
        copies=_copies(data, given.arrays),
        other_columns=data.others,
        left_out_of_headline=data.left_out_of_headline,
        skipped_columns=data.skipped_columns,
    )
    if public := public_data(data):
        found = found.replace(public_data=public)
    if data.model_labelled:
        found = found.replace(model_labelled=data.model_labelled)
    return _with_enrolment(found, given, mechanism) if mechanism and data.enrolled_rows else found


def _data_warnings(data: AuditData, metadata: DataMetadata, keeps_identity: bool) -> list[str]:
    found = list(data.notes)
    may_share_people = data.split != "by identity" and data.test.table.images is None
    for part, share in (metadata.seen_in_training or {}).items():
        if share > 0 and not (part == "attack" and metadata.attackers_lacked):  # the verdict says that
            found.append(
                f"{share:.1%} of the {part} rows were used to train the funnel or choose its checkpoint. It hides "
                "those better than new rows, and may match them worse, so audit on rows that it never saw."
            )
    if not (data.sensitive or data.hidden_people or data.utility):  # no figure rests on the split
        return found
    if metadata.near_copies > 0.005:
        found.append(
            f"Near-duplicates cross the split: {metadata.near_copies:.1%} of the test rows have one among "
            "the attack rows."
        )
    elif metadata.same_person > 0.02 and may_share_people and keeps_identity:
        found.append(
            f"Near-duplicates cross the split: {metadata.same_person:.0%} of the test rows have a close "
            "match among the attack rows, perhaps the same person. Attackers read those through any funnel "
            "that keeps identity."
        )
    if (rows := len(data.attack.rows)) < _FEW_ATTACK_ROWS:
        found.append(f"The attackers had only {rows:,} rows to learn from. One with more will read more.")
    return found


def blinding_warnings(blinding: Blinding) -> list[str]:
    if not blinding.blocks or blinding.can_be_undone:
        return []
    limited = "so only attackers that need no signs ran. One that works out the signs may read much more"
    if blinding.has_signs:
        return [f"The releases have over {MOST_BLOCKS_TO_UNDO} blocks, {limited}."]
    return [
        f"These blinded releases came without their raw rows, {limited}, and anyone who holds the funnel can try. "
        "Audit the raw rows, with --funnel or --released."
    ]


def _shortcuts(data: AuditData) -> list[str]:
    """Say where the audit did less than it could, to stay quick."""
    attack = data.attack
    found = []
    if len(attack.rows) > KERNEL_ROWS and (data.sensitive or data.hidden_people or data.utility):
        found.append(
            f"The SVC and kernel ridge were fitted on {KERNEL_ROWS:,} of the {len(attack.rows):,} attack rows; "
            "the other attackers on all."
        )
    if attack.table.images is not None:
        found.append(
            f"Attackers saw images as pixels, averaged down to {IMAGE_SIDE} a side. A vision model would read more."
        )
    for name in data.sensitive:
        if len(attack.labels[name].classes) > MANY_CLASSES:
            found.append(f"{name} has over {MANY_CLASSES} classes, so the SVC, the trees and the stack did not run.")
    return found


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
    vectors.measured[key] = allowing_for_guesses(found, vectors.data.model_labelled)
    return vectors.measured[key]


def _of_enrolled(findings: Findings, vectors: AuditedVectors, inputs: Inputs, attributes: Sequence[str]) -> Findings:
    """Return the findings for the enrolled rows, beside those for later people."""
    final = vectors.of_enrolled(BY_GROUP)
    return findings.replace(
        data=_describe_data(final.raw, inputs, final.release.mechanism if final.release else None),
        warnings=[],
        shortcuts=[],
        raw=measure(final.raw, attributes),
        released=measure(final, attributes),
        training=None,
    )


def run_audit(
    given: AuditedVectors, mechanism: Mechanism | None, attributes: Sequence[str], seed: int = 0
) -> tuple[Findings, AuditedVectors]:
    """Return the findings, and the mechanism's releases, or without one the given vectors."""
    provenance = mechanism.provenance if mechanism else TrainingProvenance()
    inputs = Inputs(given.data, mechanism.sources if mechanism else ())
    metadata = _describe_data(given, inputs, mechanism)
    warnings = _data_warnings(given.data, metadata, keeps_identity=not provenance.kept_label)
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
    is_plain = (attributes or given.data.hidden_people) and not (metadata.model_labelled or metadata.enrolled_rows)
    findings = Findings(
        format_version=PLAIN_METRICS_FORMAT if is_plain else METRICS_FORMAT,
        funnel=funnel,
        data=metadata,
        warnings=[inputs.without_paths(message) for message in warnings],
        shortcuts=_shortcuts(given.data),
        raw=raw,
        released=measure(final, attributes) if final.name == "released" else None,
        training=provenance.training,
    )
    if "enrolled" in given.data.parts:
        findings = findings.replace(enrolled=_of_enrolled(findings, final, inputs, attributes))
    return findings, final
