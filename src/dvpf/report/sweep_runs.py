"""A sweep's runs, gathered by their settings: the spread over seeds, and the Pareto front."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

Cell = dict[str, Any]  # a record of sweep.json
T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


@dataclass(frozen=True)
class Spread:
    """One figure, from each seed."""

    values: list[float]

    @property
    def mean(self) -> float:
        return fmean(self.values)

    def text(self, show: Callable[[float], str]) -> str:
        if len(self.values) == 1:
            return show(self.mean)
        return f"{show(self.mean)} ({show(min(self.values))} to {show(max(self.values))})"


@dataclass(frozen=True)
class Combination:
    """The runs that differ only in their seed."""

    runs: list[Cell]

    def __getitem__(self, key: str) -> Any:
        """Return what the runs share, such as their attribute or their alpha."""
        return self.runs[0][key]

    def spread(self, *path: str | int) -> Spread | None:
        """Return the figure at this path of keys, or None unless every seed has it."""
        values: list[Any] = self.runs
        for key in path:
            values = [value[key] for value in values]
        return None if None in values else Spread(values)

    def text(self, show: Callable[[float], str], *path: str | int) -> str:
        spread = self.spread(*path)
        return spread.text(show) if spread else "n/a"

    def highest(self, key: str) -> Cell:
        return max(self.runs, key=lambda run: run[key])

    @property
    def worst_leak(self) -> float:
        return max(run["strongest"] for run in self.runs)

    @property
    def point(self) -> tuple[float, float]:
        """What the Pareto front judges. One funnel is deployed, so a lucky seed must not make up for a leaky one."""
        return self.worst_leak, fmean(run["utility"] for run in self.runs)

    @property
    def row_shares(self) -> list[float]:
        """The shares of its rows with which every seed's attacker was tried. A quick audit has none."""
        return [point["share"] for point in min((run["by_rows"] for run in self.runs), key=len)]

    @property
    def width(self) -> str:
        """The width of Z, which may differ between seeds where the fit chooses it."""
        widths = [run["latent_dim"] for run in self.runs]
        return " to ".join(map(str, sorted({min(widths), max(widths)})))

    @property
    def weights(self) -> str:
        weights = {"α": self["alpha"], "β": self["beta"]}
        return " ".join(f"{symbol} {value:g}" for symbol, value in weights.items() if value is not None)


def combinations_of(cells: Iterable[Cell]) -> list[Combination]:
    """Gather the seeds. An earlier release may have trained another model under the same name, which stays apart."""
    return [Combination(runs) for runs in grouped(cells, lambda cell: (cell["combination"], cell["model"])).values()]


def has_several_seeds(combinations: Iterable[Combination]) -> bool:
    return any(len(one.runs) > 1 for one in combinations)


def pareto_front(points: list[tuple[float, float]]) -> list[bool]:
    """Mark each (leakage, utility) point that no other beats by leaking no more and keeping no less."""
    return [
        not any(other != (leak, use) and other[0] <= leak and other[1] >= use for other in points)
        for leak, use in points
    ]


def mark_pareto_front(combinations: list[Combination]) -> None:
    """Note in each run whether its combination is on the front of its attribute."""
    for own in grouped(combinations, lambda one: one["attribute"]).values():
        for one, is_on_front in zip(own, pareto_front([one.point for one in own]), strict=True):
            for run in one.runs:
                run["pareto"] = is_on_front
