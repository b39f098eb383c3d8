"""What an attacker is given, and how it says what it needs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dvpf.audit.views import Views

MANY_CLASSES = 50


@dataclass(frozen=True)
class Problem:
    views: Views
    y: Tensor  # the known rows' classes, numbered from 0 without gaps
    groups: np.ndarray  # a number for each known row's person
    raw: Views | None = None  # the same known rows before the funnel

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1


Attack = Callable[[Problem], Tensor]  # scores, [query rows, classes]


@dataclass(frozen=True)
class Attacker:
    attack: Attack
    most_classes: int | None
    needs_raw_rows: bool
    needs_people: bool

    def can_attack(self, problem: Problem) -> bool:
        if self.needs_raw_rows and problem.raw is None:
            return False
        if self.needs_people and len(np.unique(problem.groups)) == len(problem.groups):
            return False
        return self.most_classes is None or problem.classes <= self.most_classes


ATTACKERS: dict[str, Attacker] = {}


def attacker(
    *, most_classes: int | None = None, needs_raw_rows: bool = False, needs_people: bool = False
) -> Callable[[Attack], Attack]:
    """Register a function under its own name. It then runs in every audit that can give it what it needs."""

    def register(attack: Attack) -> Attack:
        ATTACKERS[attack.__name__] = Attacker(attack, most_classes, needs_raw_rows, needs_people)
        return attack

    return register


def both_sides(scores: np.ndarray) -> Tensor:
    """scikit-learn gives one score for two classes."""
    return torch.from_numpy(np.stack([-scores, scores], 1) / 2 if scores.ndim == 1 else scores).float()
