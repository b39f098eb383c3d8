"""Give blinded releases their signs back from the raw rows behind them, where the mechanism does not hand them out."""

import numpy as np
import torch

from dvpf.statistics.whitening import Projection
from dvpf_gallery.scores import in_blocks

_ROUNDS = 30
_MOST_RAW_DIRECTIONS = 512


def with_recovered_signs(released: np.ndarray, raw: np.ndarray, blocks: int) -> np.ndarray:
    """The signs under which each block is most nearly a linear function of the raw rows.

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
