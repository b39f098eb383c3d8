"""Sum over the patterns of signs: all of them where they are few, and otherwise a sample of the likely ones."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

MOST_BLOCKS_TO_LIST = 10
CHAINS = 16
_SWEEPS = 3  # over the blocks; the first only lets the chains settle
_LEAST_STEPS = 48
_MOST_STEPS = 128
_CHAIN_WEIGHT = 0.5  # more would favour lucky chains where none is stuck

# Patterns, [rows or 1, patterns, blocks], to the log densities of some models, [rows, patterns, models, classes].
Models = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class SignSum:
    posteriors: Tensor  # [rows, models, classes], as logarithms
    likeliest: Tensor  # [rows, blocks], by the first model

    @classmethod
    def over(cls, patterns: Tensor, densities: Tensor, log_weights: Tensor | float) -> "SignSum":
        best = densities[:, :, 0].logsumexp(2).argmax(1)
        likeliest = patterns.expand(len(best), -1, -1)[torch.arange(len(best)), best]
        return cls((densities + log_weights).logsumexp(1).log_softmax(2), likeliest)


def listed(models: Models, blocks: int, device: torch.device) -> SignSum:
    bits = torch.arange(2**blocks, device=device)[:, None] >> torch.arange(blocks, device=device) & 1
    patterns = (1.0 - 2.0 * bits)[None]
    return SignSum.over(patterns, models(patterns), 0.0)


def sampled(models: Models, start: Tensor, generator: torch.Generator) -> SignSum:
    """By Gibbs sampling under the first model, in chains that begin at `start`, [rows, chains, blocks]."""
    blocks = start.shape[2]
    steps = min(max(_SWEEPS * blocks, _LEAST_STEPS), _MOST_STEPS)
    draws = torch.rand(steps, *start.shape[:2], generator=generator).to(start.device)
    patterns = start
    densities = models(patterns)
    visited = []
    for step in range(steps):
        flipped = patterns.clone()
        flipped[..., step % blocks] *= -1
        offered = models(flipped)
        odds = offered[:, :, 0].logsumexp(2) - densities[:, :, 0].logsumexp(2)
        is_taken = (draws[step] < odds.sigmoid())[..., None]
        patterns = flipped.where(is_taken, patterns)
        densities = offered.where(is_taken[..., None], densities)
        if step >= steps // _SWEEPS:
            visited.append((patterns, densities))
    patterns, densities = (torch.stack(parts, 1) for parts in zip(*visited, strict=True))
    totals = densities[..., :1, :].logsumexp(4, keepdim=True)
    # A likely pattern is already drawn more often, so its density must not count a second time. But where the signs
    # are plain to see, a chain can stick at a poor pattern, so each chain counts by how well it did on average.
    log_weights = _CHAIN_WEIGHT * totals.mean(1, keepdim=True) - totals
    return SignSum.over(patterns.flatten(1, 2), densities.flatten(1, 2), log_weights.flatten(1, 2))
