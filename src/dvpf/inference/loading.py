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

from dvpf.data.hub_names import hub_name
from dvpf.errors import DvpfError
from dvpf.models import NETWORKS
from dvpf.models.release import FunnelBase
from dvpf.runtime import process_device

FunnelLike = str | os.PathLike[str] | FunnelBase  # a run folder, a Hub id or a loaded funnel
_SHARDING = {
    "ACCELERATE_USE_DEEPSPEED": "DeepSpeed",
    "ACCELERATE_USE_FSDP": "FSDP",
    "ACCELERATE_USE_MEGATRON_LM": "Megatron-LM",
}


def refuse_sharding() -> None:
    """These split one network over the ranks, and here each rank needs all of several networks."""
    from accelerate.utils import parse_flag_from_env

    for variable, name in _SHARDING.items():
        if parse_flag_from_env(variable):
            raise DvpfError(
                f"Accelerate is configured for {name}, which dvpf does not support: each rank needs whole networks. "
                f"Run `accelerate config` and answer no to {name}, or launch with --multi_gpu."
            )


def best_device() -> torch.device:
    """The device for a funnel, which cannot be split over the ranks."""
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
        if (where / "best_found").is_dir():
            remedy = "Its training failed to hide or keep enough; the closest that it came is in best_found there."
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
    """transformers looks for a subfolder's remote code in the root, so the code goes there too."""
    network.save_pretrained(root / name)
    for module in (root / name).glob("*.py"):
        if not (root / module.name).exists():
            shutil.copyfile(module, root / module.name)


def load_funnel(funnel: FunnelLike, device: torch.device | None = None) -> FunnelBase:
    """A funnel that is loaded already stays on its device."""
    loaded = funnel if isinstance(funnel, FunnelBase) else load_network(funnel).to(device or "cpu")
    if not isinstance(loaded, FunnelBase):
        raise DvpfError(f"{funnel} holds a {type(loaded).__name__}, not a funnel. Give the run folder's root.")
    return loaded


def run_folder_of(funnel: FunnelLike) -> Path | None:
    """The local folder that a funnel lies in or was loaded from."""
    name = funnel.name_or_path if isinstance(funnel, FunnelBase) else os.fspath(funnel)
    return folder if name and (folder := Path(name).expanduser()).is_dir() else None
