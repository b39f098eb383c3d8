"""Membership inference: tell from a funnel's weights whether a given row trained it."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from dvpf.attacks.results import Result
from dvpf.attacks.views import as_features
from dvpf.inference.releasing import cell_densities, code_lengths
from dvpf.models.funnel import VectorFunnel
from dvpf.models.release import FunnelBase
from dvpf.statistics.matching import MatchScores

LEAST_ROWS = 20  # on each side
_NEAREST_CELLS = 3
_FOLDS = 5
_TINY = 1e-12


class Membership(Result):
    auc: float
    found_at_1_percent: float  # the share of training rows that are found while 1 % of other rows are taken for them
    held_out_rows: int


def _features(funnel: FunnelBase, x: np.ndarray) -> np.ndarray:
    """Return [rows, features]. A row lies closer to statistics that it helped to make, and so gets a shorter code."""
    lengths = [code_lengths(funnel, x), np.linalg.norm(as_features(x), axis=1)]
    features = []
    if isinstance(funnel, VectorFunnel):
        rows = torch.from_numpy(x).to(funnel.device)
        lengths.append(funnel.prepare(rows).norm(dim=1).cpu().numpy())
        if funnel.input_check is not None:
            lengths.append(funnel.input_check.distances(funnel.as_trained(rows)).cpu().numpy())
    if (densities := cell_densities(funnel, x)) is not None:
        # Beside the other cells' densities, that of its own cell no longer depends on how usual the row is.
        nearest = densities.topk(min(_NEAREST_CELLS, densities.shape[1])).values
        features = [*nearest.T.numpy(), densities.mean(1).numpy(), densities.median(1).values.numpy()]
    return np.stack([*np.log(np.clip(lengths, _TINY, None)), *features], 1, dtype=np.float64)


def infer_membership(funnel: FunnelBase, members: np.ndarray, others: np.ndarray) -> Membership:
    """Train a classifier to tell `members` from `others`, and score it by cross-validation."""
    features = _features(funnel, np.concatenate([members, others]))
    is_member = np.arange(len(features)) < len(members)
    attacker = make_pipeline(StandardScaler(), PolynomialFeatures(2), LogisticRegression(solver="newton-cholesky"))
    scores = cross_val_predict(attacker, features, is_member, cv=_FOLDS, method="decision_function")
    return Membership(
        auc=roc_auc_score(is_member, scores),
        found_at_1_percent=MatchScores(scores[is_member], scores[~is_member]).tmr_at(0.01),
        held_out_rows=len(others),
    )
