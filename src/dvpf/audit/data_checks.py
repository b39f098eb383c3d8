"""Checks on whether an audit's figures mean what they seem to."""

import numpy as np

from dvpf.attacks.attribute_inference.classifiers import KERNEL_ROWS
from dvpf.attacks.base import MANY_CLASSES
from dvpf.attacks.views import IMAGE_SIDE, MOST_BLOCKS_TO_UNDO, Blinding, Views
from dvpf.audit.data import AuditData
from dvpf.audit.mechanisms import Arrays
from dvpf.data.splits import subsample
from dvpf.data.stamps import row_fingerprints
from dvpf.statistics.neighbours import nearest
from dvpf.statistics.thresholds import FIXED_SAME_PERSON_CUT, seem_one_person

_FEW_ATTACK_ROWS = 1000
_NEAR_COPY = 0.95
_WIDE = 64  # below this many dimensions, unrelated rows reach a cosine of 0.5 by chance


def seen_in_training(arrays: Arrays, training_rows: np.ndarray) -> dict[str, float]:
    return {part: float(np.isin(row_fingerprints(x), training_rows).mean()) for part, x in arrays.items()}


def _copies_among(x: np.ndarray, labels: np.ndarray) -> int:
    """Equal vectors with different labels are a coarse code, and no copies."""
    vector = np.unique(row_fingerprints(x), return_inverse=True)[1]
    labels_per_vector = np.bincount(np.unique(np.stack([vector, labels]), axis=1)[0])
    return int((np.bincount(vector) - 1)[labels_per_vector == 1].sum())


def copies(data: AuditData, arrays: Arrays) -> dict[str, float]:
    """The share of each part's rows that only repeat another. For pairs, it is of the rows after a person's first."""
    found = {}
    for name, part in data.parts.items():
        if name == "verification":
            found[name] = _copies_among(arrays[name], part.groups) / (len(part.rows) - len(np.unique(part.groups)))
        elif part.labels:
            found[name] = _copies_among(arrays[name], next(iter(part.labels.values())).codes) / len(part.rows)
    return found


def near_duplicates(views: Views) -> dict[str, float]:
    """Shares of test rows that have a near copy among the attack rows, and a likely second photo of the person."""
    known, query = views.white
    if known.shape[1] < 8:
        copies = np.isin(row_fingerprints(views.query), row_fingerprints(views.known))
        return {"near_copies": float(copies.mean()), "same_person": 0.0}
    cosines = nearest(query[subsample(len(query), 4000, 0)], known, 1)[0]
    is_same = seem_one_person(cosines, known.shape[1], cut=FIXED_SAME_PERSON_CUT)
    return {
        "near_copies": float((cosines > (_NEAR_COPY if known.shape[1] >= 24 else 0.999)).float().mean()),
        "same_person": float(is_same.float().mean()) if known.shape[1] >= _WIDE else 0.0,
    }


def warnings_for(
    data: AuditData, seen: dict[str, float] | None, duplicates: dict[str, float], keeps_identity: bool
) -> list[str]:
    found = list(data.notes)
    may_share_people = data.split != "by identity" and data.parts["test"].table.images is None
    for part, share in (seen or {}).items():
        if share > 0:
            found.append(
                f"{share:.1%} of the {part} rows were used to train the funnel or choose its checkpoint. It hides "
                "those better than new rows, and may match them worse, so audit on rows that it never saw."
            )
    if duplicates["near_copies"] > 0.005:
        found.append(
            f"Near-duplicates cross the split: {duplicates['near_copies']:.1%} of the test rows have one among "
            "the attack rows."
        )
    elif duplicates["same_person"] > 0.02 and may_share_people and keeps_identity:
        found.append(
            f"Near-duplicates cross the split: {duplicates['same_person']:.0%} of the test rows have a close "
            "match among the attack rows, perhaps the same person. Attackers read those through any funnel "
            "that keeps identity."
        )
    if (rows := len(data.parts["attack"].rows)) < _FEW_ATTACK_ROWS:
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


def shortcuts(data: AuditData) -> list[str]:
    """Where the audit did less than it could, to stay quick."""
    attack = data.parts["attack"]
    found = []
    if len(attack.rows) > KERNEL_ROWS:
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
