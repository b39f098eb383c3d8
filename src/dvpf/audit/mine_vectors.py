"""MINE between two vectors, such as X and Z: Algorithm 3 of the Deep Privacy Funnel, read on held-out rows."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dvpf.attacks.probes import private_seed
from dvpf.audit.information import BITS_PER_NAT, LOWER_BOUND, figure
from dvpf.audit.metadata import Figure
from dvpf.audit.mine import CorrectedLoss, bounded, donsker_varadhan, make_critic
from dvpf.data.splits import folds
from dvpf.errors import DvpfError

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


def _statistic(network: nn.Module, x: Tensor, z: Tensor) -> Tensor:
    return bounded(torch.cat([network(rows) for rows in torch.cat([x, z], 1).split(_ROWS_PER_PASS)]))[:, 0]


@torch.no_grad()
def _bound(network: nn.Module, x: Tensor, z: Tensor) -> float:
    """Nats. One logarithm over all rows: a mean of the batches' bounds would be biased upwards."""
    shuffles = math.ceil(_SHUFFLED_PAIRS / len(x))
    others = torch.cat([torch.randperm(len(z)) for _ in range(shuffles)])
    own = torch.arange(len(x)).repeat(shuffles)
    passes = zip(own.split(_ROWS_PER_PASS), others.split(_ROWS_PER_PASS), strict=True)
    product = torch.cat([_statistic(network, x[rows], z[partners]) for rows, partners in passes])
    return donsker_varadhan(_statistic(network, x, z).mean(), product.exp().mean())


def _fit(network: nn.Module, known: Pairs, validation: Pairs) -> None:
    optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _ITERATIONS)
    x, z = known
    loss = CorrectedLoss()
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
    network = make_critic(critic, (x.shape[1] + z.shape[1],), [_HIDDEN, _HIDDEN], outputs=1, dropout=0.0)
    _fit(network, (first[is_known], second[is_known]), (first[is_validation], second[is_validation]))
    return _bound(network, first[is_test], second[is_test]) * BITS_PER_NAT


def mine_between(x: Any, z: Any, identities: Any = None, seed: int = 0, critic: str = "mlp") -> Figure:
    """Bits between paired rows. The critic, "mlp" or "cnn", is fitted, chosen and read on different people."""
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
        return Figure(value=min(bits, ceiling), unit="bits", kind=LOWER_BOUND, note=note)
    return figure(max(bits, 0.0), LOWER_BOUND)
