"""Errors inside each group at one threshold, which is how a deployed system works."""

from dataclasses import dataclass

import numpy as np
import torch

from dvpf.audit.matching.results import FalseMatches, FalseMatchesByGroup, GroupErrors, Verification
from dvpf.data.labels import Labels
from dvpf.data.splits import subsample
from dvpf.statistics.comparison import Compare, cosine, score_blocks
from dvpf.statistics.intervals import clustered_interval, genuine_interval
from dvpf.statistics.matching import all_pairs
from dvpf.statistics.thresholds import seem_one_person

_MOST_ROWS = 5000
_NOMINAL_FMR = "1e-3"
_LEAST_FALSE_MATCHES = 30


@dataclass(frozen=True)
class PairCounts:
    """For each person. A pair is counted from both of its rows."""

    genuine: np.ndarray
    rejected: np.ndarray
    impostor: np.ndarray
    matched: np.ndarray

    @classmethod
    def of(cls, z: np.ndarray, people: np.ndarray, threshold: float, compare: Compare = cosine) -> "PairCounts":
        people = np.unique(people, return_inverse=True)[1]
        sizes = np.bincount(people)
        accepted = np.zeros(len(z))
        matched = np.zeros(len(z))
        for start, block in score_blocks(z, z, compare):
            rows = slice(start, start + len(block))
            block[:, start:].fill_diagonal_(-torch.inf)
            is_match = block.numpy() > np.float32(threshold)
            is_same = people[rows, None] == people
            accepted[rows] = (is_match & is_same).sum(1)
            matched[rows] = (is_match & ~is_same).sum(1)
        genuine = sizes * (sizes - 1)
        return cls(
            genuine, genuine - np.bincount(people, accepted), sizes * (len(z) - sizes), np.bincount(people, matched)
        )

    def false_matches(self) -> FalseMatches:
        return FalseMatches(
            fmr=self.matched.sum() / self.impostor.sum(),
            fmr_interval=clustered_interval(self.matched, self.impostor, people_per_trial=2),
            false_matches=round(self.matched.sum() / 2),
            impostor_pairs=self.impostor.sum() // 2,
            people=len(self.impostor),
        )

    def errors(self) -> GroupErrors:
        return GroupErrors(
            **self.false_matches().measured(),
            fnmr=self.rejected.sum() / self.genuine.sum(),
            fnmr_interval=genuine_interval(self.rejected / 2, self.genuine / 2),
            false_rejects=round(self.rejected.sum() / 2),
            genuine_pairs=self.genuine.sum() // 2,
        )


def _by_class(
    z: np.ndarray, people: np.ndarray, labels: Labels, threshold: float, compare: Compare
) -> dict[str, PairCounts]:
    masks = {name: labels.codes == code for code, name in enumerate(labels.classes)}
    return {
        name: PairCounts.of(z[inside], people[inside], threshold, compare)
        for name, inside in masks.items()
        if len(np.unique(people[inside])) > 1
    }


def with_group_errors(
    scored: Verification, z: np.ndarray, people: np.ndarray, columns: dict[str, Labels], compare: Compare
) -> Verification:
    if scored.usual_rate is None or (threshold := scored.at_fmr[scored.usual_rate].threshold) is None:
        return scored
    groups = {
        column: {
            name: counts.errors()
            for name, counts in _by_class(z, people, labels, threshold, compare).items()
            if counts.genuine.any()
        }
        for column, labels in columns.items()
    }
    return Verification(**scored.measured(), group_threshold=threshold, groups=groups)


def likely_repeats(white: torch.Tensor, compare: Compare = cosine) -> np.ndarray:
    """Which whitened rows probably show the same person as an earlier row."""
    closest = torch.cat([block.tril(start - 1).amax(1) for start, block in score_blocks(white, white, compare)])
    return seem_one_person(closest, white.shape[1]).numpy()


def false_matches_by_group(
    z: np.ndarray,
    raw_white: torch.Tensor,
    people: np.ndarray,
    columns: dict[str, Labels],
    scored: Verification | None,
    compare: Compare,
    raw_compare: Compare = cosine,
) -> FalseMatchesByGroup | None:
    """Two rows count as different people unless their identities or their raw vectors say otherwise."""
    rows = subsample(len(z), _MOST_ROWS, 0)
    rows = rows[~likely_repeats(raw_white[rows], raw_compare)]
    z = z[rows]
    people = people[rows]
    if len(np.unique(people)) ** 2 / 2 * float(_NOMINAL_FMR) < _LEAST_FALSE_MATCHES:
        return None
    deployed = None if scored is None or scored.compares_templates else scored.at_fmr[_NOMINAL_FMR].threshold
    threshold = (
        all_pairs(z, people, compare=compare).threshold_at(float(_NOMINAL_FMR)) if deployed is None else deployed
    )
    groups = {}
    for column, labels in columns.items():
        counts = _by_class(z, people, Labels(labels.classes, labels.codes[rows]), threshold, compare)
        groups[column] = {name: one.false_matches() for name, one in counts.items()}
    return FalseMatchesByGroup(
        threshold=threshold,
        set_on="test" if deployed is None else "verification",
        nominal_fmr=_NOMINAL_FMR,
        overall=PairCounts.of(z, people, threshold, compare).false_matches(),
        groups=groups,
    )
