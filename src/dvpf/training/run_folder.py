"""A run on disk: the funnel alone at the root, each other network in a subfolder, and local records."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from accelerate import Accelerator
from safetensors.torch import save_model

from dvpf.data.atomic import (
    FILE_MODE,
    SCRATCH_PREFIX,
    atomic_files,
    atomic_path,
    close_to_others,
    contents,
    read_json,
    remove,
    unkept_folder,
    write_json,
)
from dvpf.data.importers.arrays import map_npy
from dvpf.data.outputs import LOCK_PREFIX, locked_folder
from dvpf.errors import DvpfError
from dvpf.inference.loading import BEST_FOUND, WEIGHTS, quiet_transformers, run_folder_of, save_in_subfolder
from dvpf.migrations import RUN_FORMAT
from dvpf.models.own_parts import is_built_in
from dvpf.models.parts import ENCODER
from dvpf.models.release import FunnelBase
from dvpf.models.variational import VariationalModel

CONFIG = "config.json"  # written last, so it marks a finished run
CARD = "README.md"
RECIPE = "recipe.yaml"
RECORD = "run.json"
LOSS_LOG = "losses.jsonl"
CHECKPOINT = "checkpoint.safetensors"
TRIALS = "search"  # the runs of a search, until it ends
LIMITS = "limits.json"  # of a search, until it has met them
FITTED = "fitted"  # the encoder after its fit from statistics, until the run is finished
TRAINING_ROWS = "training_rows.npy"
ENROLLED_ROWS = "enrolled_rows.npy"

# Of the funnels whose folder was not kept. They are no attribute of a funnel, so that a pickle does not carry them off.
UNSAVED_TRAINING_ROWS: WeakKeyDictionary[Any, tuple[np.ndarray | None, bool]] = WeakKeyDictionary()
_UNSAVED_ENROLLED_ROWS: WeakKeyDictionary[Any, np.ndarray | None] = WeakKeyDictionary()


def is_finished(folder: Path) -> bool:
    return (folder / CONFIG).exists()


def _check_free(folder: Path, resume: bool) -> None:
    if not contents(folder):
        return
    if not any((folder / name).exists() for name in (LOSS_LOG, CHECKPOINT, RECORD, LIMITS)):
        raise DvpfError(f"{folder} holds other files. Choose a new or empty --output-dir.")
    if not resume:
        remedy = (
            "Choose another --output-dir." if is_finished(folder) else "Pass --resume, or choose another --output-dir."
        )
        raise DvpfError(f"{folder} already holds a run. {remedy}")


def check_same_settings(folder: Path, stored: Mapping[str, object], settings: Mapping[str, object]) -> None:
    """Raise a `DvpfError` that names each stored setting which is different now."""
    stored, settings = json.loads(json.dumps([stored, settings]))
    if changed := [name for name, value in settings.items() if name in stored and stored[name] != value]:
        raise DvpfError(
            f"{folder} was started with a different {', '.join(changed)}. "
            "Repeat the first command, or choose a new --output-dir."
        )


@contextmanager
def opened(output_dir: str | os.PathLike[str] | None, resume: bool, accelerator: Accelerator) -> Iterator[Path]:
    """Yield the folder to train into, locked. Without `output_dir` it is a temporary one."""
    if output_dir is None and accelerator.num_processes > 1:
        raise DvpfError("Several ranks need an output_dir that all of them can read.")
    with locked_folder(output_dir) if output_dir else unkept_folder() as folder:
        _check_free(folder, resume)
        if accelerator.is_main_process:
            _clear_scratch(folder)
        accelerator.wait_for_everyone()
        yield folder


def _clear_scratch(folder: Path) -> None:
    for leftover in list(folder.rglob(f"{SCRATCH_PREFIX}*")):
        if not leftover.name.startswith(LOCK_PREFIX):
            remove(leftover)


def begin(folder: Path, recipe: str) -> None:
    """Make the folder a run's, closed to other users and with its recipe, if it has one."""
    folder.mkdir(parents=True, exist_ok=True)
    close_to_others(folder)
    # First, because it marks the folder as a run's; a recipe.yaml may be the user's own.
    (folder / LOSS_LOG).touch(FILE_MODE)
    is_under_way = (folder / CHECKPOINT).exists() or (folder / TRIALS).exists()
    if recipe and not (is_under_way and (folder / RECIPE).exists()):  # a run keeps the recipe with which it was begun
        with atomic_path(folder / RECIPE) as staged:
            staged.write_text(recipe)


