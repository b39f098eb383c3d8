"""Attackers that combine the scores of others."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.attacks.attribute_inference.classifiers import MOST_CLASSES
from dvpf.attacks.base import AttackInput, attacker
from dvpf.attacks.preconditions import MANY_CLASSES
from dvpf.data.splits import hold_out

_STACKED = ("mixture", "weighted_neighbours", "tuned_neighbours", "kernel_ridge", "whitened_mlp")
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT_ROWS = 4000
_STACK_STEPS = 200
_STACK_RATE = 0.03


@attacker()
def ensemble(inputs: AttackInput) -> Tensor:
    return inputs.standardised(("kernel_ridge", "weighted_neighbours", "mlp")).sum(2)


@attacker(most_classes=MOST_CLASSES)
def mixture_and_neighbours(inputs: AttackInput) -> Tensor:
    return inputs.standardised(("mixture", "weighted_neighbours")).sum(2)


@attacker(most_classes=MOST_CLASSES, needs_funnel_cells=True)
def funnel_cells_and_others(inputs: AttackInput) -> Tensor:
    scores = inputs.standardised(("funnel_cells", "mixture", "weighted_neighbours"))
    return scores @ scores.new_tensor([0.5, 1, 1])


@attacker(most_classes=MANY_CLASSES, least_rows=1000)
def stack(inputs: AttackInput) -> Tensor:
    """Sum five attackers' scores, with weights fitted on people whom those attackers did not see."""
    y = inputs.y.cpu().numpy()
    held = hold_out(inputs.groups, min(_HELD_OUT_SHARE, _MOST_HELD_OUT_ROWS / len(y)), 0, y)
    weights = torch.full((len(_STACKED),), 1 / len(_STACKED), device=inputs.y.device)
    if held.any() and len(np.unique(y[~held])) == inputs.classes:
        rehearsed = inputs.rehearsal(held).standardised(_STACKED)
        truth = inputs.y[held]
        optimizer = torch.optim.Adam([weights.requires_grad_()], _STACK_RATE)
        with torch.enable_grad():
            for _ in range(_STACK_STEPS):
                optimizer.zero_grad()
                F.cross_entropy(rehearsed @ weights.abs(), truth, 1 / torch.bincount(inputs.y)).backward()
                optimizer.step()
    return inputs.standardised(_STACKED) @ weights.detach().abs()


@attacker(needs_signs=True, most_classes=MOST_CLASSES, accompanies=("mixture_and_neighbours",))
def blinded_ensemble(inputs: AttackInput) -> Tensor:
    names = ("signs_summed_with_neighbours", "signs_summed", "signs_guessed", "block_quadratic")
    scores = inputs.standardised(names)
    return scores @ scores.new_tensor([2, 1, 0.5, 0.5])
