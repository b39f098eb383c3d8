"""Where tensors are worked on."""

import torch


def process_device() -> torch.device:
    """The device that Accelerate picks for this process. ACCELERATE_USE_CPU=true asks for the processor."""
    from accelerate import PartialState
    from accelerate.utils import parse_flag_from_env

    return PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU")).device


def statistics_device() -> torch.device:
    """The same, unless it is Apple's, which lacks the double precision that statistics need."""
    device = process_device()
    return torch.device("cpu") if device.type == "mps" else device
