"""What MINE's critic is told about each row beside its network's output: a few log-likelihood ratios of each class."""

import numpy as np
import torch
from torch import Tensor

from dvpf.attacks.base import MANY_CLASSES
from dvpf.attacks.probes import held_out_of
from dvpf.statistics.cells import Gaussians
from dvpf.statistics.comparison import score_blocks

_VOTE_SHARPNESSES = (0.5, 1.0, 2.0)  # per deviation of the cosine between unrelated rows
_NO_VOTE = -1e3  # in place of a cosine
_LEAST_RATIO = 0.01  # so that a class with no near voter is unlikely, and not impossible
_PRIOR_ROWS_PER_DIMENSION = 4.0
_GAUSSIAN_DIMENSIONS = 512  # the widest; a covariance costs the square of this
_LOWEST_LOG_POSTERIOR = -30


def _votes(known: Tensor, y: Tensor, asking: Tensor, classes: int, groups: np.ndarray, own: np.ndarray) -> Tensor:
    """Each class's share of the neighbours' weight against its share of the rows. A row's `own` group has no vote."""
    shares = (torch.bincount(y, minlength=classes) / len(y)).clamp_min(1e-12)
    blocks = []
    for start, cosines in score_blocks(asking, known):
        is_own = torch.from_numpy(own[start : start + len(cosines), None] == groups).to(cosines.device)
        deviations = cosines.masked_fill_(is_own, _NO_VOTE).mul_(known.shape[1] ** 0.5)
        weights = ((sharpness * deviations).softmax(1) for sharpness in _VOTE_SHARPNESSES)
        ratios = [one.new_zeros(len(one), classes).index_add_(1, y, one) / shares for one in weights]
        blocks.append((torch.stack(ratios, 2) + _LEAST_RATIO).log())
    return torch.cat(blocks)


def _gaussians(known: Tensor, y: Tensor, asking: Tensor, classes: int) -> Tensor:
    known = known[:, -_GAUSSIAN_DIMENSIONS:]
    present, counts = y.unique(return_counts=True)
    by_class = ((label, known[y == label]) for label in present.tolist())
    fitted = Gaussians.fit(
        ((label, rows, rows.new_ones(len(rows))) for label, rows in by_class), _PRIOR_ROWS_PER_DIMENSION
    )
    ratios = asking.new_full((len(asking), classes), -torch.inf)
    ratios[:, present] = fitted.log_densities(asking[:, -_GAUSSIAN_DIMENSIONS:]) - counts.log()
    return ratios.log_softmax(1).clamp_min(_LOWEST_LOG_POSTERIOR)[:, :, None]


def class_hints(known: Tensor, y: Tensor, query: Tensor, classes: int, groups: np.ndarray) -> Tensor:
    """[rows, classes, hints], from whitened rows.

    The rows are the known ones that a probe holds out, each judged by other people, and then the query rows.
    """
    is_held = held_out_of(groups)
    asking = torch.cat([known[is_held], query])
    own = np.concatenate([groups[is_held], np.full(len(query), -1)])
    votes = _votes(known, y, asking, classes, groups, own)
    if classes > MANY_CLASSES:  # a class has too few rows for a covariance
        return votes
    return torch.cat([votes, _gaussians(known[~is_held], y[~is_held], asking, classes)], 2)
