"""The pretended GPU refuses what a real one refuses, and allows what it allows."""

import copy

import numpy as np
import pytest
import torch
from accelerate import Accelerator

from dvpf.runtime import statistics_device
from on_device import DEVICE, on_device

FAULTS = {
    "a sum across devices": lambda there: there + torch.ones(3),
    "a product with a view": lambda there: torch.eye(3) @ there[None].T,
    "a join": lambda there: torch.cat([there, torch.ones(3)]),
    "NumPy": lambda there: (2 * there).numpy(),
    "an array as an operand": lambda there: there * np.ones(3),
    "indices on the device": lambda there: torch.ones(3)[there.long()],
    "values from the processor": lambda there: there.__setitem__(there > 0, torch.ones(3)),
    "a network left behind": lambda there: torch.nn.Linear(3, 1)(there),
    "the processor's generator": lambda there: torch.randn(3, device=there.device, generator=torch.Generator()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_tensor_on_the_wrong_device_fails(fault):
    with on_device(), pytest.raises((RuntimeError, TypeError), match="cuda:0"):
        FAULTS[fault](torch.ones(3).to(statistics_device()))


def test_sound_code_runs_there_and_leaves_its_input_behind():
    with on_device() as calls:
        here = torch.from_numpy(np.ones((4, 3), np.float32))
        there = here.to(Accelerator().device)
        network = copy.deepcopy(torch.nn.Linear(3, 1).to(DEVICE))
        optimizer = torch.optim.AdamW(network.parameters(), 0.1)
        before = network(there).square().mean().item()
        (network(there[torch.arange(2)]) * torch.tensor(1.0)).square().mean().backward()
        optimizer.step()
        assert network(there).square().mean().item() != before
        assert (here.device.type, there.device, network.weight.grad.device) == ("cpu", DEVICE, DEVICE)
        assert (there @ there.T).cpu().numpy()[0, 0] == 3 and there.device == DEVICE
    assert calls["linear"] == 3
    assert statistics_device() == Accelerator().device
