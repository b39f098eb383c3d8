"""What unblinded rows say of each way to give a blinded row its signs back.

A pattern is one sign, 1 or -1, for each block. Given some blinded rows, each model here returns a function from
patterns, [rows or 1, patterns, blocks], to each class's log density there, [rows, patterns, classes].
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.attacks.blinded.kernel import class_shares, closeness, logarithm, sharpness_for, unit_rows
from dvpf.attacks.raw_rows.cells import Clustering
from dvpf.statistics.shrinkage import shrunk_covariance
from dvpf.statistics.whitening import ROUNDING_NOISE, Axes

_CLOSEST_ROWS = 128
_LOWEST_EXPONENT = -60  # below this, exp gives denormal numbers, which are slow

Densities = Callable[[Tensor], Tensor]


def sign_terms(patterns: Tensor) -> Tensor:
    """For each block in turn: 1, its sign times that of each later block, and its sign alone."""
    blocks = patterns.shape[-1]
    first, second = torch.triu_indices(blocks, blocks + 1, device=patterns.device)
    padded = F.pad(patterns, (0, 1), value=1.0)
    return padded[..., first] * padded[..., second]


@dataclass(frozen=True)
class CellEvidence:
    """One Gaussian for each cell. Its exponent is a weighted sum of `sign_terms`, so a pattern costs little."""

    # For each block, the exponent's matrix between it and itself and each later one: [those, block width², cells].
    quadratic: list[Tensor]
    linear: Tensor  # [blocks, block width, cells]
    constant: Tensor  # [cells]
    classes: Tensor  # [cells, classes]: one over the rows of the cell's class, and 0 for the others

    @classmethod
    def fit(cls, known: Tensor, y: Tensor, clustering: Clustering, prior_rows: float) -> "CellEvidence":
        """`known` is [rows, blocks, block width], with its signs."""
        _, blocks, width = known.shape
        rows = known.flatten(1)
        axes = Axes.of_covariance(torch.atleast_2d(rows.T.cov(correction=0)).double())
        whitener = axes.raised_to(ROUNDING_NOISE * axes.largest.clamp_min(1)).whitener().float()
        white = rows @ whitener
        numbers = clustering.large_cells()
        precisions = []
        linear = []
        constant = []
        for number in numbers:
            members, weights = clustering.members(number)
            count = weights.sum()
            mean = weights @ white[members] / count
            scaled = (white[members] - mean) * weights.sqrt()[:, None]
            root = torch.linalg.cholesky(shrunk_covariance(scaled, count, prior_rows))
            to_cell = torch.linalg.solve_triangular(root, torch.column_stack([whitener.T, mean]), upper=False)
            precisions.append(to_cell[:, :-1].T @ to_cell[:, :-1])
            linear.append(to_cell[:, -1] @ to_cell[:, :-1])
            constant.append(count.log() - root.diagonal().log().sum() - to_cell[:, -1].square().sum() / 2)
        by_pair = torch.stack(precisions).view(-1, blocks, width, blocks, width).permute(1, 3, 2, 4, 0)
        quadratic = [-by_pair[block, block:].flatten(1, 2).contiguous() for block in range(blocks)]
        for matrices in quadratic:
            matrices[0] /= 2  # every other pair of blocks occurs twice in the exponent
        sizes = torch.bincount(y)
        classes = F.one_hot(y.new_tensor(numbers) % clustering.classes, len(sizes)) / sizes
        return cls(quadratic, torch.stack(linear, 1).view(blocks, width, -1), torch.stack(constant), classes)

    def of(self, query: Tensor) -> Densities:
        """The function takes the patterns' `sign_terms`, which several clusterings can share."""
        by_block = query.transpose(0, 1)
        parts = []
        for block, matrices in enumerate(self.quadratic):
            products = by_block[block, :, :, None] * by_block[block:, :, None]
            parts += [products.flatten(2) @ matrices, (by_block[block] @ self.linear[block])[None]]
        weights = torch.cat(parts).transpose(0, 1).contiguous()
        weights[:, 0] += self.constant

        def densities(terms: Tensor) -> Tensor:
            exponents = terms @ weights
            highest = exponents.amax(2, keepdim=True)
            return logarithm(exponents.sub_(highest).clamp_min_(_LOWEST_EXPONENT).exp_() @ self.classes) + highest

        return densities


class NeighbourEvidence:
    """The known rows' vote. The closest are weighed under each pattern, and the rest by their mean over all."""

    def __init__(self, known: Tensor, y: Tensor, query: Tensor) -> None:
        self._known = unit_rows(known)
        self._query = unit_rows(query) * sharpness_for(known)
        self._shares = class_shares(y)
        closest = []
        rest = []
        for part in closeness(self._query, self._known, 1.0):
            closest.append(part.topk(min(_CLOSEST_ROWS, len(known))).indices)
            rest.append(part.scatter_(1, closest[-1], 0) @ self._shares)
        self._closest = torch.cat(closest)
        self._rest = torch.cat(rest)

    def _products(self, rows: slice) -> Tensor:
        """[rows, closest rows, blocks]"""
        return (self._known[self._closest[rows]] * self._query[rows, None]).sum(3)

    def patterns_of_closest(self, rows: slice, count: int) -> Tensor:
        """[rows, at most count, blocks]: those that agree with each of the closest rows."""
        return torch.where(self._products(rows)[:, :count] < 0, -1.0, 1.0)

    def of(self, rows: slice) -> Densities:
        products = self._products(rows).mT
        shares = self._shares[self._closest[rows]]
        return lambda patterns: logarithm((patterns @ products).exp_() @ shares + self._rest[rows, None])
