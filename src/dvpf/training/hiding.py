"""Whether a fit hides enough to count as finished."""

from collections.abc import Callable, Iterator

import numpy as np

from dvpf.attacks.results import AttackResult
from dvpf.attacks.scoring import attack_result
from dvpf.attacks.suite import QUICK, cross_validated
from dvpf.attacks.views import as_features
from dvpf.data.batches import BatchSource
from dvpf.data.labels import MISSING
from dvpf.data.splits import subsample
from dvpf.data.table import Table
from dvpf.errors import DvpfError

MOST_ADVANTAGE_KEPT = 0.75  # of what attackers read above chance in the raw rows
_MOST_ROWS = 3000
_MOST_BYTES = 2**27
_MOST_CLASSES = 20  # the commonest; a sample holds too few rows of the others
_LEAST_ROWS = 20
_FOLDS = 3


class HidesTooLittleError(DvpfError):
    """The fit is in the run's `best_found` folder."""


def barely_hidden(name: str, released: AttackResult, raw: AttackResult, verb: str = "read") -> Iterator[str]:
    """Yield a finding if the release keeps most of the raw rows' advantage, and that is more than luck."""
    if raw.is_above_chance and released.excess > MOST_ADVANTAGE_KEPT * raw.excess:
        yield (
            f"attackers {verb} {name} at {released.strongest:.1%} in its releases and at {raw.strongest:.1%} in the "
            f"raw rows (chance {raw.chance:.1%})"
        )


class TrainingSample:
    """Some training rows for quick attackers. A funnel hides these better than new rows, so they understate a leak."""

    def __init__(self, table: Table, source: BatchSource, people: np.ndarray, attributes: list[str]) -> None:
        most = min(_MOST_ROWS, _MOST_BYTES // int(np.prod(table.shape)) // 4)
        labelled = source.rows[np.any([source.codes[name][source.rows] != MISSING for name in attributes], 0)]
        rows = labelled[subsample(len(labelled), most, 0)]
        self._x = table.take(rows)
        self._people = people[rows]
        self._codes = {name: source.codes[name][rows] for name in attributes}
        self.raw = self.readings(as_features)

    def readings(self, release: Callable[[np.ndarray], np.ndarray]) -> dict[str, AttackResult]:
        """Return what attackers read after `release`, of each attribute that these rows can show."""
        z = release(self._x)
        found = {}
        for name, codes in self._codes.items():
            classes, counts = np.unique(codes[codes != MISSING], return_counts=True)
            rows = np.isin(codes, classes[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]])
            if len(classes) < 2 or rows.sum() < _LEAST_ROWS:
                continue
            truth, people = np.unique(codes[rows], return_inverse=True)[1], self._people[rows]
            if scores := cross_validated(z[rows], truth, truth.max() + 1, groups=people, names=QUICK, count=_FOLDS):
                found[name] = attack_result(truth, scores, people)
        return found
