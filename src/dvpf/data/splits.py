"""Split rows so that no person is on both sides."""

import numpy as np
import pandas as pd

from dvpf.data.labels import MISSING


def groups_of(identities: np.ndarray | None, rows: int) -> np.ndarray:
    """Return consecutive group numbers. A row without an identity is a group of its own."""
    if identities is None:
        return np.arange(rows)
    alone = identities.max() + 1 + np.arange(rows)
    return np.unique(np.where(identities == MISSING, alone, identities), return_inverse=True)[1]


def place_in_group(groups: np.ndarray) -> np.ndarray:
    """Return 0 for each group's first row, 1 for its second, and so on."""
    return pd.Series(groups).groupby(groups).cumcount().to_numpy(copy=True)


def _position_in_stratum(groups: np.ndarray, strata: np.ndarray | None, seed: int) -> np.ndarray:
    """Shuffle the groups of each stratum; give each row its group's place among them, from 0 to 1."""
    _, first, groups, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    stratum = np.zeros(len(sizes), int) if strata is None else np.unique(strata[first], return_inverse=True)[1]
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), stratum))
    totals = np.bincount(stratum, sizes)
    middle = np.cumsum(sizes[order]) - sizes[order] / 2 - (np.cumsum(totals) - totals)[stratum[order]]
    position = np.empty(len(sizes))
    position[order] = middle / totals[stratum[order]]
    return position[groups]


def hold_out(groups: np.ndarray, share: float, seed: int, strata: np.ndarray | None = None) -> np.ndarray:
    """Return a mask over about `share` of the rows of each stratum, taking whole groups."""
    return _position_in_stratum(groups, strata, seed) < share


def folds(groups: np.ndarray, count: int, seed: int, strata: np.ndarray | None = None) -> np.ndarray:
    return (_position_in_stratum(groups, strata, seed) * count).astype(int)


def subsample(rows: int, most: int, seed: int, strata: np.ndarray | None = None) -> np.ndarray:
    """Return at most `most` sorted row numbers. With strata, the rarest are kept whole and the rest cut evenly."""
    if rows <= most:
        return np.arange(rows)
    order = np.random.default_rng(seed).permutation(rows)
    if strata is not None:
        order = order[np.argsort(place_in_group(strata[order]), kind="stable")]
    return np.sort(order[:most])
