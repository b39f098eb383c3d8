"""Score the standard verification protocols."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dvpf.audit.matching.pairs import summarise_pairs
from dvpf.audit.matching.results import Verification
from dvpf.data.importers.protocols import Protocol, Templates
from dvpf.statistics.comparison import comparison_for, unit
from dvpf.statistics.matching import MatchScores, pair_scores
from dvpf_gallery.scores import aligned

_ALIGNMENT_ROUNDS = 2


def pool_templates(z: np.ndarray, templates: Templates, blocks: int = 0) -> np.ndarray:
    """Weight each image by its detector score, average per medium, sum per template, normalise.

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


def fold_accuracies(scores: np.ndarray, same: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Each fold at the threshold that is best on the others."""
    accuracies = []
    for held in (fold == number for number in np.unique(fold)):
        threshold = MatchScores(scores[~held & same], scores[~held & ~same]).best_threshold(balanced=False)
        accuracies.append(((scores[held] > threshold) == same[held]).mean())
    return np.array(accuracies)


def _owners(protocol: Protocol, count: int) -> np.ndarray:
    """A number for each genuine pair's person. Pairs that share a file or a template are of the same one."""
    first = protocol.first[protocol.same]
    links = sparse.csr_array((np.ones(len(first)), (first, protocol.second[protocol.same])), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1][first])


def verify_protocol(z: np.ndarray, protocol: Protocol, blocks: int = 0) -> Verification:
    """`z` has one row for each of the protocol's files."""
    vectors = z if protocol.templates is None else pool_templates(z, protocol.templates, blocks)
    scores = pair_scores(vectors, protocol.first, protocol.second, comparison_for(blocks))
    owners = _owners(protocol, len(vectors))
    summary = summarise_pairs(MatchScores(scores[protocol.same], scores[~protocol.same], owners)).measured()
    if protocol.fold is not None and protocol.fold.max() > 0:
        accuracies = fold_accuracies(scores, protocol.same, protocol.fold)
        summary |= {"accuracy": accuracies.mean(), "accuracy_std": accuracies.std(), "folds": len(accuracies)}
    return Verification(protocol=protocol.name, **summary)
