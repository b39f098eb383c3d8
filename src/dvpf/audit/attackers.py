"""Fresh attackers. Each learns from labelled rows, with classes weighed equally, and scores the query rows."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor, nn
from torch.nn import functional as F

from dvpf.audit.geometry import Views, nearest
from dvpf.audit.probes import fit_probe, private_seed
from dvpf.data.splits import subsample

KERNEL_ROWS = 10_000  # the SVC and kernel ridge grow faster than linearly, so they see at most this many
NEIGHBOUR_ROWS = 100_000
MANY_CLASSES = 50
_NEIGHBOURS = 200


def _rbf(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    kernel = torch.addmm(-gamma * b.square().sum(1), a, b.T, alpha=2 * gamma)
    return kernel.sub_(gamma * a.square().sum(1, keepdim=True)).clamp_(-60, 0).exp_()


def _both_sides(scores: np.ndarray) -> Tensor:
    """scikit-learn gives one score for two classes."""
    return torch.from_numpy(np.stack([-scores, scores], 1) / 2 if scores.ndim == 1 else scores).float()


def _kernel_problem(view: tuple[Tensor, Tensor], y: Tensor) -> tuple[Tensor, Tensor, Tensor, float]:
    rows = subsample(len(y), max(KERNEL_ROWS, int(y.max()) + 1), 0, y.numpy())
    known = view[0][rows]
    return known, view[1], y[rows], 1 / max(float(known.var(0, correction=0).sum()), 1e-12)


def linear(views: Views, y: Tensor, full_rank: bool = False) -> Tensor:
    known, query = views.full_rank if full_rank else views.white
    model = LogisticRegression(max_iter=300, class_weight="balanced").fit(known.numpy(), y.numpy())
    return _both_sides(model.decision_function(query.numpy()))


def quadratic(views: Views, y: Tensor, full_rank: bool = False) -> Tensor:
    """One Gaussian per class, shrunk towards the pooled one. It reads what only the covariances tell."""
    known, query = views.full_rank if full_rank else views.white
    rank, scores = known.shape[1], []
    for label in range(int(y.max()) + 1):
        rows = known[y == label].double()
        centered, shrinkage = rows - rows.mean(0), 4 * rank / (4 * rank + len(rows))
        covariance = (1 - shrinkage) * centered.T @ centered / len(rows) + shrinkage * torch.eye(rank)
        root = torch.linalg.cholesky(covariance)
        whitened = torch.linalg.solve_triangular(root, (query - rows.mean(0)).T, upper=False)
        scores.append(-whitened.square().sum(0) / 2 - root.diagonal().log().sum())
    return torch.stack(scores, 1).log_softmax(1).float()


def svc(views: Views, y: Tensor) -> Tensor:
    known, query, y, gamma = _kernel_problem(views.plain, y)
    # The kernel as one matrix product is ten times quicker than libsvm's own.
    model = SVC(kernel="precomputed", class_weight="balanced").fit(_rbf(known, known, gamma).numpy(), y.numpy())
    return torch.cat([_both_sides(model.decision_function(_rbf(q, known, gamma).numpy())) for q in query.split(2048)])


def kernel_ridge(views: Views, y: Tensor) -> Tensor:
    known, query, y, gamma = _kernel_problem(views.white, y)
    kernel, one_hot = _rbf(known, known, gamma), F.one_hot(y).float()
    kernel.diagonal().add_(1)
    weights = torch.cholesky_solve(one_hot / one_hot.mean(0) - 1, torch.linalg.cholesky(kernel))
    return torch.cat([_rbf(part, known, gamma) @ weights for part in query.split(2048)])


def vote(cosines: Tensor, positions: Tensor, y: Tensor, sharpness: float) -> Tensor:
    shares = torch.bincount(y) / len(y)
    votes = torch.zeros(len(cosines), len(shares)).scatter_add_(1, y[positions], (sharpness * cosines).softmax(1))
    return votes / shares.clamp_min(1e-12) - 1


def _neighbourhood(view: tuple[Tensor, Tensor], y: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    rows = subsample(len(y), NEIGHBOUR_ROWS, 0, y.numpy())
    return *nearest(view[1], view[0][rows], count), y[rows]


def neighbours(views: Views, y: Tensor) -> Tensor:
    return vote(*_neighbourhood(views.native, y, min(50, max(len(y) // (2 * (int(y.max()) + 1)), 1))), 0)


def weighted_neighbours(views: Views, y: Tensor) -> Tensor:
    return vote(*_neighbourhood(views.white, y, _NEIGHBOURS), 20)


def tuned_neighbours(views: Views, y: Tensor) -> Tensor:
    """The weighted vote with its geometry and sharpness chosen by leaving one known row out."""
    rows = subsample(len(y), NEIGHBOUR_ROWS, 0, y.numpy())
    rows = np.random.default_rng(0).permutation(rows)
    y, tried = y[rows], []
    for known, query in (views.plain, views.white):
        left_out = nearest(known[rows[:4000]], known[rows], _NEIGHBOURS, np.arange(len(rows)))
        for sharpness in (10, 20, 40, 160):
            right = vote(*left_out, y, sharpness).argmax(1) == y[:4000]
            tried.append((float((right / torch.bincount(y)[y[:4000]]).sum()), sharpness, known, query))
    _, sharpness, known, query = max(tried, key=lambda trial: trial[0])
    return vote(*nearest(query, known[rows], _NEIGHBOURS), y, sharpness)


def boosted_trees(views: Views, y: Tensor) -> Tensor:
    # Trees split along axes, so they get the given ones unless most of those are redundant.
    known, query = views.native if views.white[0].shape[1] > views.known.shape[1] / 2 else views.white
    model = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=60,
        max_leaf_nodes=15,
        max_bins=32,
        class_weight="balanced",
        early_stopping=bool(torch.bincount(y).min() >= 50),
        random_state=0,
    )
    return _both_sides(model.fit(known.numpy(), y.numpy()).decision_function(query.numpy()))


def mlp(views: Views, y: Tensor, whiten: bool = False) -> Tensor:
    known, query = views.white if whiten else views.plain
    weight = 1 / torch.bincount(y).float()
    with private_seed(0):
        net = nn.Sequential(nn.Linear(known.shape[1], 512), nn.GELU(), nn.Dropout(0.3), nn.Linear(512, len(weight)))
        fit_probe(
            net,
            len(y),
            lambda rows: F.cross_entropy(net(known[rows]), y[rows], weight),
            lambda rows: float(((net(known[rows]).argmax(1) == y[rows]) * weight[y[rows]]).sum()),
        )
    return net(query).log_softmax(1)


ATTACKERS: dict[str, Callable[[Views, Tensor], Tensor]] = {
    "linear": linear,
    "quadratic": quadratic,
    "full_rank_linear": lambda views, y: linear(views, y, full_rank=True),
    "full_rank_quadratic": lambda views, y: quadratic(views, y, full_rank=True),
    "svc": svc,
    "kernel_ridge": kernel_ridge,
    "neighbours": neighbours,
    "weighted_neighbours": weighted_neighbours,
    "tuned_neighbours": tuned_neighbours,
    "boosted_trees": boosted_trees,
    "mlp": mlp,
    "whitened_mlp": lambda views, y: mlp(views, y, whiten=True),
}
QUICK = ("linear", "quadratic", "weighted_neighbours")
_FOR_MANY_CLASSES = ("kernel_ridge", "neighbours", "weighted_neighbours", "tuned_neighbours", "mlp")
_ENSEMBLE = ("kernel_ridge", "weighted_neighbours", "mlp")


def attack(
    views: Views, labels: np.ndarray, classes: int, names: Sequence[str] = (*ATTACKERS,)
) -> dict[str, np.ndarray]:
    """Each attacker's scores, [query rows, classes]. A class that no known row has is never guessed."""
    present, y = torch.from_numpy(labels).unique(return_inverse=True)
    names = [name for name in names if len(present) <= MANY_CLASSES or name in _FOR_MANY_CLASSES]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # an attacker that has not converged still counts
        blind = torch.zeros(len(views.query), 1)
        scores = {name: ATTACKERS[name](views, y) if len(present) > 1 else blind for name in names}
    if all(name in scores for name in _ENSEMBLE):
        centered = [scores[name] - scores[name].mean(1, keepdim=True) for name in _ENSEMBLE]
        scores["ensemble"] = torch.stack(
            [part / part.square().mean().sqrt().clamp_min(1e-12) for part in centered]
        ).sum(0)
    widened = {}
    for name, part in scores.items():
        widened[name] = np.full((len(part), classes), float(part.min()) - 1, np.float32)
        widened[name][:, present.numpy()] = part.numpy()
    return widened
