"""Training state in one safetensors file, replaced atomically, so that a kill at any moment leaves a whole one."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from dvpf.data.atomic import atomic_path
from dvpf.errors import DvpfError, refusing
from dvpf.migrations import CHECKPOINT_FORMAT, upgrade_progress
from dvpf.models.base import checksum_of, weights_under
from dvpf.models.release import INPUT_CHECK
from dvpf.training.run_folder import CHECKPOINT

_IN_HISTORY = {"loss": "losses", "term": "terms", "accuracy": "accuracies"}


@dataclass
class Progress:
    settings: dict[str, Any]  # what must be the same for a resumed run to equal an unbroken one
    update: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)  # each epoch's mean figures
    loss_sums: dict[str, list[float]] = field(default_factory=dict)  # this epoch's [sum, count] by the name in the logs
    candidates: list[dict[str, Any]] = field(default_factory=list)
    chosen: int | None = None  # position in `candidates`
    scaler: dict[str, float] | None = None
    events: dict[str, Any] = field(default_factory=dict)  # the state of the callbacks

    def add(self, figures: dict[str, float]) -> None:
        """Count one more update, with its figures."""
        self.update += 1
        for name, value in figures.items():
            total, count = self.loss_sums.get(name, (0, 0))
            self.loss_sums[name] = [total + value, count + 1]

    def end_epoch(self, alpha: float) -> None:
        epoch: dict[str, Any] = {"epoch": len(self.history) + 1, "alpha": alpha}
        for logged_as, (total, count) in self.loss_sums.items():
            kind, _, name = logged_as.partition("/")
            epoch.setdefault(_IN_HISTORY[kind], {})[name] = total / count
        self.history.append(epoch)
        self.loss_sums = {}


def snapshot(networks: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    return {
        f"{name}/{key}": value.detach().to("cpu", copy=True).contiguous()
        for name, network in networks.items()
        for key, value in network.state_dict().items()
    }


def restore(networks: Mapping[str, nn.Module], weights: dict[str, Tensor]) -> None:
    """Load the weights. A funnel keeps its input check, which no step trains, and which it may have gained since."""
    for name, network in networks.items():
        trained = {
            key: value for key, value in weights_under(f"{name}/", weights).items() if not key.startswith(INPUT_CHECK)
        }
        check = {key: value for key, value in network.state_dict().items() if key.startswith(INPUT_CHECK)}
        network.load_state_dict(trained | check)


def save_checkpoint(
    folder: Path,
    progress: Progress,
    networks: Mapping[str, nn.Module],
    optimizer: dict[str, Tensor],
    best: dict[str, Tensor],
) -> None:
    tensors = {f"now/{key}": value for key, value in snapshot(networks).items()}
    tensors |= {f"best/{key}": value for key, value in best.items()}
    tensors |= {f"optimizer/{key}": value for key, value in optimizer.items()}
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
    causes = SafetensorError, OSError, ValueError, KeyError, TypeError
    with refusing(f"{path} is damaged", "Delete it to start this run again.", *causes), safe_open(path, "pt") as file:
        metadata = file.metadata()
        return Progress(**upgrade_progress(json.loads(metadata["progress"]), int(metadata["format_version"]), path))


def load_checkpoint(
    folder: Path, networks: Mapping[str, nn.Module]
) -> tuple[Progress, dict[str, Tensor], dict[str, Tensor]]:
    """Restore the networks, and return the progress, the optimizer's state and the best weights so far."""
    progress = read_progress(folder)
    with safe_open(folder / CHECKPOINT, "pt") as file:
        tensors = {key: file.get_tensor(key).clone() for key in list(file.keys())}
        saved = file.metadata().get("checksum")
    if saved not in (None, checksum_of(tensors)):
        raise DvpfError(
            f"{folder / CHECKPOINT} is damaged: it does not match its checksum. Delete it to start this run again."
        )
    restore(networks, weights_under("now/", tensors))
    return progress, weights_under("optimizer/", tensors), weights_under("best/", tensors)
