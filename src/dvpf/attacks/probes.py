"""Fit a small network with early stopping, leaving the caller's random state alone."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from dvpf.data.splits import hold_out
from dvpf.runtime import statistics_device

_LEAST_UPDATES_PER_EPOCH = 24
_HELD_OUT_SHARE = 1 / 8


@contextmanager
def private_seed(seed: int) -> Iterator[None]:
    device = statistics_device()
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        if accelerators:  # dropout draws where the network is
            torch.get_device_module(device).manual_seed(seed)
        yield


def held_out_of(groups: np.ndarray) -> np.ndarray:
    """Mark the rows that `fit_probe` judges by, and does not learn from."""
    is_held = hold_out(groups, _HELD_OUT_SHARE, 0)
    if not is_held.any():  # too few people to spare one
        is_held[0] = True
    return is_held


def fit_probe(
    network: nn.Module,
    groups: np.ndarray,
    loss: Callable[[Tensor], Tensor],
    merit: Callable[[Tensor], float],
    epochs: int = 40,
    patience: int = 5,
) -> None:
    """Minimise `loss` on most rows; keep the epoch whose `merit` is highest on the rows of other people."""
    is_held = held_out_of(groups)
    held, fitted = (torch.from_numpy(np.flatnonzero(side)) for side in (is_held, ~is_held))
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3, weight_decay=0.1, fused=True)
    size = min(128, max(len(fitted) // _LEAST_UPDATES_PER_EPOCH, 16))
    best = -float("inf")
    best_epoch = 0
    weights = copy.deepcopy(network.state_dict())
    for epoch in range(epochs):
        network.train()
        for batch in fitted[torch.randperm(len(fitted))].split(size):
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()
        network.eval()
        with torch.no_grad():
            score = merit(held)
        if score > best:
            best = score
            best_epoch = epoch
            weights = copy.deepcopy(network.state_dict())
        if epoch - best_epoch >= patience:
            break
    network.load_state_dict(weights)
    network.requires_grad_(False)
