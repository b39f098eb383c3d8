"""Training state in one safetensors file, replaced atomically, so that a kill at any moment leaves a whole one."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from dvpf.data.atomic import atomic_path
from dvpf.errors import DvpfError
from dvpf.migrations import CHECKPOINT_FORMAT
from dvpf.models.base import checksum_of
from dvpf.training.run_folder import CHECKPOINT


@dataclass
class Progress:
    settings: dict[str, Any]  # what must be the same for a resumed run to equal an unbroken one
    update: int = 0
    history: list[dict[str, float | dict[str, float]]] = field(default_factory=list)  # each epoch's values and losses
    loss_sums: dict[str, list[float]] = field(default_factory=dict)  # this epoch's [sum, count] by step
    candidates: list[dict[str, Any]] = field(default_factory=list)
    chosen: int | None = None  # position in `candidates`
    scaler: dict[str, float] | None = None


def snapshot(networks: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    return {
        f"{name}/{key}": value.detach().to("cpu", copy=True).contiguous()
        for name, network in networks.items()
        for key, value in network.state_dict().items()
    }


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(f"{prefix}/"): value for key, value in tensors.items() if key.startswith(f"{prefix}/")}


def restore(networks: Mapping[str, nn.Module], weights: dict[str, Tensor]) -> None:
    for name, network in networks.items():
        network.load_state_dict(_under(name, weights))


def save_checkpoint(
    folder: Path,
    progress: Progress,
    networks: Mapping[str, nn.Module],
    optimizers: dict[str, Optimizer],
    best: dict[str, Tensor],
) -> None:
    tensors = {f"now/{key}": value for key, value in snapshot(networks).items()}
    tensors |= {f"best/{key}": value for key, value in best.items()}
    for name, optimizer in optimizers.items():
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{name}/{index}/{key}": value.cpu().contiguous() for key, value in state.items()}
    with atomic_path(folder / CHECKPOINT) as staged:
        save_file(
            tensors,
            staged,
            {
                "format_version": str(CHECKPOINT_FORMAT),
                "progress": json.dumps(asdict(progress)),
                "checksum": checksum_of(tensors),
            },
        )
        with staged.open("r+b") as file:
            os.fsync(file.fileno())


def read_progress(folder: Path) -> Progress:
    path = folder / CHECKPOINT
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        if int(metadata["format_version"]) <= CHECKPOINT_FORMAT:
            return Progress(**json.loads(metadata["progress"]))
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise DvpfError(f"{path} is damaged ({error}). Delete it to start this run again.") from error
    raise DvpfError(f"{path} was written by a newer dvpf. Upgrade dvpf.")


def load_checkpoint(
    folder: Path, networks: Mapping[str, nn.Module], optimizers: dict[str, Optimizer]
) -> tuple[Progress, dict[str, Tensor]]:
    """Restore networks and optimizers; return the progress and the best weights so far."""
    progress = read_progress(folder)
    with safe_open(folder / CHECKPOINT, "pt") as file:
        tensors = {key: file.get_tensor(key).clone() for key in list(file.keys())}
        saved = file.metadata().get("checksum")
    if saved not in (None, checksum_of(tensors)):
        raise DvpfError(
            f"{folder / CHECKPOINT} is damaged: it does not match its checksum. Delete it to start this run again."
        )
    restore(networks, _under("now", tensors))
    for name, optimizer in optimizers.items():
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in _under(f"optimizer/{name}", tensors).items():
            index, entry = key.split("/")
            state.setdefault(int(index), {})[entry] = value
        optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
    return progress, _under("best", tensors)
