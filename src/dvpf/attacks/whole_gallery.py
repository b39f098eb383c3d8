"""Attacks that read all of a gallery's releases together. They find what a fit has evened out among those very rows.

A fit to a gallery makes some sums over its rows come out as the weights say. Each such sum is an equation in what the
attacker lacks: the blocks' signs, or the rows' classes.
"""

import itertools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

MOST_BLOCKS = 10  # every choice of signs is weighed
_ROUNDS = 25
_LEAST_NOISE = 0.01  # of the variance that the sums have by chance
_RIDGE = 0.5
_TINY = 1e-12


def _with_one(rows: Tensor) -> Tensor:
    """Append a constant, as a block whose sign is known, so that second moments hold the mean too."""
    return F.pad(rows, (0, 1), value=1.0)


def _second_moment(rows: Tensor) -> Tensor:
    return rows.T @ rows / len(rows)


def with_likeliest_signs(releases: Tensor, blocks: int, look_alikes: list[Tensor], rehearsal: Tensor) -> Tensor:
    """Return blinded releases with the signs under which their products between blocks add up as expected.

    This is approximate message passing: each row is weighed against what the others leave of the expected sums.

    Args:
        releases: All of the gallery's.
        blocks: Of each release.
        look_alikes: Sets of releases with their signs. The gallery's sums are taken to be a blend of theirs.
        rehearsal: The gallery with its signs. It gives only that blend's few weights and its error, which an attacker
            learns from funnels of their own.
    """
    rows, width = releases.shape
    scale = releases.square().mean(0).sqrt().clamp_min(_TINY)
    z = _with_one(releases / scale)
    block_of = torch.arange(width + 1) // (width // blocks)
    in_block = F.one_hot(block_of).float()
    is_between = block_of[:, None] != block_of

    def sums_of(signed: Tensor) -> Tensor:
        return _second_moment(_with_one(signed / scale)) * is_between

    truth, candidates = sums_of(rehearsal), torch.stack([sums_of(one) for one in look_alikes], 2)
    expected = candidates @ torch.linalg.pinv(candidates.flatten(0, 1)) @ truth.flatten()
    noise = max(float((truth - expected).square().sum() / is_between.sum() * rows), _LEAST_NOISE)

    patterns = _with_one(torch.tensor(list(itertools.product([1.0, -1.0], repeat=blocks))))
    agreements = (patterns[:, :, None] * patterns[:, None]).flatten(1)
    lengths = z.square() @ in_block
    own = lengths[:, :, None] * lengths[:, None] * (1 - torch.eye(blocks + 1))
    parts = [(z[:, inside], inside) for inside in in_block.T.bool()]
    believed = evidence = torch.zeros_like(own)  # for each row and two blocks, that their signs agree
    residual, variance = torch.zeros_like(expected), 1.0
    for _ in range(_ROUNDS):
        found = torch.cat([part.T @ (z * believed[:, k, block_of]) for k, (part, _) in enumerate(parts)]) / rows
        doubt = float(((1 - believed.square()) * own).sum() / own.sum())
        residual = expected - found * is_between + residual * doubt / variance  # the last is Onsager's term
        variance = doubt + noise
        fits = torch.stack([(part @ residual[inside] * z) @ in_block for part, inside in parts], 1)
        evidence = (evidence + (fits + believed * own / rows) / variance) / 2
        beliefs = (evidence.flatten(1) @ agreements.T / 2).softmax(1)
        believed = (beliefs @ agreements).view_as(own)
    return releases * patterns[beliefs.argmax(1)][:, block_of[:-1]]


def product_kernel(blockwise: Tensor) -> Tensor:
    """Return the centred kernel of the products inside each block. It takes whitened [rows, blocks, block width]."""
    kernel = sum((block @ block.T).square() for block in F.normalize(blockwise, dim=2).unbind(1))
    assert isinstance(kernel, Tensor)
    kernel = kernel - kernel.mean(0) - kernel.mean(1, keepdim=True) + kernel.mean()
    return kernel / kernel.diagonal().mean().clamp_min(_TINY)


def evenest_groupings(kernel: Tensor, count: int) -> Tensor:
    """Return the splits of the rows whose sides differ least in their moments, [rows, count]. It needs no label."""
    return torch.linalg.eigh(kernel + 1)[1][:, :count].clone()  # the 1 puts the split that is none last


def completed_labels(kernel: Tensor, labels: Tensor, is_known: np.ndarray) -> Tensor:
    """Return the other rows' scores [others, classes], given the one-hot `labels` of the known ones.

    If a fit has made the classes too even, a row is of the class that its look-alikes are not, and the score is upside
    down. Calibration turns it.
    """
    others = kernel[~is_known]
    among = others[:, ~is_known] + _RIDGE * torch.eye(len(others))
    return torch.linalg.solve(among, others[:, is_known] @ (labels - labels.mean(0)))
