"""Judge an encoder by fresh attackers and by utility, on validation rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dvpf.audit.attackers import ATTACKERS, QUICK, vote
from dvpf.audit.geometry import Projection, as_features, nearest
from dvpf.audit.leakage import balanced_accuracy, cross_validated, strongest
from dvpf.audit.similarity import close_pairs_kept, second_views, similarity_kept
from dvpf.audit.verification import all_pairs, verification_rows
from dvpf.data.batches import Batch
from dvpf.data.labels import MISSING
from dvpf.data.splits import groups_of
from dvpf.objectives.steps import Task
from dvpf.releasing import release_array

# Utility this close to the start's counts as equal: it is within the sampling error of a validation set.
UTILITY_TOLERANCE = 0.01
_LEAKAGE_TIE = 0.01  # between checkpoints within this sampling error, the one trained longer wins
_LEAST_GENUINE_PAIRS = 200
_LEAST_ROWS_PER_COMPARISON = 20


def improves(candidate: dict[str, Any], best: dict[str, Any], start: dict[str, Any]) -> bool:
    """Less leakage than the start at the start's utility, and the least so far."""
    if candidate["utility"] < start["utility"] - UTILITY_TOLERANCE or candidate["excess"] > start["excess"]:
        return False
    return bool(candidate["mean_excess"] < min(best["mean_excess"] + _LEAKAGE_TIE, start["mean_excess"]))


@dataclass(frozen=True)
class Selector:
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
        names = (*ATTACKERS,) if thorough else (*QUICK, "kernel_ridge")
        scores = cross_validated(z[rows], labels, len(self.task.sensitive[name]), groups, names, 4 if thorough else 3)
        readings = [strongest(labels, scores)[1]] if scores else []
        # The neighbour vote gains most from rows: it gets all the others, and then training rows too.
        for extra_z, extra_labels in [(z[:0], labels[:0]), known]:
            pool, pool_labels = np.concatenate([z[rows], extra_z]), np.concatenate([labels, extra_labels])
            white = Projection.fit(pool, whiten=True)(pool)
            found = nearest(white[: len(rows)], white, 200, np.concatenate([groups, np.full(len(extra_z), -1)]))
            readings.append(
                balanced_accuracy(labels, vote(*found, torch.from_numpy(pool_labels), 20).argmax(1).numpy())
            )
        return max(readings)

    def _utility(self, encoder: Any, z: np.ndarray) -> tuple[str, float]:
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
                return "TMR at FMR 1e-3", pairs.at(1e-3)["tmr"]
        if self.x.ndim == 2:
            views = second_views(self.x, encoder.basis.cpu(), encoder.center.cpu())
            return "close pairs kept", close_pairs_kept(z, release_array(encoder, views, seed=1))
        return "neighbours kept", similarity_kept(as_features(self.x), z)["neighbours_kept"]

    def score(self, encoder: Any, thorough: bool = False) -> dict[str, Any]:
        """A quick score to compare checkpoints by or, if `thorough`, a verdict by every attacker."""
        z = release_array(encoder, self.x, seed=0)
        z_trained = release_array(encoder, self.training_rows.x.numpy(), seed=2)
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
        measure, utility = self._utility(encoder, z)
        return {
            "leakage": leakage,
            "excess": max(excesses, default=0.0),
            "mean_excess": float(np.mean(excesses or [0.0])),
            "utility": utility,
            "utility_measure": measure,
        }
