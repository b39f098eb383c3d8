"""Mutual information neural estimation (Belghazi et al., 2018), between vectors and a class or two vectors.

The Donsker-Varadhan bound holds for any critic T(z, s), and a plain network makes a poor one from a few thousand wide
rows. It is overconfident on new rows, which the mean of exp T punishes, and it learns the rows by heart before it finds
what covariances and neighbours show. So the critic of a class adds those as hints, and is normalised row by row.
"""

import copy
import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dvpf.attacks.blocks import joined
from dvpf.attacks.preconditions import MANY_CLASSES
from dvpf.attacks.probes import fit_probe, held_out_of, private_seed
from dvpf.audit.information import BITS_PER_NAT, LOWER_BOUND, entropy, figure
from dvpf.audit.measurements import Figure
from dvpf.data.splits import folds
from dvpf.errors import DvpfError
from dvpf.models.layers import conv_layers
from dvpf.statistics.cells import Gaussians
from dvpf.statistics.matching import score_blocks

_MOVING_AVERAGE_RATE = 0.05
_CRITIC_RANGE = 12.0
_WEIGHT_PENALTY = 0.1  # in nats over all held-out rows: a few rows that happen to be easy must not make the critic sure
_VOTE_SHARPNESSES = (0.5, 1.0, 2.0)  # per deviation of the cosine between unrelated rows
_NO_VOTE = -1e3  # in place of a cosine
_LEAST_RATIO = 0.01  # so that a class with no near voter is unlikely, and not impossible
_PRIOR_ROWS_PER_DIMENSION = 4.0
_GAUSSIAN_DIMENSIONS = 512  # the widest; a covariance costs the square of this
_LOWEST_LOG_POSTERIOR = -30

# Between two vectors
_ITERATIONS = 600
_CHECK_EVERY = 60
_BATCH_SIZE = 256
_LEARNING_RATE = 3e-3
_HIDDEN = 64
_SHUFFLED_PAIRS = 20_000  # the mean of exp T is the noisy term, so it gets more pairs than there are rows
_ROWS_PER_PASS = 2048
_ROUNDS = 3  # every row is held out once, because a single split leaves too much sampling noise
_FOLDS = 12  # in a round, a third of them give the estimate and one chooses the checkpoint
_LEAST_PEOPLE = 100
_NEAR_CEILING_BITS = 2.0

Pairs = tuple[Tensor, Tensor]


def _make_critic(kind: str, shape: tuple[int, ...], hidden: list[int], outputs: int, dropout: float) -> nn.Sequential:
    if kind == "mlp":
        features = nn.Sequential(nn.Flatten())
        width = math.prod(shape)
    elif len(shape) == 3:
        features, width = conv_layers(shape, (16, 32))
    else:
        convolution = nn.Conv1d(1, 8, 5, stride=2, padding=2)
        features = nn.Sequential(nn.Unflatten(1, (1, shape[0])), convolution, nn.GELU(), nn.Flatten())
        width = 8 * ((shape[0] + 1) // 2)
    critic = nn.Sequential(features)
    for before, after in pairwise([width, *hidden]):
        critic.extend([nn.Linear(before, after), nn.GELU(), nn.Dropout(dropout)])
    critic.append(nn.Linear(hidden[-1], outputs))
    for layer in critic.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)
    return critic


def _bounded(values: Tensor) -> Tensor:
    """Squash the critic's values, so that one wild row cannot decide the exponential's mean."""
    return _CRITIC_RANGE * torch.tanh(values / _CRITIC_RANGE)


def _donsker_varadhan(joint: Tensor, product: Tensor) -> float:
    """Return the bound in nats, from E[T] under the joint distribution and E[exp T] under the marginals' product."""
    return float(joint - product.log())


class _CorrectedLoss:
    """A loss with the negated bound's gradient, whose biased denominator is replaced by its moving average."""

    def __init__(self) -> None:
        self._average = torch.ones(())

    def __call__(self, joint: Tensor, product: Tensor) -> Tensor:
        self._average = self._average.lerp(product.detach(), _MOVING_AVERAGE_RATE)
        return product / self._average - joint


