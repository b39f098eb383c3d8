"""What an attacker is given, and how it declares what it needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from dvpf.attacks.cells import AttackSettings, Clustering
from dvpf.attacks.views import Views

T = TypeVar("T")
Scores = dict[str, np.ndarray]  # by attacker, [query rows, classes]


@dataclass(frozen=True, kw_only=True)
class AttackInput:
    """Labelled known rows to learn from, and query rows to score."""

    views: Views
    y: Tensor  # the known rows' classes, numbered from 0 without gaps
    groups: np.ndarray  # a number for each known row's person
    clusterings: Callable[[], list[Clustering]]  # of the known rows; slow, so found only on demand
    settings: AttackSettings
    raw: Views | None = None  # the same known rows before the funnel
    funnel_cells: Tensor | None = None  # the cell to which the funnel itself sends each known row
    _results: dict[object, Any] = field(default_factory=dict, init=False)

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1

    def once(self, work: Callable[["AttackInput"], T]) -> T:
        """Return `work(self)`, computed once however many attackers build on it."""
        if work not in self._results:
            self._results[work] = work(self)
        return cast(T, self._results[work])

    def scores_of(self, name: str) -> Tensor:
        return self.once(ATTACKERS[name].attack).to(self.y.device)

    def standardised(self, names: tuple[str, ...]) -> Tensor:
        """Return the named attackers' scores on one scale, as [query rows, classes, attackers]."""
        scores = torch.stack([self.scores_of(name) for name in names], 2)
        scores = scores - scores.mean(1, keepdim=True)
        return scores / scores.square().mean((0, 1)).sqrt().clamp_min(1e-12)

    def rehearsal(self, held: np.ndarray) -> "AttackInput":
        """Return an input whose query is the `held` known rows, and whose known rows are the rest."""
        return AttackInput(
            views=Views(self.views.known[~held], self.views.known[held]),
            y=self.y[~held],
            groups=self.groups[~held],
            clusterings=lambda: [clustering.of(~held) for clustering in self.clusterings()],
            settings=self.settings,
        )


Attack = Callable[[AttackInput], Tensor]  # scores, [query rows, classes]


@dataclass(frozen=True, kw_only=True)
class Attacker:
    attack: Attack
    most_classes: float = math.inf
    least_rows: int = 0
    needs_raw_rows: bool = False
    needs_people: bool = False
    needs_funnel_cells: bool = False
    needs_blocks: bool = False
    needs_signs: bool = False  # blinded releases, and the known rows from before their blinding
    accompanies: tuple[str, ...] = ()  # it also runs when one of these is asked for, which blinding would fool

    def can_attack(self, inputs: AttackInput) -> bool:
        lacks_something = (
            (self.needs_blocks and not inputs.views.blinding.blocks)
            or (self.needs_signs and not inputs.views.blinding.can_be_undone)
            or (self.needs_raw_rows and inputs.raw is None)
            or (self.needs_funnel_cells and inputs.funnel_cells is None)
            or (self.needs_people and len(np.unique(inputs.groups)) == len(inputs.groups))
        )
        return not lacks_something and inputs.classes <= self.most_classes and len(inputs.y) >= self.least_rows


ATTACKERS: dict[str, Attacker] = {}  # in the order that breaks ties


def attacker(**needs: Any) -> Callable[[Attack], Attack]:
    """Register a function under its own name, with any of `Attacker`'s fields as its needs."""

    def register(attack: Attack) -> Attack:
        ATTACKERS[attack.__name__] = Attacker(attack=attack, **needs)
        return attack

    return register