def _save_other_parts(model: VariationalModel, folder: Path) -> dict[str, Any]:
    """Save each network in its subfolder, and return the entries of run.json that make them one model again."""
    records = model.part_records()
    for name, network in model.networks.items():
        if not is_built_in(type(network)):  # its code is the user's, so only its weights are saved
            (folder / name).mkdir()
            save_model(network, str(folder / name / WEIGHTS))
            continue
        del records[name]
        if name != ENCODER:
            save_in_subfolder(network, folder, name)
    if not model.config.model_type:
        return {}
    return {"model_config": {"model_type": model.config.model_type, **model.config.settings(), "parts": records}}


def save_run(
    folder: Path,
    funnel: FunnelBase,
    model: VariationalModel | None,
    record: dict[str, Any],
    fingerprints: Mapping[str, np.ndarray],
    card: str,
) -> None:
    """Save the funnel, and beside it the other networks of the model that trained it."""
    with atomic_files(folder, last=CONFIG) as staged, quiet_transformers():
        funnel.save_pretrained(staged)
        if model is not None:
            record = record | _save_other_parts(model, staged)
        (staged / RECORD).write_text(json.dumps({"format_version": RUN_FORMAT, **record}, indent=2))
        (staged / CARD).write_text(card, encoding="utf-8")
        for name, rows in fingerprints.items():
            np.save(staged / name, rows)


def read_record(folder: Path) -> dict[str, Any] | None:
    return read_json(folder / RECORD, RUN_FORMAT) if (folder / RECORD).exists() else None


def read_training_rows(folder: Path, name: str = TRAINING_ROWS) -> np.ndarray | None:
    return np.array(map_npy(folder / name)) if (folder / name).exists() else None


def write_limits(folder: Path, limits: Mapping[str, float | None]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / LIMITS, {"format_version": RUN_FORMAT, **limits})


def read_limits(folder: Path) -> dict[str, Any]:
    """Return a record that holds the limits of the folder's search, or an empty one if there was no search."""
    if (folder / LIMITS).exists():
        return read_json(folder / LIMITS, RUN_FORMAT)
    return (read_record(folder) or read_record(folder / BEST_FOUND) or {}).get("search", {})


def keep_training_rows(funnel: Any, folder: Path) -> None:
    """Remember the training rows of a funnel that leaves its folder, so that an audit still recognises them."""
    UNSAVED_TRAINING_ROWS[funnel] = (read_training_rows(folder), knows_all_training_rows(folder))
    _UNSAVED_ENROLLED_ROWS[funnel] = read_training_rows(folder, ENROLLED_ROWS)


def training_rows_of(funnel: FunnelBase) -> tuple[np.ndarray | None, bool]:
    """Return the fingerprints that are known of a funnel's training rows, and whether they are all."""
    if funnel in UNSAVED_TRAINING_ROWS or (folder := run_folder_of(funnel)) is None:
        rows, are_all = UNSAVED_TRAINING_ROWS.get(funnel, (None, False))
    else:
        rows, are_all = read_training_rows(folder), knows_all_training_rows(folder)
    was_trained_since = funnel.config.impostors and not funnel.measured("impostors")
    return rows, are_all and not was_trained_since


def enrolled_rows_of(funnel: FunnelBase) -> np.ndarray | None:
    """Return the fingerprints of the gallery's rows that the funnel was fitted on, if its run has kept any."""
    if funnel in _UNSAVED_ENROLLED_ROWS or (folder := run_folder_of(funnel)) is None:
        return _UNSAVED_ENROLLED_ROWS.get(funnel)
    return read_training_rows(folder, ENROLLED_ROWS)


def knows_all_training_rows(folder: Path) -> bool:
    """Whether the run, and each that it started from, has a record of its training rows."""
    return (folder / TRAINING_ROWS).exists() and bool((read_record(folder) or {}).get("knows_all_training_rows", True))
