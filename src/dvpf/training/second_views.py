"""Made-up second sightings of rows, which stand in for second photos where no identities are known."""

import numpy as np
import torch

from dvpf.models.release import FunnelBase

_VIEW_CELLS = 2**23  # up to 16,384 views, enough to tell checkpoints a point apart


def second_views(
    x: np.ndarray, funnel: FunnelBase, *, mean_cosine: float, cosine_deviation: float, within_spread: bool = False
) -> np.ndarray:
    """Views of all rows in turn, from hard to easy, in the space that the funnel reads.

    With `within_spread`, a view moves no further along a direction than the rows do. A fold magnifies the narrow
    directions, so it would otherwise be judged on rows unlike any that it will meet.
    """
    rows = len(x)
    rng = np.random.default_rng(0)
    x = np.tile(x, (max(_VIEW_CELLS // max(x.shape[1], 512) // rows, 1), 1))
    prepared = funnel.prepare(torch.from_numpy(x).to(funnel.device)).cpu()
    cosine = torch.tensor(rng.normal(mean_cosine, cosine_deviation, (len(x), 1)).clip(0, 1), dtype=torch.float32)
    offsets = torch.from_numpy(rng.standard_normal((len(x), *funnel.prepared_shape), np.float32))
    if within_spread:
        offsets *= prepared[:rows].std(0).clamp_max(1)
    views = cosine * prepared + (1 - cosine**2).sqrt() * offsets
    return funnel.restore(views.to(funnel.device)).cpu().numpy()
