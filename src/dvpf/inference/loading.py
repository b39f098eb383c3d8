"""Load saved networks with this package's own code, never a folder's, and explain what goes wrong."""

import copy
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load
from transformers import PreTrainedConfig
from transformers.utils import cached_file, logging

from dvpf.data.importers.huggingface import hub_name
from dvpf.errors import DvpfError
from dvpf.inference.registration import NETWORKS
from dvpf.models.base import checksum_of, weights_under
from dvpf.models.holder import FunnelHolder
from dvpf.models.own_parts import MissingPartError, part_from
from dvpf.models.parts import ENCODER
from dvpf.models.release import FunnelBase
from dvpf.runtime import process_device

FunnelLike = str | os.PathLike | FunnelBase | FunnelHolder  # a folder, a Hub id, or a loaded funnel or model
WEIGHTS = "model.safetensors"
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


def _part_of_saved_model(name: str, config: dict[str, Any], part: str) -> Any:
    """Load one network of a saved model. The others may be the user's own, which only the user can build."""
    if part not in config["parts"]:
        raise ValueError(f"it has no {part}")
    weights = load(Path(str(cached_file(name, WEIGHTS))).read_bytes())
    if config["checksum"].partition(":")[2] != checksum_of(weights):
        raise ValueError("its weights do not match their checksum")
    with torch.random.fork_rng(devices=[]):
        network = part_from(config["parts"][part], part)
    own = {key: value.clone() for key, value in weights_under(f"{part}.", weights).items()}
    network.load_state_dict(own, assign=True)
    network.name_or_path = name
    return network


def _saved_parts(folder: Path) -> Collection[str]:
    with suppress(OSError, ValueError):  # loading names any damage
        return json.loads((folder / "config.json").read_text(encoding="utf-8")).get("parts") or ()
    return ()


def has_part(folder: Path, part: str) -> bool:
    return (folder / part).is_dir() or part in _saved_parts(folder)


def load_network(source: str | os.PathLike[str], part: str | None = None, **own_parts: Any) -> Any:
    """Load what the source holds, or one part of a run or a whole model. A funnel comes with its backbone."""
    subfolder = "" if part in (None, ENCODER) or _saved_parts(Path(source).expanduser()) else str(part)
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
            stored = PreTrainedConfig.get_config_dict(name, subfolder=subfolder)[0]
            if (kind := stored.get("model_type")) not in NETWORKS:
                raise ValueError(f"it is a {kind!r} model, which this dvpf does not know")
            if part is not None and stored.get("parts"):
                return _part_of_saved_model(name, stored, part).eval()
            # Windows can neither delete nor replace a file that is mapped into memory.
            return NETWORKS[kind].from_pretrained(name, subfolder=subfolder, disable_mmap=True, **own_parts).eval()
    except MissingPartError as error:
        raise DvpfError(f"{where} cannot be loaded by its path. {error}") from error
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


def funnel_in(loaded: Any, source: FunnelLike) -> FunnelBase:
    """Return the funnel that `loaded` is or holds. An error names the `source` from which it came."""
    funnel = getattr(loaded, "funnel", loaded)
    if not isinstance(funnel, FunnelBase):
        where = f"{source} holds" if isinstance(source, str | os.PathLike) else "This is"
        raise DvpfError(f"{where} a {type(funnel).__name__}, not a funnel. Give the run folder's root.")
    return funnel


def load_funnel(funnel: FunnelLike, device: torch.device | None = None) -> FunnelBase:
    """Load a funnel onto a device. One that is loaded already stays where it is."""
    loaded = load_network(funnel, ENCODER).to(device or "cpu") if isinstance(funnel, str | os.PathLike) else funnel
    return funnel_in(loaded, funnel)


def own_copy(model: Any) -> Any:
    """Copy a funnel or a model. One that runs its own copy of the code is read back with ours."""
    if isinstance(model, FunnelLike):
        return copy.deepcopy(model)
    with tempfile.TemporaryDirectory() as temporary, quiet_transformers():
        copy.deepcopy(model).save_pretrained(temporary)
        return load_network(temporary)


def run_folder_of(funnel: FunnelLike) -> Path | None:
    """Return the local folder that a funnel lies in or was loaded from."""
    name = (
        os.fspath(funnel) if isinstance(funnel, str | os.PathLike) else getattr(funnel, "funnel", funnel).name_or_path
    )
    return folder if name and (folder := Path(name).expanduser()).is_dir() else None
