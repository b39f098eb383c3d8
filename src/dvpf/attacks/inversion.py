"""Inversion: with pairs of raw rows and their releases, rebuild other raw rows, or recover the signs of blinding."""

import numpy as np
import torch

from dvpf.statistics.moments import Projection
from dvpf_gallery.scores import in_blocks

_RIDGE_PER_ROW = 1e-3
_ROUNDS = 30
_MOST_RAW_DIRECTIONS = 512


class LinearInverse:
    """The linear map that best takes releases back to their raw rows."""

    def __init__(self, z: np.ndarray, x: np.ndarray) -> None:
        self.whiten = Projection.fit(z, whiten=True)
        known = self.whiten(z).double()
        target = torch.from_numpy(x).double()
        self.mean = target.mean(0)
        gram = known.T @ known + _RIDGE_PER_ROW * len(known) * torch.eye(known.shape[1])
        self.weights = torch.linalg.solve(gram, known.T @ (target - self.mean))

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return (self.whiten(z).double() @ self.weights + self.mean).float().numpy()

    def transposed(self, x: np.ndarray) -> np.ndarray:
        """Return vectors whose product with a release is that of these raw rows with its inverse, about the mean.

        So their blinded score with it searches the signs for the inverse that matches best.
        """
        return ((torch.from_numpy(x).double() - self.mean) @ self.weights.T @ self.whiten.basis.T).float().numpy()


def with_recovered_signs(released: np.ndarray, raw: np.ndarray, blocks: int) -> np.ndarray:
    """Give blinded releases the signs under which each block is most nearly a linear function of the raw rows.

    A block may come out flipped in every row, which changes nothing for an attacker.
    """
    x = Projection.fit(raw, whiten=True)(raw)[:, -_MOST_RAW_DIRECTIONS:].cpu()
    z = torch.from_numpy(in_blocks(released, blocks)).float().transpose(0, 1)
    own = z.square().sum(2) * x.square().sum(1)
    belief = torch.randn(blocks, len(x), generator=torch.Generator().manual_seed(0))
    for _ in range(_ROUNDS):  # power iteration, in which no row has a say in its own sign
        fitted = x @ (x.T @ (belief[..., None] * z))
        belief = (fitted * z).sum(2) - own * belief
        belief = (belief / belief.abs().mean(1, keepdim=True).clamp_min(1e-30)).tanh()
    return z.where(belief[..., None] >= 0, -z).transpose(0, 1).flatten(1).numpy()
