"""Ways to score whether two vectors are of one person. An attacker fits them on rows of other people.

A cosine alone would flatter a narrow Z: in one dimension it knows only the sign.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.attacks.views import Views
from dvpf.data.splits import place_in_group, subsample
from dvpf.statistics.shrinkage import shrunk, trust
from dvpf.statistics.whitening import Axes

Factors = tuple[Tensor, Tensor]  # the score of rows i and j is left[i] @ right[j]

_ROWS_PER_PERSON = 10
_LEAST_REPEATS = 10
_NARROW = 16  # beyond this, a few hundred people no longer cover the space
_LANDMARK_PEOPLE = 300


def _cosine(z: Tensor) -> Factors:
    unit = F.normalize(z.double(), eps=1e-30)
    return unit, unit


def _with_offsets(z: Tensor, offsets: Tensor) -> Factors:
    """Scores z_i·z_j + offsets_i + offsets_j."""
    ones = torch.ones_like(offsets)
    return torch.column_stack([z, offsets, ones]), torch.column_stack([z, ones, offsets])


def _euclidean(z: Tensor) -> Factors:
    z = z.double() - z.double().mean(0)
    return _with_offsets(z, -z.square().sum(1) / 2)


def _discriminant(known: Tensor, people: np.ndarray, query: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """LDA of whitened rows: coordinates in which one person's rows vary by 1 in every direction.

    Returns the query rows, the known people's means, and the variance between people. None if too few people repeat.
    """
    used = np.flatnonzero(place_in_group(people) < _ROWS_PER_PERSON)
    known, own = (
        known[torch.from_numpy(used)].double(),
        torch.from_numpy(np.unique(people[used], return_inverse=True)[1]),
    )
    counts, width = own.bincount(), known.shape[1]
    if (repeats := len(known) - len(counts)) < _LEAST_REPEATS:
        return None
    means = known.new_zeros(len(counts), width).index_add_(0, own, known) / counts[:, None]
    residuals = known - means[own]
    axes = Axes.of_covariance(residuals.T @ residuals / repeats)
    within = shrunk(axes.variances, trust(float(repeats), width, 1), axes.variances.mean()).clamp_min(1e-8)
    basis = Axes(within, axes.directions).whitener()
    return query.double() @ basis, means @ basis, (1 / within - 1).clamp_min(1e-6)


def _plda(z: Tensor, between: Tensor) -> Factors:
    """The log-likelihood ratio of one person against two, if people and their rows are Gaussian."""
    shared = between / (2 * between + 1)
    return _with_offsets(z * shared.sqrt(), -(z.square() * shared * between / (between + 1)).sum(1) / 2)


def _look_alikes(z: Tensor, means: Tensor) -> Factors:
    """The same ratio with the known people in place of a Gaussian, so that sharing a rare value counts for more."""
    landmarks = means[subsample(len(means), _LANDMARK_PEOPLE, 0)]
    posterior = (-torch.cdist(z, landmarks).square() / 2).softmax(1)
    return posterior, posterior


def linkers(views: Views, people: np.ndarray) -> dict[str, Callable[[], Factors]]:
    """Each linker's factors for the query rows, on demand. `people` numbers the person of each known row."""
    native, white = views.native[1], views.white[1]
    found: dict[str, Callable[[], Factors]] = {
        "cosine": lambda: _cosine(native),
        "euclidean": lambda: _euclidean(native),
        "whitened_cosine": lambda: _cosine(white),
    }
    known, query = views.full_rank  # identity may have been shrunk into a faint direction
    if (fitted := _discriminant(known, people, query)) is not None:
        z, means, between = fitted
        found["plda"] = lambda: _plda(z, between)
        if z.shape[1] <= _NARROW:
            found["look_alikes"] = lambda: _look_alikes(z, means)
    return found
