"""Judge a funnel by fresh attackers and by utility, on validation rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dvpf.attacks.base import MANY_CLASSES
from dvpf.attacks.campaign import QUICK, ROW_HUNGRY, Scores, attack, cross_validated
from dvpf.attacks.identities.linkage import link, linkable_rows
from dvpf.attacks.judging import judge_headline, judge_linkage
from dvpf.attacks.labelled_releases.neighbours import SHARPNESS, VOTERS
from dvpf.attacks.labels import joint_labels
from dvpf.attacks.raw_rows.cells import Cells
from dvpf.attacks.results import Check, Linkage, Reading
from dvpf.attacks.scoring import balanced_accuracy, people_per_class, reading, strongest, summarise
from dvpf.attacks.views import Views, as_features
from dvpf.data.batches import Batch
from dvpf.data.labels import MISSING, Labels
from dvpf.data.splits import groups_of
from dvpf.errors import listing
from dvpf.fitting.objectives.steps import Task
from dvpf.fitting.second_views import second_views
from dvpf.models.release import FunnelBase
from dvpf.releasing import cells_of, release_array
from dvpf.statistics.matching import all_pairs, verification_rows
from dvpf.statistics.neighbours import nearest, vote
from dvpf.statistics.similarity import close_pairs_kept, crowding, neighbours_kept
from dvpf.statistics.whitening import Projection

TMR = "TMR at FMR 1e-3"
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
    hidden_people: str | None = None  # the identity column, if it is what the funnel hides

    def _scopes(self, pooled_too: bool) -> list[np.ndarray]:
        """Each source. An attacker can also read a class off the source in which it is common."""
        scopes = [self.source == origin for origin in np.unique(self.source)]
        return [*scopes, np.ones(len(self.x), bool)] if pooled_too and len(scopes) > 1 else scopes

    def _comparisons(self, labels: dict[str, Labels], pooled_too: bool) -> Iterator[tuple[str, np.ndarray]]:
        for name, column in labels.items():
            for scope in self._scopes(pooled_too):
                rows = np.flatnonzero(scope & (column.codes != MISSING))
                if len(np.unique(column.codes[rows])) > 1 and len(rows) >= _LEAST_ROWS_PER_COMPARISON:
                    yield name, rows

    @property
    def _groups(self) -> np.ndarray:
        return groups_of(self.identities, len(self.x))

    @property
    def _sensitive(self) -> dict[str, Labels]:
        return {name: Labels(classes, self.codes[name]) for name, classes in self.task.sensitive.items()}

    def _trained(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Which of the sampled training rows have this label, and their classes."""
        usable = self.training_rows.known[name].numpy()
        return usable, self.training_rows.labels[name].numpy()[usable]

    @cached_property
    def _training_cells(self) -> dict[str, Cells]:
        raw, found = as_features(self.training_rows.x.numpy()), {}
        for name in self.task.sensitive:
            usable, trained = self._trained(name)
            if usable.any():
                found[name] = Cells(Views(raw[usable], raw[:1]), trained, thorough=False)
        return found

    def _votes(self, z: np.ndarray, z_trained: np.ndarray, name: str, rows: np.ndarray) -> Scores:
        """The neighbour vote gains most from rows, so it gets all the others, and then training rows too."""
        (usable, trained), found = self._trained(name), {}
        for attacker, count in (("neighbours_among_all", 0), ("neighbours_with_training_rows", len(trained))):
            pool = np.concatenate([z[rows], z_trained[usable][:count]])
            labels = torch.from_numpy(np.concatenate([self.codes[name][rows], trained[:count]]))
            white = Projection.fit(pool, whiten=True)(pool)
            near = nearest(white[: len(rows)], white, VOTERS, np.concatenate([self._groups[rows], np.full(count, -1)]))
            votes = vote(*near, labels, SHARPNESS).numpy()
            found[attacker] = np.pad(
                votes, ((0, 0), (0, len(self.task.sensitive[name]) - votes.shape[1])), constant_values=-1
            )
        return found

    def utility(self, funnel: FunnelBase, z: np.ndarray, *, across_methods: bool = False) -> tuple[str, float]:
        """`across_methods` asks for a measure that is fair between a fold and a linear map.

        Checkpoints are not chosen by it, because a saved recipe must go on choosing the checkpoint that it did.
        """
        if self.task.utility is not None:
            rows = np.flatnonzero(self.codes[self.task.utility] != MISSING)
            labels, groups = self.codes[self.task.utility][rows], groups_of(self.identities, len(z))[rows]
            scores = cross_validated(
                z[rows],
                labels,
                len(self.task.utility_classes),
                groups=groups,
                names=("linear", "kernel_ridge"),
                count=3,
            )
            return f"balanced accuracy on {self.task.utility}", strongest(labels, scores)[1] if scores else 0.0
        if self.identities is not None and len(rows := verification_rows(self.identities)):
            pairs = all_pairs(z[rows], self.identities[rows])
            if len(pairs.genuine) >= _LEAST_GENUINE_PAIRS:
                return TMR, pairs.tmr_at(1e-3)
        if self.x.ndim == 2 and not (across_methods and crowding(self.x, funnel.prepared_shape[0]) > 7.0):
            views = second_views(self.x, funnel, mean_cosine=0.6, cosine_deviation=0.15, within_spread=across_methods)
            return "close pairs kept", close_pairs_kept(z, release_array(funnel, views, seed=1))
        return "neighbours kept", neighbours_kept(as_features(self.x), z, 10)

    @staticmethod
    def _record(readings: list[tuple[str, int, Reading]], measure: str, utility: float) -> dict[str, Any]:
        """From (attribute, rows, reading) for each comparison. An attribute is reported where it leaks most."""
        excesses = [found.excess for _, _, found in readings] or [0.0]
        leakage = {
            name: {"strongest": found.strongest, "chance": found.chance, "at_most": found.at_most, "rows": rows}
            for name, rows, found in sorted(readings, key=lambda entry: entry[2].excess)
        }
        return {
            "leakage": leakage,
            "excess": max(excesses),
            "mean_excess": float(np.mean(excesses)),
            "utility": utility,
            "utility_measure": measure,
        }

    def _release(self, funnel: FunnelBase) -> tuple[np.ndarray, np.ndarray]:
        return release_array(funnel, self.x, seed=0), release_array(funnel, self.training_rows.x.numpy(), seed=2)

    def score(self, funnel: FunnelBase) -> dict[str, Any]:
        """A quick score, good enough to compare the checkpoints of one run."""
        (z, z_trained), readings = self._release(funnel), []
        for name, rows in self._comparisons(self._sensitive, pooled_too=False):
            labels, groups, classes = self.codes[name][rows], self._groups[rows], len(self.task.sensitive[name])
            scores = cross_validated(z[rows], labels, classes, groups=groups, names=(*QUICK, "kernel_ridge"), count=3)
            readings.append((name, len(rows), reading(labels, scores | self._votes(z, z_trained, name, rows), groups)))
        return self._record(readings, *self.utility(funnel, z))

    def _with_training_rows(self, z: np.ndarray, z_trained: np.ndarray, name: str, rows: np.ndarray) -> Scores:
        usable, trained = self._trained(name)
        scores = self._votes(z, z_trained, name, rows)
        if len(np.unique(trained)) > 1:
            found = attack(
                Views(z_trained[usable], z[rows]),
                trained,
                len(self.task.sensitive[name]),
                ROW_HUNGRY,
                cells=self._training_cells[name],
            )
            scores |= {f"{attacker}_from_training_rows": values for attacker, values in found.items()}
        # A funnel over-corrects its own training rows, so a score below chance says nothing about the labels here.
        truth = self.codes[name][rows]
        chance = 1 / len(np.unique(truth))
        return {attacker: s for attacker, s in scores.items() if balanced_accuracy(truth, s.argmax(1)) >= chance}

    def informed_score(self, funnel: FunnelBase) -> dict[str, Any]:
        """By the attackers that hold the training rows, which are the ones that tell closed-form fits apart."""
        (z, z_trained), readings = self._release(funnel), []
        for name, rows in self._comparisons(self._sensitive, pooled_too=False):
            if scores := self._with_training_rows(z, z_trained, name, rows):
                readings.append((name, len(rows), reading(self.codes[name][rows], scores, self._groups[rows])))
        return self._record(readings, *self.utility(funnel, z, across_methods=True))

    def _linkage(self, z: np.ndarray, z_trained: np.ndarray, name: str) -> Linkage | None:
        trained = self.training_rows.labels[name].where(self.training_rows.known[name], MISSING).numpy()
        if not len(rows := linkable_rows(self.codes[name], trained)):
            return None
        return link(z_trained, groups_of(trained, len(trained)), z[rows], self.codes[name][rows])

    def judge(self, funnel: FunnelBase, limit: float | None = None) -> dict[str, Any]:
        """The finished funnel's score. With a limit, every attacker of the audit runs and the gate's rule decides."""
        (z, z_trained), readings, checks = self._release(funnel), list[tuple[str, int, Reading]](), []
        labels = self._sensitive | ({} if limit is None else joint_labels(self._sensitive))
        raw, cells = as_features(self.x), cells_of(funnel, self.x)
        for name, rows in self._comparisons(labels, pooled_too=True):
            truth, groups, classes = labels[name].codes[rows], self._groups[rows], labels[name].classes
            scores = cross_validated(
                z[rows],
                truth,
                len(classes),
                groups=groups,
                names=(*QUICK, "kernel_ridge", "mlp") if limit is None else None,
                count=3 if limit is None else 4,
                raw=raw[rows],
                funnel_cells=None if cells is None else cells[rows],
            )
            if name in self.task.sensitive:
                scores |= self._with_training_rows(z, z_trained, name, rows)
            if not scores:
                continue
            headline = summarise(truth, scores, classes, groups, people_per_class(truth, groups, len(classes)))
            if name in self.task.sensitive:
                readings.append((name, len(rows), headline))
            if limit is not None:
                checks.append(judge_headline(name, headline, limit))
        record = self._record(readings, *self.utility(funnel, z))
        if (person := self.hidden_people) is not None:
            if (linkage := self._linkage(z, z_trained, person)) is None:
                checks.append(Check(subject=person, outcome="undecided", reason="has too few validation pairs"))
            else:
                record |= {"linkage": {person: linkage.to_json()}, "excess": max(record["excess"], linkage.excess)}
                checks += [] if limit is None else [judge_linkage(person, linkage, limit)]
        if limit is None:
            return record
        for name, column in self._sensitive.items():
            absent = [label for label, count in zip(column.classes, column.counts(), strict=True) if not count]
            if absent and len(column.classes) <= MANY_CLASSES:
                checks.append(
                    Check(subject=name, outcome="undecided", reason=f"has no validation rows of {listing(absent, 3)}")
                )
            elif name not in record["leakage"]:
                checks.append(Check(subject=name, outcome="undecided", reason="has too few validation rows"))
        return {**record, "failed_checks": [str(check) for check in checks if check.outcome != "passed"]}
