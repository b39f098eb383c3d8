"""Attackers of plain vectors: linear, Gaussian, kernel, mixture, neighbour, tree and network classifiers.

Each weighs the classes equally.
"""

import math

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor, nn
from torch.nn import functional as F

from dvpf.attacks.base import AttackInput, attacker
from dvpf.attacks.blocks import joined
from dvpf.attacks.cells import Clustering
from dvpf.attacks.kernels import fill_kernel, kernel_blocks, kernel_regression
from dvpf.attacks.preconditions import MANY_CLASSES
from dvpf.attacks.probes import fit_probe, private_seed
from dvpf.attacks.views import View
from dvpf.data.splits import subsample
from dvpf.statistics.cells import Gaussians
from dvpf.statistics.matching import nearest, vote
from dvpf.statistics.moments import Axes, shrunk, shrunk_covariance, trust

KERNEL_ROWS = 10_000  # the SVC and kernel ridge grow faster than linearly, so they see at most this many
MOST_CLASSES = 200  # beyond this a class has too few rows for several cells, and `quadratic` is the same attack
_LOWEST_LOG_POSTERIOR = -30
_NEIGHBOUR_ROWS = 100_000
_EQUAL_VOTERS = 50
_TUNING_ROWS = 4000
_SHARPNESSES = (10, 20, 40, 160)


def _as_class_scores(decision: np.ndarray) -> Tensor:
    """Return [rows, classes] from scikit-learn's decision function, which gives one score for two classes."""
    return torch.from_numpy(np.stack([-decision, decision], 1) / 2 if decision.ndim == 1 else decision).float()


def _kernel_inputs(view: View, y: Tensor) -> tuple[Tensor, Tensor, Tensor, float]:
    """Return as many known rows as a kernel takes, the query rows, the former's classes, and a gamma for them."""
    rows = subsample(len(y), max(KERNEL_ROWS, int(y.max()) + 1), 0, y.cpu().numpy())
    known = view[0][rows]
    return known, view[1], y[rows], 1 / max(float(known.var(0, correction=0).sum()), 1e-12)


def _discriminant(view: View, y: Tensor) -> Tensor:
    """Score by the distance to each class's mean, in units of the spread inside a class."""
    known, query = (rows.double() for rows in view)
    means = known.new_zeros(int(y.max()) + 1, known.shape[1]).index_add_(0, y, known) / torch.bincount(y)[:, None]
    residuals = known - means[y]
    rank = known.shape[1]
    freedom = max(len(known) - len(means), 1)
    # The prior fades as rows come, or a direction that is tight inside each class would be blurred.
    prior = rank / freedom
    within = shrunk_covariance(residuals, freedom, prior) / trust(float(freedom), rank, prior)
    directions = torch.linalg.solve(within, means.T)
    return query.float() @ directions.float() - ((means.T * directions).sum(0) / 2).float()


def _linear(view: View, y: Tensor) -> Tensor:
    if y.max() >= MANY_CLASSES:  # logistic regression would take minutes
        return _discriminant(view, y)
    model = LogisticRegression(max_iter=300, class_weight="balanced").fit(view[0].cpu().numpy(), y.cpu().numpy())
    return _as_class_scores(model.decision_function(view[1].cpu().numpy()))


def _class_gaussians(view: View, y: Tensor, prior_rows: float) -> Tensor:
    known, query = view
    rank = known.shape[1]
    lengths = query.square().sum(1)
    scores = []
    for label in range(int(y.max()) + 1):
        rows = known[y == label]
        mean = rows.mean(0)
        share = trust(float(len(rows)), rank, prior_rows)
        floor = 1 - share
        # The covariance is `floor` everywhere, and more along the class's own directions: few, for a small class.
        # In float32 the decomposition can fail where a class spans few directions, as one colour's pixels do.
        axes = Axes.of_rows((rows - mean).double(), len(rows))
        directions = axes.directions.T.to(rows.dtype)
        variances = shrunk(axes.variances.to(rows.dtype), share)
        along = (query @ directions.T - directions @ mean).square() @ (1 / variances - 1 / floor)
        distances = (lengths - 2 * query @ mean + mean @ mean) / floor + along
        scores.append(-(distances + (variances / floor).log().sum() + rank * math.log(floor)) / 2)
    return torch.stack(scores, 1).log_softmax(1)


@attacker()
def linear(inputs: AttackInput) -> Tensor:
    return _linear(inputs.views.white, inputs.y)


@attacker()
def quadratic(inputs: AttackInput) -> Tensor:
    """Fit one Gaussian per class, to read what only the covariances tell."""
    return _class_gaussians(inputs.views.white, inputs.y, inputs.settings.quadratic_prior_rows)


@attacker()
def full_rank_linear(inputs: AttackInput) -> Tensor:
    return _linear(inputs.views.full_rank, inputs.y)


@attacker()
def full_rank_quadratic(inputs: AttackInput) -> Tensor:
    return _class_gaussians(inputs.views.full_rank, inputs.y, inputs.settings.quadratic_prior_rows)


@attacker(most_classes=MANY_CLASSES)
def svc(inputs: AttackInput) -> Tensor:
    known, query, y, gamma = _kernel_inputs(inputs.views.plain, inputs.y)
    # The kernel as one matrix product is ten times quicker than libsvm's own. In float32, libsvm would copy it.
    model = SVC(kernel="precomputed", class_weight="balanced")
    model.fit(fill_kernel(torch.empty(len(y), len(y), dtype=torch.float64), known, gamma).numpy(), y.cpu().numpy())
    blocks = kernel_blocks(query, known, gamma)
    return joined((_as_class_scores(model.decision_function(block.cpu().numpy())) for block in blocks), len(query))


