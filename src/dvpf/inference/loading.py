"""Load saved networks with this package's own code, never a folder's, and explain what goes wrong."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig
from transformers.utils import logging

from dvpf.data.importers.huggingface import hub_name
from dvpf.errors import DvpfError
from dvpf.models import NETWORKS
from dvpf.models.release import FunnelBase
from dvpf.runtime import process_device

FunnelLike = str | os.PathLike[str] | FunnelBase  # a run folder, a Hub id or a loaded funnel
BEST_FOUND = "best_found"  # the subfolder in which a training that failed its limits leaves its closest fit
_SHARDING = {
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_FSDP": "FSDP",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
}


def refuse_sharding() -> None:
    """Refuse launchers that split one network over the ranks: here each rank needs all of several networks."""
    from accelerate.utils import parse_flag_from_env

    for variable, name in _SHARDING.items():
        if parse_flag_from_env(variable):
            raise DvpfError(
                f"Accelerate is configured for {name}, which dvpf does not support: each rank needs whole networks. "
                f"Run `accelerate config` and answer no to {name}, or launch with --multi_gpu."
            )


def best_device() -> torch.device:
    """Return the device for a funnel, which cannot be split over the ranks."""
    refuse_sharding()
    return process_device()


@contextmanager
def quiet_transformers() -> Iterator[None]:
    had_bars = logging.is_progress_bar_enabled()
    verbosity = logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def load_network(source: str | os.PathLike[str], subfolder: str = "") -> Any:
    repository = hub_name(source)
    name = repository or str(Path(source).expanduser())
    where = Path(name) / subfolder
    if not repository and not (where / "config.json").exists():
        remedy = "Check the path."
        if (where / BEST_FOUND).is_dir():
            remedy = f"Its training failed to hide or keep enough; the closest that it came is in {BEST_FOUND} there."
        elif (where / "recipe.yaml").exists():
            remedy = "Its training has not finished: repeat that command with --resume."
        raise DvpfError(f"{where} is not a saved model: it has no config.json. {remedy}")
    try:
        with quiet_transformers():
            kind = PreTrainedConfig.get_config_dict(name, subfolder=subfolder)[0].get("model_type")
            if kind not in NETWORKS:
                raise ValueError(f"it is a {kind!r} model, which this dvpf does not know")
            # Windows can neither delete nor replace a file that is mapped into memory.
            return NETWORKS[kind].from_pretrained(name, subfolder=subfolder, disable_mmap=True).eval()
    except Exception as error:  # transformers, safetensors and the Hub client share no base class
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise DvpfError(
            f"{where} cannot be loaded: {reason}. Check that it is a whole copy of a dvpf model."
        ) from error


def save_in_subfolder(network: Any, root: Path, name: str) -> None:
    """Save a network in a subfolder, and its code in the root too, where transformers looks for it."""
    network.save_pretrained(root / name)
    for module in (root / name).glob("*.py"):
        if not (root / module.name).exists():
            shutil.copyfile(module, root / module.name)


def load_funnel(funnel: FunnelLike, device: torch.device | None = None) -> FunnelBase:
    """Load a funnel onto a device. One that is loaded already stays where it is."""
    loaded = funnel if isinstance(funnel, FunnelBase) else load_network(funnel).to(device or "cpu")
    if not isinstance(loaded, FunnelBase):
        raise DvpfError(f"{funnel} holds a {type(loaded).__name__}, not a funnel. Give the run folder's root.")
    return loaded


def run_folder_of(funnel: FunnelLike) -> Path | None:
    """Return the local folder that a funnel lies in or was loaded from."""
    name = os.fspath(funnel) if isinstance(funnel, str | os.PathLike) else funnel.name_or_path
    return folder if name and (folder := Path(name).expanduser()).is_dir() else None
