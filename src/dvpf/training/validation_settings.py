"""How a fit judges funnels on its validation rows. That decides which funnel it keeps, so the recipe stores it."""

from dataclasses import dataclass

from dvpf.attacks.base import ATTACKERS, Attacker
from dvpf.attacks.campaign import every_attacker
from dvpf.attacks.settings import AttackSettings
from dvpf.statistics.ranges import Count, Rate, Share


@dataclass(frozen=True, kw_only=True)
class ValidationSettings(AttackSettings):
    """An older recipe takes these defaults, so they never change."""

    checkpoint_attackers: tuple[str, ...] = ("linear", "quadratic", "weighted_neighbours", "kernel_ridge")
    # These hold the training rows, and gain most from them.
    informed_attackers: tuple[str, ...] = ("weighted_neighbours", "mixture", "mixture_and_neighbours")
    task_classifiers: tuple[str, ...] = ("linear", "kernel_ridge")
    labellers: tuple[str, ...] = ("linear", "weighted_neighbours", "mixture", "mixture_and_neighbours", "ensemble")
    least_rows: Count = 20  # of one source, for its leakage to be measured
    least_genuine_pairs: Count = 200  # for utility to be measured as TMR
    # Roughly those of a face model's genuine pairs, so that a point of close pairs kept is about a point of TMR.
    close_pair_cosine: Share = 0.6
    close_pair_deviation: Rate = 0.15
    least_crowding_of_topics: Rate = 7.0  # above this, a row's neighbours mean something and are no chance likeness
    neighbours: Count = 10

    def __post_init__(self) -> None:
        for setting in ("checkpoint_attackers", "informed_attackers", "task_classifiers", "labellers"):
            names = getattr(self, setting)
            if not names or not set(names) <= ATTACKERS.keys():
                raise ValueError(f"{setting} must list some of {', '.join(every_attacker())}")
            if not any(ATTACKERS[name] == Attacker(attack=ATTACKERS[name].attack) for name in names):
                raise ValueError(f"{setting} must include an attacker that runs on any data, such as linear")
