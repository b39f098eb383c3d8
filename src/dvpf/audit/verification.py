"""Verification and identification rates: of all pairs, of a standard protocol, and within groups.

A score above the threshold is a match. Groups share one threshold, as they do in a deployed system.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph

from dvpf.audit.measurements import (
    FalseMatches,
    FalseMatchesByGroup,
    GroupErrors,
    OpenSet,
    OperatingPoint,
    PairScores,
    Roc,
    VerificationRates,
)
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.importers.protocols import Protocol, Templates
from dvpf.data.labels import Labels
from dvpf.data.splits import subsample
from dvpf.statistics.intervals import clustered_interval, genuine_interval
from dvpf.statistics.matching import (
    Compare,
    MatchScores,
    all_pairs,
    comparing,
    comparison_for,
    cosine,
    pair_scores,
    rank_one,
    score_blocks,
    seem_one_person,
    unit,
)
from dvpf_gallery.scores import aligned
from dvpf_gallery.thresholds import match_threshold

FALSE_MATCH_RATES = ("1e-1", "1e-3", "1e-4", "1e-5")
FALSE_ALARMS = 0.01
_ROUGH_BELOW = 30  # false matches
_ALIGNMENT_ROUNDS = 2
_MOST_ROWS = 5000
_NOMINAL_FMR = "1e-3"
_LEAST_FALSE_MATCHES = 30


def _operating_point(scores: MatchScores, fmr: float) -> OperatingPoint:
    allowed = scores.false_matches_at(fmr)
    if not allowed:
        return OperatingPoint(tmr=None, threshold=None, note=f"too few pairs: needs {round(1 / fmr):,} impostor pairs")
    threshold = scores.threshold_at(fmr)
    interval = scores.tmr_interval(fmr)
    point = OperatingPoint(tmr=scores.tmr_at(fmr), threshold=threshold, false_matches=allowed, interval=interval)
    return point.replace(note=f"rough: rests on {allowed} false matches") if allowed < _ROUGH_BELOW else point


def summarise_pairs(scores: MatchScores) -> PairScores:
    tmr, fmr = scores.rates(scores.best_threshold(balanced=True))
    grid = np.geomspace(max(1 / len(scores.impostor), 1e-6), 1, 40)
    return PairScores(
        genuine_pairs=len(scores.genuine),
        impostor_pairs=len(scores.impostor),
        at_fmr={rate: _operating_point(scores, float(rate)) for rate in FALSE_MATCH_RATES},
        people=len(np.unique(scores.owners)),
        eer=scores.equal_error_rate(),
        accuracy=(tmr + 1 - fmr) / 2,
        roc=Roc(fmr=grid.tolist(), tmr=[scores.tmr_at(rate) for rate in grid]),
    )


def open_set(z: np.ndarray, identities: np.ndarray, compare: Compare = cosine) -> OpenSet | None:
    """Search among people's first rows. Leaving a row's own person out makes it a stranger, who sets the threshold."""
    people, enrolled, own = np.unique(identities, return_index=True, return_inverse=True)
    if len(z) < 1 / FALSE_ALARMS:
        return None
    genuine = np.empty(len(z), np.float32)
    best_other = np.empty(len(z), np.float32)
    for start, block in score_blocks(z, z[enrolled], compare):
        rows = slice(start, start + len(block))
        places = np.arange(len(block)), own[rows]
        genuine[rows] = block.numpy()[places]
        block.numpy()[places] = -np.inf
        best_other[rows] = block.amax(1)
    threshold = match_threshold(np.sort(best_other), FALSE_ALARMS)
    found = np.delete((genuine > best_other) & (genuine > threshold), enrolled)
    owners = np.delete(own, enrolled)
    # A probe that another person outscores is missed at any threshold.
    searches = MatchScores(np.delete(np.where(genuine > best_other, genuine, -np.inf), enrolled), best_other, owners)
    return OpenSet(
        identified=found.mean(),
        false_alarms=FALSE_ALARMS,
        threshold=threshold,
        gallery=len(people),
        probes=len(found),
        interval=searches.tmr_interval(FALSE_ALARMS),
        people=len(np.unique(owners)),
    )


def pool_templates(z: np.ndarray, templates: Templates, blocks: int = 0) -> np.ndarray:
    """Weight each image by its detector score, average per medium, sum per template, and normalise.

    Blinded images first take the signs of their template: of its weightiest image, and then of the sum that gives.
    """
    media = templates.template.astype(np.int64) * (templates.medium.max() + 1) + templates.medium
    _, medium, sizes = np.unique(media, return_inverse=True, return_counts=True)
    weights = (templates.weight / sizes[medium]).astype(np.float32)
    pooling = sparse.csr_array((weights, (templates.template, np.arange(len(z)))))
    if blocks:
        references = z[pooling.argmax(axis=1)]
        for _ in range(_ALIGNMENT_ROUNDS):
            z = aligned(z, references[templates.template], blocks=blocks)
            references = pooling @ z
    return unit(pooling @ z).numpy()


def _fold_accuracies(scores: np.ndarray, same: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Return each fold's accuracy at the threshold that is best on the others."""
    accuracies = []
    for held in (fold == number for number in np.unique(fold)):
        threshold = MatchScores(scores[~held & same], scores[~held & ~same]).best_threshold(balanced=False)
        accuracies.append(((scores[held] > threshold) == same[held]).mean())
    return np.array(accuracies)


