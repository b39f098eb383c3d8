"""Run the attackers of one label. The audit, the fit's own check and --max-leakage all do it through here.

`attack` runs them once, and `cross_validated` scores every row of one table. An `AttackSuite` is for attacking several
releases of the same rows.
"""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dvpf.attacks.attribute_inference.blinded import class_densities, sharpness_for, unit_rows
from dvpf.attacks.base import ATTACKERS, AttackInput, Scores
from dvpf.attacks.cells import AUDIT_SETTINGS, AttackSettings, Clustering, find_clusterings
from dvpf.attacks.views import NOT_BLINDED, Blinding, Views
from dvpf.data.splits import folds
from dvpf.runtime import statistics_device
from dvpf.statistics.matching import nearest, vote
from dvpf.statistics.moments import Projection

QUICK = ("linear", "quadratic", "weighted_neighbours")
ROW_HUNGRY = ("weighted_neighbours", "mixture", "mixture_and_neighbours")  # those that gain most from more rows
SIDE = ("linear", "quadratic", "kernel_ridge", "mlp", *ROW_HUNGRY)  # for the figures beside the headline
SIGN_SUMS = ("signs_summed", "signs_summed_with_neighbours")  # the strongest against blinded rows, for one price

FoundCells = dict[bytes, list[Clustering]]  # by a hash of all that they were found from


def _with_companions(names: Sequence[str]) -> list[str]:
    """Add the attackers of blinded vectors that go with these, so that no list is blind against blinding."""
    companions = [name for name in ATTACKERS if set(ATTACKERS[name].accompanies) & set(names)]
    return list(dict.fromkeys([*companions, *names]))


@dataclass(frozen=True, kw_only=True)
class AttackSuite:
    """The attackers of one label. The cells that they find in the given rows serve against every release of those."""

    given: Views  # the raw rows if the attackers hold them, and otherwise the vectors under attack
    labels: np.ndarray  # of the known rows
    classes: int
    groups: np.ndarray | None = None  # the known rows' people; without it, each row is one
    other_labels: Sequence[np.ndarray] = ()  # whatever else is known about those rows
    thorough: bool = False  # finds the cells several times over
    settings: AttackSettings = AUDIT_SETTINGS
    found: FoundCells | None = None  # shared between suites, so that none seeks the same cells again

    @cached_property
    def _y(self) -> Tensor:
        return torch.from_numpy(self.labels).unique(return_inverse=True)[1].to(statistics_device())

    @cached_property
    def _clusterings(self) -> list[Clustering]:
        if self.found is None:
            return self._find_clusterings()
        digest = hashlib.sha256(repr((self.given.blinding, self.thorough, self.settings)).encode())
        for values in (self.given.as_given, self.labels, *self.other_labels):
            digest.update(np.ascontiguousarray(values).data)
        if (key := digest.digest()) not in self.found:
            self.found[key] = self._find_clusterings()
        return self.found[key]

    def _find_clusterings(self) -> list[Clustering]:
        signed = Views(self.given.as_given, self.given.query) if self.given.blinding.has_signs else self.given
        return find_clusterings(signed.white[0], self._y, self.other_labels, self.thorough, self.settings)

    def inputs(self, views: Views, funnel_cells: Tensor | None = None) -> AttackInput:
        """Return what each attacker is given, for the given rows or a release of them."""
        return AttackInput(
            views=views,
            y=self._y,
            groups=np.arange(len(self.labels)) if self.groups is None else self.groups,
            clusterings=lambda: self._clusterings,
            settings=self.settings,
            raw=None if views is self.given else self.given,
            funnel_cells=None if funnel_cells is None else funnel_cells.to(self._y.device),
        )

    def scores(self, views: Views, names: Sequence[str] | None = None, *, funnel_cells: Tensor | None = None) -> Scores:
        """Run the named attackers, or all, on the given rows or on a release of them.

        An attacker that lacks what it needs is left out. A class that no known row has is never guessed.
        """
        present = np.unique(self.labels)
        inputs = self.inputs(views, funnel_cells)
        scores = {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="sklearn")  # an attacker that has not converged still counts
            for name in _with_companions(names) if names else ATTACKERS:
                if ATTACKERS[name].can_attack(inputs):
                    own = inputs.scores_of(name) if len(present) > 1 else torch.zeros(len(views.query), 1)
                    scores[name] = np.full((len(own), self.classes), float(own.min()) - 1, np.float32)
                    scores[name][:, present] = own.cpu().numpy()
        return scores