@attacker()
def kernel_ridge(inputs: AttackInput) -> Tensor:
    known, query, y, gamma = _kernel_inputs(inputs.views.white, inputs.y)
    one_hot = known.new_zeros(len(y), inputs.classes).scatter_(1, y[:, None], 1)
    return kernel_regression(known, one_hot / one_hot.mean(0) - 1, query, gamma)


def _log_posterior(inputs: AttackInput, clustering: Clustering) -> Tensor:
    """Return [query rows, classes], from one Gaussian for each cell."""
    known, query = (rows[:, -2 * inputs.settings.cell_dimensions :] for rows in inputs.views.white)
    members = ((number, *clustering.members(number)) for number in clustering.large_cells())
    cells = ((number, known[rows], weights) for number, rows, weights in members)
    gaussians = Gaussians.fit(cells, inputs.settings.mixture_prior_rows)
    densities = gaussians.log_densities(query)
    label = gaussians.numbers.to(query.device) % clustering.classes
    by_class = torch.stack([densities[:, label == c].logsumexp(1) for c in range(inputs.classes)], 1)
    return (by_class - torch.bincount(inputs.y).log()).log_softmax(1).clamp_min(_LOWEST_LOG_POSTERIOR)


@attacker(most_classes=MOST_CLASSES)
def mixture(inputs: AttackInput) -> Tensor:
    """Model each class as a mixture of Gaussian cells.

    Matching the classes' overall moments leaves the cells' own means and covariances. An attacker who knows the funnel
    finds the cells on raw rows, where they are plain to see, and then learns what each looks like in Z.
    """
    clusterings = inputs.clusterings()
    return sum((_log_posterior(inputs, one) for one in clusterings), torch.zeros(())) / len(clusterings)


@attacker(most_classes=MOST_CLASSES, needs_funnel_cells=True)
def funnel_cells(inputs: AttackInput) -> Tensor:
    """Use the cells along which the funnel itself works, which anyone who holds it can read off."""
    assert inputs.funnel_cells is not None
    return _log_posterior(inputs, Clustering.by_label(inputs.funnel_cells, inputs.y))


def _vote(view: View, y: Tensor, voters: int, sharpness: float) -> Tensor:
    known, query = view
    rows = subsample(len(y), _NEIGHBOUR_ROWS, 0, y.cpu().numpy())
    return vote(*nearest(query, known[rows], voters), y[rows], sharpness)


@attacker()
def neighbours(inputs: AttackInput) -> Tensor:
    half_a_class = max(len(inputs.y) // (2 * inputs.classes), 1)
    return _vote(inputs.views.native, inputs.y, min(_EQUAL_VOTERS, half_a_class), 0)


@attacker()
def weighted_neighbours(inputs: AttackInput) -> Tensor:
    return _vote(inputs.views.white, inputs.y, inputs.settings.voters, inputs.settings.vote_sharpness)


@attacker()
def tuned_neighbours(inputs: AttackInput) -> Tensor:
    """Take the weighted vote, with its geometry and sharpness chosen by leaving one known person out."""
    rows = np.random.default_rng(0).permutation(subsample(len(inputs.y), _NEIGHBOUR_ROWS, 0, inputs.y.cpu().numpy()))
    y = inputs.y[rows]
    truth = y[:_TUNING_ROWS]
    voters = inputs.settings.voters
    tried = []
    for known, query in (inputs.views.plain, inputs.views.white):
        left_out = nearest(known[rows[:_TUNING_ROWS]], known[rows], voters, inputs.groups[rows])
        for sharpness in _SHARPNESSES:
            is_right = vote(*left_out, y, sharpness).argmax(1) == truth
            tried.append((float((is_right / torch.bincount(y)[truth]).sum()), sharpness, known, query))
    _, sharpness, known, query = max(tried, key=lambda trial: trial[0])
    return vote(*nearest(query, known[rows], voters), y, sharpness)


@attacker(most_classes=MANY_CLASSES)
def boosted_trees(inputs: AttackInput) -> Tensor:
    views = inputs.views
    y = inputs.y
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
    model.fit(known.cpu().numpy(), y.cpu().numpy())
    return _as_class_scores(model.decision_function(query.cpu().numpy()))


def _mlp(view: View, inputs: AttackInput) -> Tensor:
    known, query = view
    y = inputs.y
    weight = 1 / torch.bincount(y).float()
    with private_seed(0):
        net = nn.Sequential(nn.Linear(known.shape[1], 512), nn.GELU(), nn.Dropout(0.3), nn.Linear(512, len(weight)))
        fit_probe(
            net.to(known.device),
            inputs.groups,
            lambda rows: F.cross_entropy(net(known[rows]), y[rows], weight),
            lambda rows: float(((net(known[rows]).argmax(1) == y[rows]) * weight[y[rows]]).sum()),
        )
    return net(query).log_softmax(1)


@attacker()
def mlp(inputs: AttackInput) -> Tensor:
    return _mlp(inputs.views.plain, inputs)


@attacker()
def whitened_mlp(inputs: AttackInput) -> Tensor:
    return _mlp(inputs.views.white, inputs)