def _owners(protocol: Protocol, count: int) -> np.ndarray:
    """Number each genuine pair's person. Pairs that share a file or a template are of the same one."""
    first = protocol.first[protocol.same]
    links = sparse.csr_array((np.ones(len(first)), (first, protocol.second[protocol.same])), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1][first])


def verify_protocol(z: np.ndarray, protocol: Protocol, blocks: int = 0) -> VerificationRates:
    """Score a standard list of pairs. `z` has one row for each of the protocol's files."""
    vectors = z if protocol.templates is None else pool_templates(z, protocol.templates, blocks)
    scores = pair_scores(vectors, protocol.first, protocol.second, comparison_for(blocks))
    owners = _owners(protocol, len(vectors))
    summary = summarise_pairs(MatchScores(scores[protocol.same], scores[~protocol.same], owners)).measured()
    if protocol.fold is not None and protocol.fold.max() > 0:
        accuracies = _fold_accuracies(scores, protocol.same, protocol.fold)
        summary |= {"accuracy": accuracies.mean(), "accuracy_std": accuracies.std(), "folds": len(accuracies)}
    return VerificationRates(protocol=protocol.name, **summary)


@dataclass(frozen=True)
class PairCounts:
    """Each person's pairs and errors at one threshold. A pair is counted from both of its rows."""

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
        rejected = genuine - np.bincount(people, accepted)
        return cls(genuine, rejected, sizes * (len(z) - sizes), np.bincount(people, matched))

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


def verify_identities(
    z: np.ndarray, people: np.ndarray, columns: dict[str, Labels], compare: Compare
) -> VerificationRates:
    """Score all pairs and a search, and count the errors within each class of the `columns`."""
    scored = VerificationRates(
        protocol="all pairs",
        **summarise_pairs(all_pairs(z, people, compare=compare)).measured(),
        rank_1=rank_one(comparing(unit(z), compare), people),
        open_set=open_set(z, people, compare),
    )
    if scored.usual_rate is None or (threshold := scored.at_fmr[scored.usual_rate].threshold) is None:
        return scored
    groups = {}
    for column, labels in columns.items():
        counts = _by_class(z, people, labels, threshold, compare)
        groups[column] = {name: one.errors() for name, one in counts.items() if one.genuine.any()}
    return scored.replace(group_threshold=threshold, groups=groups)


def _likely_repeats(white: torch.Tensor, compare: Compare = cosine) -> np.ndarray:
    """Mark the whitened rows that probably show the same person as an earlier row."""
    closest = torch.cat([block.tril(start - 1).amax(1) for start, block in score_blocks(white, white, compare)])
    return seem_one_person(closest, white.shape[1]).numpy()


def false_matches_by_group(vectors: AuditedVectors, scored: VerificationRates | None) -> FalseMatchesByGroup | None:
    """Count false matches among the test rows: of different people, unless identities or raw vectors say otherwise."""
    raw = vectors.raw
    # Whitening would mix the blocks of rows that were given blinded.
    raw_white = torch.as_tensor(raw.features["test"]) if raw.blocks else raw.views.white[1].cpu()
    rows = subsample(len(raw_white), _MOST_ROWS, 0)
    rows = rows[~_likely_repeats(raw_white[rows], raw.compare)]
    z = vectors.features["test"][rows]
    people = vectors.data.test.groups[rows]
    if len(np.unique(people)) ** 2 / 2 * float(_NOMINAL_FMR) < _LEAST_FALSE_MATCHES:
        return None
    deployed = None if scored is None or scored.compares_templates else scored.at_fmr[_NOMINAL_FMR].threshold
    threshold = deployed
    if threshold is None:
        threshold = all_pairs(z, people, compare=vectors.compare).threshold_at(float(_NOMINAL_FMR))
    groups = {}
    for column, labels in vectors.data.subgroups("test").items():
        counts = _by_class(z, people, Labels(labels.classes, labels.codes[rows]), threshold, vectors.compare)
        groups[column] = {name: one.false_matches() for name, one in counts.items()}
    return FalseMatchesByGroup(
        threshold=threshold,
        set_on="test" if deployed is None else "verification",
        nominal_fmr=_NOMINAL_FMR,
        overall=PairCounts.of(z, people, threshold, vectors.compare).false_matches(),
        groups=groups,
    )
