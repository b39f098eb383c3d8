"""Mutual information neural estimation (Belghazi et al., 2018) between vectors or images and a class.

The Donsker-Varadhan bound holds for any critic T(z, s), and a plain network makes a poor one from a few thousand wide
rows. It is overconfident on new rows, which the mean of exp T punishes, and it learns the rows by heart before it finds
what covariances and neighbours show. So the critic adds those to the network, and is normalised row by row.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dvpf.attacks.probes import fit_probe, held_out_of, private_seed
from dvpf.audit.information import BITS_PER_NAT, entropy
from dvpf.models.layers import conv_layers

_MOVING_AVERAGE_RATE = 0.05
_CRITIC_RANGE = 12.0
_WEIGHT_PENALTY = 0.1  # in nats over all held-out rows: a few rows that happen to be easy must not make the critic sure


def make_critic(kind: str, shape: tuple[int, ...], hidden: list[int], outputs: int, dropout: float) -> nn.Sequential:
    if kind == "mlp":
        features = nn.Sequential(nn.Flatten())
        width = int(torch.tensor(shape).prod())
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


def bounded(values: Tensor) -> Tensor:
    """One wild row must not decide the exponential's mean."""
    return _CRITIC_RANGE * torch.tanh(values / _CRITIC_RANGE)


def donsker_varadhan(joint: Tensor, product: Tensor) -> float:
    """The bound in nats, from E[T] under the joint distribution and E[exp T] under the product of the marginals."""
    return float(joint - product.log())


class CorrectedLoss:
    """It has the negated bound's gradient, with the batch's biased denominator replaced by its moving average."""

    def __init__(self) -> None:
        self._average = torch.ones(())

    def __call__(self, joint: Tensor, product: Tensor) -> Tensor:
        self._average = self._average.lerp(product.detach(), _MOVING_AVERAGE_RATE)
        return product / self._average - joint


def _terms(values: Tensor, y: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    values = bounded(values)
    return values.gather(1, y[:, None]).mean(), (values.exp() @ prior).mean()


def _bound(values: Tensor, y: Tensor) -> float:
    return donsker_varadhan(*_terms(values, y, F.one_hot(y, values.shape[1]).float().mean(0)))


def _normalised(values: Tensor, prior: Tensor) -> Tensor:
    """With a mean of exp T of 1 in every row, so that no row's level can inflate the mean over all of them."""
    return values - (values + prior.log()).logsumexp(1, keepdim=True)


def _part_weights(parts: Tensor, y: Tensor, prior: Tensor) -> Tensor:
    """The weights of the critic's parts, [rows, classes, parts], that give the highest bound on these rows."""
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
    """Bits, within [0, H(S)]. The critic, "mlp" or "cnn", is fitted on the known rows and read on the query rows.

    `groups` are the known rows' people, and `hints` is what `class_hints` gives for the same rows.
    """
    groups = np.arange(len(y)) if groups is None else groups
    classes = int(max(y.max(), truth.max())) + 1
    prior = torch.bincount(y, minlength=classes) / len(y)
    loss = CorrectedLoss()
    with private_seed(0):
        # T(z, s) for every s at once, so that the product of the marginals needs no sampling.
        network = make_critic(critic, tuple(known.shape[1:]), [256], outputs=classes, dropout=0.2).to(known.device)
        fit_probe(
            network,
            groups,
            lambda rows: loss(*_terms(network(known[rows]), y[rows], prior)),
            lambda rows: _bound(_normalised(network(known[rows]), prior), y[rows]),
            epochs=20,
            patience=3,
        )
    is_held = held_out_of(groups)
    parts = torch.cat([network(rows) for rows in torch.cat([known[is_held], query]).split(1024)])[:, :, None]
    parts = parts if hints is None else torch.cat([parts, hints], 2)
    held, asked = parts.split([int(is_held.sum()), len(query)])
    values = asked @ _part_weights(held, y[is_held], prior)
    nats = _bound(_normalised(values, prior), truth)
    return min(max(nats * BITS_PER_NAT, 0.0), entropy(truth.cpu().numpy()))
