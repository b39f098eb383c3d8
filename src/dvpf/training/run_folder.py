"""A run on disk: the funnel alone at the root, each other network in a subfolder, and local records."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from dvpf.data.array_tables import map_npy
from dvpf.data.atomic import SCRATCH_PREFIX, atomic_files, atomic_path, contents, read_json, remove
from dvpf.errors import DvpfError
from dvpf.loading import quiet_transformers
from dvpf.objectives.steps import ENCODER
from dvpf.training.checkpoint import CHECKPOINT
from dvpf.training.trackers import LOSS_LOG

FORMAT_VERSION = 1
CONFIG = "config.json"  # written last, so it marks a finished run
RECIPE = "recipe.yaml"
RECORD = "run.json"
TRAINING_ROWS = "training_rows.npy"


def is_finished(folder: Path) -> bool:
    return (folder / CONFIG).exists()


def check_free(folder: Path, resume: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise DvpfError(f"{folder} is a file. Give a folder as --output-dir.")
    if not contents(folder):
        return
    if not any((folder / name).exists() for name in (LOSS_LOG, CHECKPOINT, RECORD)):
        raise DvpfError(f"{folder} holds other files. Choose a new or empty --output-dir.")
    if not resume:
        remedy = (
            "Choose another --output-dir." if is_finished(folder) else "Pass --resume, or choose another --output-dir."
        )
        raise DvpfError(f"{folder} already holds a run. {remedy}")


def clear_scratch(folder: Path) -> None:
    for leftover in list(folder.rglob(f"{SCRATCH_PREFIX}*")):
        remove(leftover)


def begin(folder: Path, recipe: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / LOSS_LOG).touch()  # first, because it marks the folder as a run's; a recipe.yaml may be the user's own
    with atomic_path(folder / RECIPE) as staged:
        staged.write_text(recipe)


def save_run(folder: Path, networks: dict[str, Any], record: dict[str, Any], fingerprints: np.ndarray) -> None:
    with atomic_files(folder, last=CONFIG) as staged, quiet_transformers():
        for name, network in networks.items():
            network.save_pretrained(staged if name == ENCODER else staged / name)
        (staged / RECORD).write_text(json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2))
        np.save(staged / TRAINING_ROWS, fingerprints)


def read_record(folder: Path) -> dict[str, Any] | None:
    return read_json(folder / RECORD, FORMAT_VERSION) if (folder / RECORD).exists() else None


def read_training_rows(folder: Path) -> np.ndarray | None:
    return np.array(map_npy(folder / TRAINING_ROWS)) if (folder / TRAINING_ROWS).exists() else None
