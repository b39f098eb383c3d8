"""Where tensors are worked on."""

from datetime import timedelta
from typing import Any

import torch

# How long ranks wait for each other. The first alone validates, writes and pushes, and NCCL allows only ten minutes.
RANK_TIMEOUT = timedelta(days=1)


def process_state() -> Any:
    """Accelerate's record of this process. ACCELERATE_USE_CPU=true asks for the processor."""
    from accelerate import PartialState
    from accelerate.utils import parse_flag_from_env

    return PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU"), timeout=RANK_TIMEOUT)


def process_device() -> torch.device:
    """The device that Accelerate picks for this process."""
    return process_state().device


def statistics_device() -> torch.device:
    """The same, unless it is Apple's, which lacks the double precision that statistics need."""
    device = process_device()
    return torch.device("cpu") if device.type == "mps" else device
