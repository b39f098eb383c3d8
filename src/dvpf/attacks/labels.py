"""Named attributes taken together. Each may be hidden while a combination, such as their XOR, is plain to read."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from dvpf.data.labels import MISSING, Labels

_LEAST_ROWS = 60  # of a combination; rarer ones are left out, since they could never be judged
_MOST_ATTRIBUTES = 6


def combinations_of(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each pair of the attributes, and all of them, by the name of their joint label."""
    sets = [*combinations(names, 2), *([tuple(names)] if len(names) > 2 else [])]
    return {" & ".join(chosen): chosen for chosen in sets}


def joint_labels(attributes: dict[str, Labels]) -> dict[str, Labels]:
    """For each pair of the attributes, and for all of them. A row whose combination is rare has no label."""
    first = set(list(attributes)[:_MOST_ATTRIBUTES])
    found = {}
    for joint_name, chosen in combinations_of(list(attributes)).items():
        if len(chosen) == 2 and not first.issuperset(chosen):
            continue
        codes = np.stack([attributes[name].codes for name in chosen], 1)
        combined, inverse, counts = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
        is_kept = (counts >= _LEAST_ROWS) & (combined != MISSING).all(1)
        if is_kept.sum() > 1:
            classes = [
                " & ".join(attributes[name].classes[code] for name, code in zip(chosen, row, strict=True))
                for row in combined[is_kept]
            ]
            found[joint_name] = Labels(classes, np.where(is_kept, is_kept.cumsum() - 1, MISSING)[inverse.ravel()])
    return found