def _terms(values: Tensor, y: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    values = _bounded(values)
    return values.gather(1, y[:, None]).mean(), (values.exp() @ prior).mean()


def _class_bound(values: Tensor, y: Tensor) -> float:
    return _donsker_varadhan(*_terms(values, y, F.one_hot(y, values.shape[1]).float().mean(0)))


def _normalised(values: Tensor, prior: Tensor) -> Tensor:
    """Give every row a mean exp T of 1, so that no row's level can inflate the mean over all of them."""
    return values - (values + prior.log()).logsumexp(1, keepdim=True)


def _part_weights(parts: Tensor, y: Tensor, prior: Tensor) -> Tensor:
    """Fit the weights of the critic's parts, [rows, classes, parts], that give the highest bound on these rows."""
    spread = (parts - parts.mean(1, keepdim=True)).square().mean((0, 1)).sqrt().clamp_min(1e-3)
    weights = torch.zeros_like(spread, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        joint = _normalised(parts @ (weights / spread), prior).gather(1, y[:, None]).mean()
        value = _WEIGHT_PENALTY * weights.square().sum() / len(y) - joint
        value.backward()
        return value.detach()

    optimizer.step(loss)
    return weights.detach() / spread


def mine(
    known: Tensor,
    y: Tensor,
    query: Tensor,
    truth: Tensor,
    critic: str = "mlp",
    groups: np.ndarray | None = None,
    hints: Tensor | None = None,
) -> float:
    """Return bits, within [0, H(S)]. The critic, "mlp" or "cnn", learns on the known rows and is read on the query.

    `groups` are the known rows' people, and `hints` is what `class_hints` gives for the same rows.
    """
    groups = np.arange(len(y)) if groups is None else groups
    classes = int(max(y.max(), truth.max())) + 1
    prior = torch.bincount(y, minlength=classes) / len(y)
    loss = _CorrectedLoss()
    with private_seed(0):
        # T(z, s) for every s at once, so that the product of the marginals needs no sampling.
        network = _make_critic(critic, tuple(known.shape[1:]), [256], outputs=classes, dropout=0.2).to(known.device)
        fit_probe(
            network,
            groups,
            lambda rows: loss(*_terms(network(known[rows]), y[rows], prior)),
            lambda rows: _class_bound(_normalised(network(known[rows]), prior), y[rows]),
            epochs=20,
            patience=3,
        )
    is_held = held_out_of(groups)
    asking = torch.cat([known[is_held], query])
    parts = joined(map(network, asking.split(1024)), len(asking))[:, :, None]
    parts = parts if hints is None else torch.cat([parts, hints], 2)
    held, asked = parts.split([int(is_held.sum()), len(query)])
    values = asked @ _part_weights(held, y[is_held], prior)
    nats = _class_bound(_normalised(values, prior), truth)
    return min(max(nats * BITS_PER_NAT, 0.0), entropy(truth.cpu().numpy()))


def _votes(known: Tensor, y: Tensor, asking: Tensor, classes: int, groups: np.ndarray, own: np.ndarray) -> Tensor:
    """Compare each class's share of the neighbours' weight with its share of rows. A row's `own` group has no vote."""
    shares = (torch.bincount(y, minlength=classes) / len(y)).clamp_min(1e-12)
    votes = asking.new_empty(len(asking), classes, len(_VOTE_SHARPNESSES))
    for start, cosines in score_blocks(asking, known):
        is_own = torch.from_numpy(own[start : start + len(cosines), None] == groups).to(cosines.device)
        deviations = cosines.masked_fill_(is_own, _NO_VOTE).mul_(known.shape[1] ** 0.5)
        weights = ((sharpness * deviations).softmax(1) for sharpness in _VOTE_SHARPNESSES)
        ratios = [one.new_zeros(len(one), classes).index_add_(1, y, one) / shares for one in weights]
        votes[start : start + len(cosines)] = (torch.stack(ratios, 2) + _LEAST_RATIO).log()
    return votes


def _gaussians(known: Tensor, y: Tensor, asking: Tensor, classes: int) -> Tensor:
    known = known[:, -_GAUSSIAN_DIMENSIONS:]
    present, counts = y.unique(return_counts=True)
    by_class = ((label, known[y == label], known.new_ones(int((y == label).sum()))) for label in present.tolist())
    fitted = Gaussians.fit(by_class, _PRIOR_ROWS_PER_DIMENSION)
    ratios = asking.new_full((len(asking), classes), -torch.inf)
    ratios[:, present] = fitted.log_densities(asking[:, -_GAUSSIAN_DIMENSIONS:]) - counts.log()
    return ratios.log_softmax(1).clamp_min(_LOWEST_LOG_POSTERIOR)[:, :, None]


def class_hints(known: Tensor, y: Tensor, query: Tensor, classes: int, groups: np.ndarray) -> Tensor:
    """Return a few log-likelihood ratios of each class, [rows, classes, hints], from whitened rows.

    The rows are the known ones that a probe holds out, each judged by other people, and then the query rows.
    """
    is_held = held_out_of(groups)
    asking = torch.cat([known[is_held], query])
    own = np.concatenate([groups[is_held], np.full(len(query), -1)])
    votes = _votes(known, y, asking, classes, groups, own)
    if classes > MANY_CLASSES:  # a class has too few rows for a covariance
        return votes
    return torch.cat([votes, _gaussians(known[~is_held], y[~is_held], asking, classes)], 2)


def _statistic(network: nn.Module, x: Tensor, z: Tensor) -> Tensor:
    return _bounded(torch.cat([network(rows) for rows in torch.cat([x, z], 1).split(_ROWS_PER_PASS)]))[:, 0]


@torch.no_grad()
def _bound(network: nn.Module, x: Tensor, z: Tensor) -> float:
    """Return the bound in nats, with one logarithm over all rows: a mean over batches would be biased upwards."""
    shuffles = math.ceil(_SHUFFLED_PAIRS / len(x))
    others = torch.cat([torch.randperm(len(z)) for _ in range(shuffles)])
    own = torch.arange(len(x)).repeat(shuffles)
    passes = zip(own.split(_ROWS_PER_PASS), others.split(_ROWS_PER_PASS), strict=True)
    product = torch.cat([_statistic(network, x[rows], z[partners]) for rows, partners in passes])
    return _donsker_varadhan(_statistic(network, x, z).mean(), product.exp().mean())


def _fit(network: nn.Module, known: Pairs, validation: Pairs) -> None:
    optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _ITERATIONS)
    x, z = known
    loss = _CorrectedLoss()
    best = -math.inf
    weights = copy.deepcopy(network.state_dict())
    for iteration in range(1, _ITERATIONS + 1):
        rows, others = torch.randint(len(x), (2, _BATCH_SIZE))
        joint = _statistic(network, x[rows], z[rows]).mean()
        product = _statistic(network, x[rows], z[others]).exp().mean()
        optimizer.zero_grad()
        loss(joint, product).backward()
        optimizer.step()
        scheduler.step()
        if iteration % _CHECK_EVERY == 0 and (score := _bound(network, *validation)) > best:
            best = score
            weights = copy.deepcopy(network.state_dict())
    network.load_state_dict(weights)


def _as_rows(values: Any) -> np.ndarray:
    try:
        rows = np.asarray(values, np.float64)
    except ValueError as error:
        raise DvpfError("The vectors differ in width or are not numbers. Give two arrays of [rows, width].") from error
    if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
        raise DvpfError("Give two arrays of [rows, width] that hold only finite numbers.")
    return rows


def _standardised(rows: np.ndarray, is_known: np.ndarray) -> Tensor:
    spread = rows[is_known].std(0)
    return torch.from_numpy((rows - rows[is_known].mean(0)) / np.where(spread > 0, spread, 1)).float()


def _held_out_bits(x: np.ndarray, z: np.ndarray, is_test: np.ndarray, is_validation: np.ndarray, critic: str) -> float:
    is_known = ~is_validation & ~is_test
    first = _standardised(x, is_known)
    second = _standardised(z, is_known)
    network = _make_critic(critic, (x.shape[1] + z.shape[1],), [_HIDDEN, _HIDDEN], outputs=1, dropout=0.0)
    _fit(network, (first[is_known], second[is_known]), (first[is_validation], second[is_validation]))
    return _bound(network, first[is_test], second[is_test]) * BITS_PER_NAT


def mine_between(x: Any, z: Any, identities: Any = None, seed: int = 0, critic: str = "mlp") -> Figure:
    """Estimate the bits between paired rows, as in Algorithm 3 of the Deep Privacy Funnel.

    The critic, "mlp" or "cnn", is fitted, chosen and read on different people.
    """
    x = _as_rows(x)
    z = _as_rows(z)
    groups = np.arange(len(x)) if identities is None else np.unique(identities, return_inverse=True)[1]
    if critic not in ("mlp", "cnn"):
        raise DvpfError(f"There is no critic {critic!r}. Choose mlp or cnn.")
    if not len(x) == len(z) == len(groups):
        raise DvpfError("The vectors and identities differ in their number of rows. Give one of each per row.")
    fold_of = folds(groups, _FOLDS, seed)
    if groups.max() + 1 < _LEAST_PEOPLE or len(np.unique(fold_of)) < _FOLDS:
        raise DvpfError(
            f"MINE needs rows of {_LEAST_PEOPLE} people or more, none with a large share of them. Add rows."
        )
    with private_seed(seed):
        rounds = [_held_out_bits(x, z, fold_of % _ROUNDS == n, fold_of == n + 1, critic) for n in range(_ROUNDS)]
    bits = sum(rounds) / _ROUNDS
    ceiling = math.log2(len(x) / _ROUNDS)  # no bound that is read on n rows can show more than log n
    if bits > ceiling - _NEAR_CEILING_BITS:
        note = f"{len(x):,} rows can show at most {ceiling:.1f} bits, so the truth may be far higher"
        return figure(min(bits, ceiling), LOWER_BOUND).replace(note=note)
    return figure(max(bits, 0.0), LOWER_BOUND)
