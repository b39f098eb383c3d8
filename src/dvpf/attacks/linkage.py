"""Linkage: tell whether two vectors are of one person, among people whom the attacker never saw.

Several linkers are fitted on rows of other people. A cosine alone would flatter a narrow Z: in one dimension it knows
only the sign.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.attacks.results import Linkage, LinkerScore
from dvpf.attacks.views import NOT_BLINDED, Blinding, Views
from dvpf.data.labels import MISSING
from dvpf.data.splits import place_in_group, subsample
from dvpf.statistics import matching
from dvpf.statistics.intervals import interval_of_hits, least_of_the_best
from dvpf.statistics.matching import Compare, RowScorer, comparing
from dvpf.statistics.moments import Axes, shrunk, trust
from dvpf_gallery.scores import aligned

_ROWS_PER_PERSON = 10
_LEAST_REPEATS = 10
_NARROW = 16  # beyond this, a few hundred people no longer cover the space
_LANDMARK_PEOPLE = 300
FMR = 1e-3
_BLOCK_ROWS = 512
_LEAST_RANK = 4  # below this, rounding alone makes rows coincide


@dataclass(frozen=True)
class Discriminant:
    """Coordinates in which one person's rows vary by 1 in every direction."""

    query: Tensor
    means: Tensor  # of the known people
    between: Tensor  # the variance between people

    def ratio_terms(self) -> tuple[Tensor, Tensor]:
        """Return (z, offsets), such that two rows' log-likelihood ratio is z_i·z_j + offsets_i + offsets_j."""
        shared = self.between / (2 * self.between + 1)
        offsets = -(self.query.square() * shared * self.between / (self.between + 1)).sum(1) / 2
        return self.query * shared.sqrt(), offsets


@dataclass(frozen=True)
class LinkageInput:
    views: Views
    people: np.ndarray  # of the known rows
    compare: Compare = matching.cosine  # the score for which the releases were made

    @cached_property
    def discriminant(self) -> Discriminant | None:
        """The fit to the known people, or None if too few of them repeat."""
        known, query = self.views.full_rank  # identity may have been shrunk into a faint direction
        used = np.flatnonzero(place_in_group(self.people) < _ROWS_PER_PERSON)
        known = known[torch.from_numpy(used)].double()
        own = torch.from_numpy(np.unique(self.people[used], return_inverse=True)[1]).to(known.device)
        counts = own.bincount()
        width = known.shape[1]
        repeats = len(known) - len(counts)
        if repeats < _LEAST_REPEATS:
            return None
        means = known.new_zeros(len(counts), width).index_add_(0, own, known) / counts[:, None]
        residuals = known - means[own]
        axes = Axes.of_covariance(residuals.T @ residuals / repeats)
        within = shrunk(axes.variances, trust(float(repeats), width, 1), axes.variances.mean()).clamp_min(1e-8)
        basis = Axes(within, axes.directions).whitener()
        return Discriminant(query.double() @ basis, means @ basis, (1 / within - 1).clamp_min(1e-6))


def _unit(z: Tensor) -> Tensor:
    return F.normalize(z.double(), eps=1e-30)


def _products(left: Tensor, right: Tensor) -> RowScorer:
    return lambda first, second: left[first] @ right[second].T


def _products_with_offsets(z: Tensor, offsets: Tensor) -> RowScorer:
    """Score z_i·z_j + offsets_i + offsets_j."""
    ones = torch.ones_like(offsets)
    return _products(torch.column_stack([z, offsets, ones]), torch.column_stack([z, ones, offsets]))


def cosine(inputs: LinkageInput) -> RowScorer:
    """Use the releases' own score, as verification does."""
    return comparing(_unit(inputs.views.native[1]), inputs.compare)


def euclidean(inputs: LinkageInput) -> RowScorer:
    z = inputs.views.native[1].double()
    z = z - z.mean(0)
    return _products_with_offsets(z, -z.square().sum(1) / 2)


def whitened_cosine(inputs: LinkageInput) -> RowScorer:
    return comparing(_unit(inputs.views.white[1]))


def plda(inputs: LinkageInput) -> RowScorer | None:
    """Score the log-likelihood ratio of one person against two, if people and their rows are Gaussian."""
    if inputs.discriminant is None:
        return None
    return _products_with_offsets(*inputs.discriminant.ratio_terms())