def attack(
    views: Views,
    labels: np.ndarray,
    classes: int,
    names: Sequence[str] | None = None,
    *,
    groups: np.ndarray | None = None,
    raw: Views | None = None,
    found: FoundCells | None = None,
) -> Scores:
    """Train the named attackers, or all, on the known rows and their `labels`, and return the query rows' scores."""
    suite = AttackSuite(
        given=raw or views, labels=labels, classes=classes, groups=groups, thorough=names is None, found=found
    )
    return suite.scores(views, names)


def cross_validated(
    z: np.ndarray,
    labels: np.ndarray,
    classes: int,
    *,
    groups: np.ndarray,
    names: Sequence[str] | None,
    count: int,
    raw: np.ndarray | None = None,
    funnel_cells: Tensor | None = None,
    settings: AttackSettings = AUDIT_SETTINGS,
    blinding: Blinding = NOT_BLINDED,
    only_asked: np.ndarray | None = None,
    found: FoundCells | None = None,
) -> Scores:
    """Score every row by attackers that saw neither it nor its group, in `count` folds.

    No attacker learns from the rows that `only_asked` marks.
    """
    fold_of = folds(groups, count, 0, labels)
    masks = [fold_of == fold for fold in np.unique(fold_of)]
    if len(masks) < 2:  # one fold leaves no rows to learn from
        return {}
    by_fold = []
    for held in masks:
        known = ~held if only_asked is None else ~held & ~only_asked
        views = Views(z[known], z[held], blinding)
        given = views if raw is None else Views(raw[known], raw[held])
        suite = AttackSuite(
            given=given, labels=labels[known], classes=classes, groups=groups[known], settings=settings, found=found
        )
        by_fold.append(suite.scores(views, names, funnel_cells=None if funnel_cells is None else funnel_cells[known]))
    order = np.argsort(np.concatenate([np.flatnonzero(held) for held in masks]))
    in_every_fold = [name for name in by_fold[0] if all(name in fold for fold in by_fold)]
    return {name: np.concatenate([fold[name] for fold in by_fold])[order] for name in in_every_fold}


def votes_of_other_people(
    z: np.ndarray,
    labels: np.ndarray,
    classes: int,
    groups: np.ndarray,
    settings: AttackSettings,
    blinding: Blinding = NOT_BLINDED,
) -> np.ndarray:
    """Run `weighted_neighbours` with one person left out at a time, which gives it more rows than folds do.

    The first `len(groups)` rows are scored. Any further rows only vote.
    """
    y = torch.from_numpy(labels).to(statistics_device())
    everyone = np.concatenate([groups, np.full(len(z) - len(groups), -1)])
    if blinding.blocks:
        rows = unit_rows(Views(z, z[:1], blinding).blockwise[0])
        votes = class_densities(rows[: len(groups)], rows, y, sharpness_for(rows), everyone).exp()
    else:
        white = Projection.fit(z, whiten=True)(z).to(y.device)
        near = nearest(white[: len(groups)], white, settings.voters, everyone)
        votes = vote(*near, y, settings.vote_sharpness)
    return np.pad(votes.cpu().numpy(), ((0, 0), (0, classes - votes.shape[1])), constant_values=-1)


def label_scores(suite: AttackSuite, unlabelled: np.ndarray, labellers: Sequence[str]) -> np.ndarray:
    """Score unlabelled rows, [rows, classes], by the first of the labellers that can read this many classes."""
    scores = suite.scores(suite.given.asking(unlabelled), labellers)
    return next(iter(scores.values()))
