"""Bring the networks of a run's folder together again as one model."""

import os
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_model

from dvpf.errors import DvpfError, refusing
from dvpf.inference.loading import WEIGHTS, load_network
from dvpf.migrations import model_settings_of_run
from dvpf.models.funnel import InputCheck, VectorFunnel
from dvpf.models.own_parts import name_of
from dvpf.models.parts import AUXILIARY, ENCODER
from dvpf.models.variational import VariationalModel
from dvpf.training.run_folder import CONFIG, keep_training_rows, read_record

_OF_A_DOWNLOAD = ("cache_dir", "force_download", "local_files_only", "revision", "token", "trust_remote_code")


def _load_weights(network: Any, folder: Path) -> None:
    with refusing(f"The weights in {folder} do not fit its {name_of(network)}", "Build it as it was.", RuntimeError):
        load_model(network, folder / WEIGHTS)


def load_weights_of_run(model: VariationalModel, folder: Path) -> None:
    """Make the model in hand the one that its run has saved: on every rank, and with the finished funnel's guards."""
    funnel = model.funnel
    finished = type(funnel.config).from_pretrained(folder)
    if isinstance(funnel, VectorFunnel):
        funnel.set_input_check(InputCheck(finished.input_dim, finished.checked_rank) if finished.checked_rank else None)
    funnel.config = finished
    for name, network in model.networks.items():
        _load_weights(network, folder if name == ENCODER else folder / name)
    keep_training_rows(funnel, folder)


def model_of_run(model_class: type[VariationalModel], run: str | os.PathLike[str], **changes: Any) -> VariationalModel:
    """Return the model that a run trained. `changes` are settings of its config, and the user's own parts."""
    folder, config_class = Path(run), model_class.config_class
    record = read_record(folder) or {}
    stored = model_settings_of_run(record) if "settings" in record else {}
    if stored.get("model_type") != config_class.model_type:
        raise DvpfError(
            f"{run} holds no {model_class.title}, but a run of {stored.get('model_type', 'no known model')}. "
            "Load it with that model's class, or load its funnel alone with AutoModel."
        )
    changes = {name: value for name, value in changes.items() if name not in _OF_A_DOWNLOAD}
    dtype = changes.pop("dtype", "auto")
    settings = {name: changes.pop(name) for name in config_class.own_settings() if name in changes}
    own_encoder = {ENCODER: changes.pop(ENCODER)} if ENCODER in changes else {}
    funnel = load_network(folder, ENCODER, **own_encoder)
    saved = {name: load_network(folder, name) for name in AUXILIARY if (folder / name / CONFIG).exists()}
    config = config_class.for_funnel(funnel, stored)
    config.update(settings)
    model = model_class(config, is_restored=True, encoder=funnel, **(saved | changes))
    for name, network in model.networks.items():
        if name != ENCODER and name not in saved:
            if not (folder / name / WEIGHTS).exists():
                raise DvpfError(f"{run} lacks its {name}. Give the whole folder that training wrote.")
            _load_weights(network, folder / name)
    model.name_or_path = str(run)
    if dtype != "auto":
        model.to(getattr(torch, str(dtype).removeprefix("torch.")))
    return model.eval()
