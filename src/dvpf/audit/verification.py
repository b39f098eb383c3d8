"""Verification and identification rates: of all pairs, of a standard protocol, and within groups.

A score above the threshold is a match. Groups share one threshold, as they do in a deployed system.
"""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph

from dvpf.audit.rates import FalseMatches, GroupErrors, OpenSet, OperatingPoint, PairScores, Roc, VerificationRates
from dvpf.data.importers.protocols import Protocol, Templates
from dvpf.data.labels import Labels
from dvpf.statistics import matching
from dvpf.statistics.intervals import clustered_interval, genuine_interval
from dvpf.statistics.matching import Compare, MatchScores, cosine, score_blocks, unit
from dvpf_gallery.scores import aligned

FALSE_MATCH_RATES = ("1e-1", "1e-3", "1e-4", "1e-5")
FALSE_ALARMS = 0.01
FITTED_AND_NEW = "a fitted row and a new photo"
BOTH_FITTED = "two fitted rows"
_ROUGH_BELOW = 30  # false matches
_ALIGNMENT_ROUNDS = 2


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
    genuine = np.empty(len(z), np.float32)
    best_other = np.empty(len(z), np.float32)
    for start, block in score_blocks(z, z[enrolled], compare):
        rows = slice(start, start + len(block))
        places = np.arange(len(block)), own[rows]
        genuine[rows] = block.numpy()[places]
        block.numpy()[places] = -np.inf
        best_other[rows] = block.amax(1)
    return _searched(genuine, best_other, np.delete(np.arange(len(z)), enrolled), own, len(people))


def _searched(
    genuine: np.ndarray, best_other: np.ndarray, probes: np.ndarray, people: np.ndarray, gallery: int
) -> OpenSet | None:
    """Summarise a search from each row's score with its own person and with the best other. Only `probes` seek one."""
    if len(genuine) < 1 / FALSE_ALARMS:
        return None
    owners = people[probes]
    # A probe that another person outscores is missed at any threshold.
    searches = MatchScores(np.where(genuine > best_other, genuine, -np.inf)[probes], best_other, owners)
    threshold = searches.threshold_at(FALSE_ALARMS)
    return OpenSet(
        identified=(searches.genuine > threshold).mean(),
        false_alarms=FALSE_ALARMS,
        threshold=threshold,
        gallery=gallery,
        probes=len(owners),
        interval=searches.tmr_interval(FALSE_ALARMS),
        people=len(np.unique(owners)),
    )


def verify_enrolled(z: np.ndarray, people: np.ndarray, is_fitted: np.ndarray, compare: Compare) -> VerificationRates:
    """Score new photos against the rows that the funnel was fitted on, or without any, those rows against each other.

    The fit shaped both rows of such a pair, so their thresholds would not hold in use, and none are given.
    """
    if is_fitted.all():
        summary = summarise_pairs(matching.all_pairs(z, people, compare=compare))
        at_fmr = {fmr: point.replace(threshold=None) for fmr, point in summary.at_fmr.items()}
        return VerificationRates(protocol=BOTH_FITTED, **summary.replace(at_fmr=at_fmr).measured())
    scores = torch.cat([block for _, block in score_blocks(z[~is_fitted], z[is_fitted], compare)]).numpy()
    owners = people[~is_fitted]
    is_same = owners[:, None] == people[is_fitted]
    pairs = MatchScores(scores[is_same], scores[~is_same], np.repeat(owners, is_same.sum(1)))
    genuine, best_other = (np.where(side, scores, -np.inf).max(1) for side in (is_same, ~is_same))
    search = _searched(genuine, best_other, np.arange(len(owners)), owners, len(np.unique(people)))
    return VerificationRates(protocol=FITTED_AND_NEW, **summarise_pairs(pairs).measured(), open_set=search)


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
    scores = matching.pair_scores(vectors, protocol.first, protocol.second, matching.comparison_for(blocks))
    owners = _owners(protocol, len(vectors))
    summary = summarise_pairs(MatchScores(scores[protocol.same], scores[~protocol.same], owners)).measured()
    if protocol.fold is not None and protocol.fold.max() > 0:
        accuracies = _fold_accuracies(scores, protocol.same, protocol.fold)
        summary |= {"accuracy": accuracies.mean(), "accuracy_std": accuracies.std(), "folds": len(accuracies)}
    return VerificationRates(protocol=protocol.name, **summary)


class PairCounts:
    """Each person's pairs and errors at one threshold. A pair is counted from both of its rows."""

    def __init__(self, z: np.ndarray, people: np.ndarray, threshold: float, compare: Compare = cosine) -> None:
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
        self.genuine = sizes * (sizes - 1)
        self.rejected = self.genuine - np.bincount(people, accepted)
        self.impostor = sizes * (len(z) - sizes)
        self.matched = np.bincount(people, matched)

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


def pairs_by_class(
    z: np.ndarray, people: np.ndarray, labels: Labels, threshold: float, compare: Compare
) -> dict[str, PairCounts]:
    masks = {name: labels.codes == code for code, name in enumerate(labels.classes)}
    return {
        name: PairCounts(z[inside], people[inside], threshold, compare)
        for name, inside in masks.items()
        if len(np.unique(people[inside])) > 1
    }


def verify_identities(
    z: np.ndarray, people: np.ndarray, columns: dict[str, Labels], compare: Compare
) -> VerificationRates:
    """Score all pairs and a search, and count the errors within each class of the `columns`."""
    scored = VerificationRates(
        protocol="all pairs",
        **summarise_pairs(matching.all_pairs(z, people, compare=compare)).measured(),
        rank_1=matching.rank_one(matching.comparing(unit(z), compare), people),
        open_set=open_set(z, people, compare),
    )
    if scored.usual_rate is None or (threshold := scored.at_fmr[scored.usual_rate].threshold) is None:
        return scored
    groups = {}
    for column, labels in columns.items():
        counts = pairs_by_class(z, people, labels, threshold, compare)
        groups[column] = {name: one.errors() for name, one in counts.items() if one.genuine.any()}
    return scored.replace(group_threshold=threshold, groups=groups)