def look_alikes(inputs: LinkageInput) -> RowScorer | None:
    """Score that ratio with the known people in place of a Gaussian, so that sharing a rare value counts for more."""
    fitted = inputs.discriminant
    if fitted is None or fitted.query.shape[1] > _NARROW:
        return None
    landmarks = fitted.means[subsample(len(fitted.means), _LANDMARK_PEOPLE, 0)]
    posterior = (-torch.cdist(fitted.query, landmarks).square() / 2).softmax(1)
    return _products(posterior, posterior)


def blockwise_cosine(inputs: LinkageInput) -> RowScorer | None:
    """Use the blinded score, once each block is whitened."""
    if not inputs.views.blinding.blocks:
        return None
    return comparing(_unit(inputs.views.blockwise[1].flatten(1)), inputs.compare)


def blockwise_plda(inputs: LinkageInput) -> RowScorer | None:
    """Fit PLDA in each block of a blinded release, and sum its likelihood over the two signs."""
    blocks = inputs.views.blinding.blocks
    if not blocks or inputs.discriminant is None:
        return None
    _, first_rows, people = np.unique(inputs.people, return_index=True, return_inverse=True)
    known = inputs.views.as_given
    if not inputs.views.blinding.has_signs:
        known = aligned(known, known[first_rows[people]], blocks=blocks)
    # Each person's mirror image is as likely as they are. With it the mean is 0, so a sign stays a sign.
    known = np.concatenate([known, -known])
    people = np.concatenate([people, people + len(first_rows)])
    by_block = zip(np.split(known, blocks, 1), np.split(inputs.views.query, blocks, 1), strict=True)
    fitted = [LinkageInput(Views(*block), people).discriminant for block in by_block]
    terms = [discriminant.ratio_terms() for discriminant in fitted if discriminant]
    offsets = torch.stack([offsets for _, offsets in terms]).sum(0)

    def score(first: Tensor, second: Tensor) -> Tensor:
        total = offsets[first, None] + offsets[second]
        for z, _ in terms:
            products = z[first] @ z[second].T
            total += products.logaddexp(-products)
        return total

    return score


# Each returns a scorer of the query rows, or None if it lacks what it needs. Of two that tie, the first is named.
_LINKERS = (cosine, euclidean, whitened_cosine, plda, look_alikes, blockwise_cosine, blockwise_plda)
LINKERS: dict[str, Callable[[LinkageInput], RowScorer | None]] = {fit.__name__: fit for fit in _LINKERS}


def _pair_counts(people: np.ndarray) -> tuple[int, int]:
    """Count the genuine and the impostor pairs."""
    counts = np.unique(people, return_counts=True)[1]
    genuine = int((counts * (counts - 1)).sum()) // 2
    return genuine, len(people) * (len(people) - 1) // 2 - genuine


def linkable_rows(identities: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the rows of people who are not among the `known`, or none if they give too few pairs for the FMR."""
    rows = matching.verification_rows(np.where(np.isin(identities, known), MISSING, identities))
    return rows if _pair_counts(identities[rows])[1] * FMR >= 1 else rows[:0]


def accepted_pairs(score: RowScorer, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each genuine pair's chance of being accepted at the FMR, and its person."""
    impostors = matching.HighestImpostors(FMR, _pair_counts(people)[1])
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
    return LinkerScore(tmr=accepted.mean(), interval=interval, rank_1=matching.rank_one(score, people))


def link(
    known: np.ndarray,
    known_people: np.ndarray,
    query: np.ndarray,
    people: np.ndarray,
    compare: Compare = matching.cosine,
    *,
    blinding: Blinding = NOT_BLINDED,
) -> Linkage:
    """Fit every linker on the known rows, and score it on all pairs of the query rows, which are of other people."""
    compare = matching.comparison_for(blinding.blocks) if blinding.blocks else compare
    inputs = LinkageInput(Views(known, query, blinding), known_people, compare)
    scores = {name: _measure(scorer, people) for name, fit in LINKERS.items() if (scorer := fit(inputs))}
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
        learnt_from_identities=inputs.discriminant is not None,
    )


def seem_strangers(query: Tensor, known: Tensor) -> np.ndarray:
    """Tell which whitened query rows are of people who are not among the known rows, where no identities say so."""
    rank = known.shape[1]
    if rank < _LEAST_RANK:
        return np.ones(len(query), bool)
    return ~matching.seem_one_person(matching.nearest(query, known, 1)[0][:, 0], rank).cpu().numpy()
