"""The Gaussian kernel between rows, and ridge regression with it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dvpf.attacks.blocks import joined

_ROWS_PER_BLOCK = 512
_LOWEST_EXPONENT = -60  # below this, exp gives denormal numbers, which are slow
_TOLERANCE = 1e-6  # of the residual, which is about what factorising leaves in float32
_LEAST_STEPS = 20
_COLUMNS_FOR_FREE = 16  # a product with fewer takes as long as reading the kernel


def kernel_blocks(query: Tensor, known: Tensor, gamma: float) -> Iterator[Tensor]:
    """Yield the kernel as [a few query rows, known rows] at a time."""
    offsets = -gamma * known.square().sum(1)
    for rows in query.split(_ROWS_PER_BLOCK):
        block = torch.addmm(offsets, rows, known.T, alpha=2 * gamma)
        yield block.sub_(gamma * rows.square().sum(1, keepdim=True)).clamp_(_LOWEST_EXPONENT, 0).exp_()


def fill_kernel(out: Tensor, known: Tensor, gamma: float) -> Tensor:
    """Write the kernel among the known rows into `out`, which may have another precision and device."""
    for part, block in zip(out.split(_ROWS_PER_BLOCK), kernel_blocks(known, known, gamma), strict=True):
        part.copy_(block)
    return out


def _conjugate_gradients(matrix: Tensor, targets: Tensor, steps: int) -> Tensor | None:
    """Solve a positive definite system for each column, or return None if that takes more steps."""
    residual = direction = targets.T.contiguous()
    solution = torch.zeros_like(residual)
    squares = residual.square().sum(1, keepdim=True)
    goal = _TOLERANCE**2 * squares
    for _ in range(steps):
        product = direction @ matrix
        is_open = squares > goal
        length = (squares / (direction * product).sum(1, keepdim=True)).where(is_open, 0)
        solution += length * direction
        residual = residual - length * product
        before, squares = squares, residual.square().sum(1, keepdim=True)
        if (squares <= goal).all():
            return solution.T
        direction = residual + (squares / before).where(is_open, 0) * direction
    return None


def kernel_regression(known: Tensor, targets: Tensor, query: Tensor, gamma: float) -> Tensor:
    """Fit kernel ridge regression to `targets`, [known rows, outputs], and predict the query rows."""
    kernel = fill_kernel(known.new_empty(len(known), len(known)), known, gamma)
    kernel.diagonal().add_(1)
    # The kernel of wide rows is well conditioned, so iterating is tried for as long as factorising would take.
    steps = len(known) // (6 * max(targets.shape[1], _COLUMNS_FOR_FREE))
    weights = _conjugate_gradients(kernel, targets, steps) if steps >= _LEAST_STEPS else None
    if weights is None:
        kernel = torch.linalg.cholesky(kernel)
        weights = torch.cholesky_solve(targets, kernel)
    return joined((block @ weights for block in kernel_blocks(query, known, gamma)), len(query))
