"""Other ways to hide an attribute. Each is fitted on (x, s) and returns a function from X to Z."""

from collections.abc import Callable

import numpy as np
import torch
from concept_erasure import LeaceEraser
from scipy.linalg import null_space
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import RidgeClassifier

Release = Callable[[np.ndarray], np.ndarray]
_IVE_ROWS = 6000
_IVE_ROUNDS = 8


def noise(x: np.ndarray, decibels: float, seed: int) -> Release:
    rng, deviation = np.random.default_rng(seed), float(np.sqrt(x.var(0).mean())) * 10 ** (-decibels / 20)
    return lambda rows: rows + deviation * rng.standard_normal(rows.shape, np.float32)


def leace(x: np.ndarray, s: np.ndarray) -> Release:
    eraser = LeaceEraser.fit(torch.from_numpy(x), torch.nn.functional.one_hot(torch.from_numpy(s)).float())
    return lambda rows: eraser(torch.from_numpy(rows)).numpy()


def inlp(x: np.ndarray, s: np.ndarray, rounds: int, seed: int) -> Release:
    """Iterative nullspace projection (Ravfogel et al., 2020), each round on a fresh half of the rows."""
    rng, basis = np.random.default_rng(seed), np.eye(x.shape[1], dtype=np.float32)
    for _ in range(rounds):
        rows = rng.permutation(len(x))[: len(x) // 2]
        weights = (
            RidgeClassifier(alpha=float(x.var(0).sum()), class_weight="balanced").fit(x[rows] @ basis, s[rows]).coef_
        )
        basis = basis @ null_space(np.atleast_2d(weights))
    return lambda rows: rows @ basis


def ive(x: np.ndarray, s: np.ndarray, kept: int, seed: int) -> Release:
    """Incremental variable elimination (Terhörst et al., 2019): drop the coordinates that trees use most."""
    columns, rows = np.arange(x.shape[1]), np.random.default_rng(seed).permutation(len(x))[:_IVE_ROWS]
    for size in np.geomspace(x.shape[1], kept, _IVE_ROUNDS + 1)[1:].round().astype(int):
        trees = ExtraTreesClassifier(30, min_samples_leaf=10, random_state=seed).fit(x[np.ix_(rows, columns)], s[rows])
        columns = columns[np.argsort(trees.feature_importances_)[:size]]
    return lambda rows: np.ascontiguousarray(rows[:, columns])
