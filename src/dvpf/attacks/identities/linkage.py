"""Identity as the secret: how well the rows of people whom the attacker never saw can still be linked."""

import numpy as np
import torch

from dvpf.attacks.identities.linkers import LINKERS, LinkProblem
from dvpf.attacks.results import Linkage, LinkerScore
from dvpf.attacks.views import NOT_BLINDED, Blinding, Views
from dvpf.data.labels import MISSING
from dvpf.statistics.comparison import Compare, comparison_for, cosine
from dvpf.statistics.intervals import interval_of_hits, least_of_the_best
from dvpf.statistics.matching import RowScorer, rank_one, verification_rows
from dvpf.statistics.thresholds import HighestImpostors

FMR = 1e-3
_BLOCK_ROWS = 512


def _pair_counts(people: np.ndarray) -> tuple[int, int]:
    """Genuine and impostor pairs."""
    counts = np.unique(people, return_counts=True)[1]
    genuine = int((counts * (counts - 1)).sum()) // 2
    return genuine, len(people) * (len(people) - 1) // 2 - genuine


def linkable_rows(identities: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The rows to score, of people who are not among the `known`. Empty if they give too few pairs for the FMR."""
    rows = verification_rows(np.where(np.isin(identities, known), MISSING, identities))
    return rows if _pair_counts(identities[rows])[1] * FMR >= 1 else rows[:0]


def accepted_pairs(score: RowScorer, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each genuine pair, its chance of being accepted at the FMR, and its person."""
    impostors = HighestImpostors(FMR, _pair_counts(people)[1])
    genuine = []
    owners = []
    for start in range(0, len(people), _BLOCK_ROWS):
        columns = np.arange(start, len(people))
        rows = columns[:_BLOCK_ROWS]
        # Rounded, so that equal rows tie exactly.
        scores = score(torch.from_numpy(rows), torch.from_numpy(columns)).float().cpu().numpy()
        is_later = rows[:, None] < columns
        is_same = people[rows, None] == people[columns]
        genuine.append(scores[is_later & is_same])
        owners.append(people[rows][np.nonzero(is_later & is_same)[0]])
        impostors.add(scores[is_later & ~is_same])
    # Rejecting every tie would let a coarse code that names the person pass as unlinkable.
    return impostors.chance_to_match(np.concatenate(genuine)), np.concatenate(owners)


def _measure(score: RowScorer, people: np.ndarray) -> LinkerScore:
    accepted, owners = accepted_pairs(score, people)
    interval = interval_of_hits(accepted, owners)
    return LinkerScore(tmr=accepted.mean(), interval=interval, rank_1=rank_one(score, people))


def link(
    known: np.ndarray,
    known_people: np.ndarray,
    query: np.ndarray,
    people: np.ndarray,
    compare: Compare = cosine,
    *,
    blinding: Blinding = NOT_BLINDED,
) -> Linkage:
    """Fit every linker on the known rows, and score it on all pairs of the query rows, which are of other people."""
    compare = comparison_for(blinding.blocks) if blinding.blocks else compare
    problem = LinkProblem(Views(known, query, blinding).on_device, known_people, compare)
    scores = {}
    for name, fit in LINKERS.items():
        scorer = fit(problem)
        if scorer is not None:
            scores[name] = _measure(scorer, people)
    best = max(scores, key=lambda name: scores[name].tmr)
    genuine, impostor = _pair_counts(people)
    paired_people = int((np.unique(people, return_counts=True)[1] > 1).sum())
    return Linkage(
        strongest=scores[best].tmr,
        strongest_attacker=best,
        chance=FMR,
        at_most=max(score.interval[1] for score in scores.values()),
        at_least=least_of_the_best(scores[best].tmr, paired_people),
        test_people=paired_people,
        interval=scores[best].interval,
        rank_1=max(score.rank_1 for score in scores.values()),
        people=len(np.unique(people)),
        genuine_pairs=genuine,
        impostor_pairs=impostor,
        linkers=scores,
        learnt_from_identities=problem.discriminant is not None,
    )
