"""Judge a funnel by fresh attackers and by utility, on validation rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dvpf.audit.attackers import QUICK
from dvpf.audit.attackers.neighbours import SHARPNESS, VOTERS
from dvpf.audit.leakage import balanced_accuracy, cross_validated, strongest
from dvpf.audit.similarity import close_pairs_kept, second_views, similarity_kept
from dvpf.audit.verification import all_pairs, verification_rows
from dvpf.audit.views import as_features
from dvpf.data.batches import Batch
from dvpf.data.labels import MISSING
from dvpf.data.splits import groups_of
from dvpf.fitting.objectives.steps import Task
from dvpf.models.release import FunnelBase
from dvpf.releasing import release_array
from dvpf.statistics.neighbours import nearest, vote
from dvpf.statistics.whitening import Projection

_LEAST_GENUINE_PAIRS = 200
_LEAST_ROWS_PER_COMPARISON = 20


@dataclass(frozen=True)
class Validation:
    x: np.ndarray
    codes: dict[str, np.ndarray]
    source: np.ndarray
    identities: np.ndarray | None
    task: Task
    training_rows: Batch

    def _attack(
        self, z: np.ndarray, name: str, rows: np.ndarray, known: tuple[np.ndarray, np.ndarray], thorough: bool
    ) -> float:
        labels, groups = self.codes[name][rows], groups_of(self.identities, len(self.x))[rows]
        names = None if thorough else (*QUICK, "kernel_ridge")
        scores = cross_validated(z[rows], labels, len(self.task.sensitive[name]), groups, names, 4 if thorough else 3)
        readings = [strongest(labels, scores)[1]] if scores else []
        # The neighbour vote gains most from rows: it gets all the others, and then training rows too.
        for extra_z, extra_labels in [(z[:0], labels[:0]), known]:
            pool, pool_labels = np.concatenate([z[rows], extra_z]), np.concatenate([labels, extra_labels])
            white = Projection.fit(pool, whiten=True)(pool)
            found = nearest(white[: len(rows)], white, VOTERS, np.concatenate([groups, np.full(len(extra_z), -1)]))
            readings.append(
                balanced_accuracy(labels, vote(*found, torch.from_numpy(pool_labels), SHARPNESS).argmax(1).numpy())
            )
        return max(readings)

    def _utility(self, funnel: FunnelBase, z: np.ndarray) -> tuple[str, float]:
        if self.task.utility is not None:
            rows = np.flatnonzero(self.codes[self.task.utility] != MISSING)
            labels, groups = self.codes[self.task.utility][rows], groups_of(self.identities, len(z))[rows]
            scores = cross_validated(
                z[rows], labels, len(self.task.utility_classes), groups, ("linear", "kernel_ridge"), 3
            )
            return f"balanced accuracy on {self.task.utility}", strongest(labels, scores)[1] if scores else 0.0
        if self.identities is not None and len(rows := verification_rows(self.identities)):
            pairs = all_pairs(z[rows], self.identities[rows])
            if len(pairs.genuine) >= _LEAST_GENUINE_PAIRS:
                return "TMR at FMR 1e-3", pairs.tmr_at(1e-3)
        if self.x.ndim == 2:
            views = second_views(self.x, funnel)
            return "close pairs kept", close_pairs_kept(z, release_array(funnel, views, seed=1))
        return "neighbours kept", similarity_kept(as_features(self.x), z).neighbours_kept

    def score(self, funnel: FunnelBase, thorough: bool = False) -> dict[str, Any]:
        """A quick score to compare checkpoints by or, if `thorough`, a verdict by every attacker."""
        z = release_array(funnel, self.x, seed=0)
        z_trained = release_array(funnel, self.training_rows.x.numpy(), seed=2)
        leakage: dict[str, dict[str, float]] = {}
        excesses = []
        scopes = [self.source == origin for origin in np.unique(self.source)]
        if thorough and len(scopes) > 1:
            scopes.append(np.ones(len(z), bool))  # an attacker can also read a class off the source it is common in
        for name in self.task.sensitive:
            for scope in scopes:
                rows = np.flatnonzero(scope & (self.codes[name] != MISSING))
                classes = len(np.unique(self.codes[name][rows]))
                if classes < 2 or len(rows) < _LEAST_ROWS_PER_COMPARISON:
                    continue
                usable = self.training_rows.known[name].numpy()
                known = z_trained[usable], self.training_rows.labels[name].numpy()[usable]
                reading = self._attack(z, name, rows, known, thorough)
                excesses.append(reading - 1 / classes)
                if name not in leakage or excesses[-1] > leakage[name]["strongest"] - leakage[name]["chance"]:
                    leakage[name] = {"strongest": reading, "chance": 1 / classes, "rows": len(rows)}
        measure, utility = self._utility(funnel, z)
        return {
            "leakage": leakage,
            "excess": max(excesses, default=0.0),
            "mean_excess": float(np.mean(excesses or [0.0])),
            "utility": utility,
            "utility_measure": measure,
        }
