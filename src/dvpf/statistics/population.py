"""A small description of the rows that a funnel was fitted on, and what share of other rows differ from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import nnls
from torch import Tensor

LEAST_ROWS = 200
_COORDINATES = 128  # the widest; a population shows in those first
_LEAST_VARIANCE = 1e-3  # descriptions are rounded, so a narrower coordinate is not known
_SUM_TO_ONE = 1e3  # the weight of that condition in a least-squares fit
_NOISE_MARGIN = 2.0
_LEAST_SHARE = 0.08
_LEAST_GAP = 0.15  # between the means, in deviations. Two draws of one data set come closer than this
_LEAST_SEPARATION = 1.0  # of the rows that differ, in deviations. Half a population lies no further from the whole
_UNLIKE_SPREAD = 0.03  # the deviations' squared differences, as a share of the variance


def describe(prepared: Tensor) -> dict[str, list[float]]:
    """Return the means and deviations of the scaled input. They are averages, and hold no row."""
    rows = prepared[:, :_COORDINATES].double()
    return {"mean": rows.mean(0).round(decimals=2).tolist(), "deviation": rows.std(0).round(decimals=2).tolist()}


class Crowd:
    """The moments of rows that come in chunks. A person's weights add up to 1, however many rows they have."""

    def __init__(self) -> None:
        self.people = 0.0
        self._sum: np.ndarray | float = 0.0
        self._products: np.ndarray | float = 0.0

    def add(self, prepared: np.ndarray, weights: np.ndarray) -> None:
        rows = prepared[:, :_COORDINATES].astype(np.float64)
        self.people += float(weights.sum())
        self._sum = self._sum + weights @ rows
        self._products = self._products + (rows.T * weights) @ rows

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self._sum / self.people)

    @property
    def covariance(self) -> np.ndarray:
        return np.asarray(self._products / self.people - np.outer(self.mean, self.mean))


@dataclass(frozen=True)
class Shift:
    share: float | None  # of the people; None if only the spread differs, which does not tell whose does


@dataclass(frozen=True)
class _Reference:
    mean: np.ndarray
    variances: np.ndarray
    mean_noise: float  # the variance of that mean, as a share of the rows'


def _nearest_blend(sources: Sequence[Mapping[str, Any]], mean: np.ndarray, rows_per_person: float) -> _Reference:
    """Blend the training sources to come closest to this mean, since any blend of them was trained on."""
    means, deviations, rows = (np.array([source[key] for source in sources]) for key in ("mean", "deviation", "rows"))
    shares = nnls(np.vstack([means.T, np.full(len(rows), _SUM_TO_ONE)]), np.append(mean, _SUM_TO_ONE))[0]
    center = shares @ means
    variances = shares @ (deviations**2 + (means - center) ** 2) + _LEAST_VARIANCE
    return _Reference(center, variances, float(shares @ (rows_per_person / rows)))


def _moved_share(reference: _Reference, crowd: Crowd, overfit: float) -> float | None:
    """Estimate the share p of rows that moved by s deviations: the mean moves by p·s, the variance by p(1-p)·s²."""
    variances = (reference.variances + overfit * reference.variances.mean()) / (1 + overfit)
    variances = variances * max(float(np.median(crowd.covariance.diagonal() / variances)), _LEAST_VARIANCE)
    gap = (crowd.mean - reference.mean) / np.sqrt(variances)
    # Chance moves each coordinate a little, and all of them together by more than a small real shift does.
    noise = len(gap) * (1 / crowd.people + reference.mean_noise)
    chance = noise * (1 + _NOISE_MARGIN * 3 * (2 / len(gap)) ** 0.5)
    if gap @ gap < chance + _LEAST_GAP**2:
        return None
    direction = gap / np.sqrt(variances) / np.linalg.norm(gap)
    growth = max(float(direction @ crowd.covariance @ direction) - 1, 0.0)
    moved = float(gap @ gap) - noise
    share = moved / (moved + growth)
    return share if share >= _LEAST_SHARE and moved**0.5 / share >= _LEAST_SEPARATION else None


def _spreads_otherwise(reference: _Reference, crowd: Crowd, overfit: float) -> bool:
    gaps = np.sqrt(crowd.covariance.diagonal().clip(0)) - np.sqrt(reference.variances)
    return bool(gaps @ gaps / reference.variances.sum() > _UNLIKE_SPREAD + overfit + _NOISE_MARGIN / crowd.people)


def find_shift(sources: Sequence[Mapping[str, Any]], crowd: Crowd, width: int, rows_per_person: float) -> Shift | None:
    """Return how the crowd differs from the sources, or None if sampling explains it.

    `width` is that of the raw vectors, and `rows_per_person` that of the training rows.
    """
    if round(crowd.people) < LEAST_ROWS or not sources:
        return None
    reference = _nearest_blend(sources, crowd.mean, rows_per_person)
    # The coordinates are the training rows' own principal axes. Along the first of them those rows spread more than
    # fresh ones do, and along the last less, by about the root of this.
    overfit = width * rows_per_person / max(source["rows"] for source in sources)
    if (share := _moved_share(reference, crowd, overfit)) is not None:
        return Shift(share)
    return Shift(None) if _spreads_otherwise(reference, crowd, overfit) else None
