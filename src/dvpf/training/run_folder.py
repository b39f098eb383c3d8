"""A run on disk: the funnel alone at the root, each other network in a subfolder, and local records."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from accelerate import Accelerator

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
)
from dvpf.data.importers.array_files import map_npy
from dvpf.data.outputs import LOCK_PREFIX, locked_folder
from dvpf.errors import DvpfError
from dvpf.inference.loading import quiet_transformers, save_in_subfolder
from dvpf.models.base import DvpfModel
from dvpf.training.engine.checkpoint import CHECKPOINT
from dvpf.training.engine.trackers import LOSS_LOG
from dvpf.training.objectives.steps import ENCODER
from dvpf.training.recipe import Recipe, merged

FORMAT_VERSION = 1
CONFIG = "config.json"  # written last, so it marks a finished run
CARD = "README.md"
RECIPE = "recipe.yaml"
RECORD = "run.json"
LIMITS = "limits.json"  # of a search, until it has met them
FITTED = "fitted"  # the encoder after the stages without gradients, until the run is finished
TRAINING_ROWS = "training_rows.npy"

# Of the funnels whose folder was not kept. They are no attribute of a funnel, so that a pickle does not carry them off.
UNSAVED_TRAINING_ROWS: WeakKeyDictionary[Any, tuple[np.ndarray | None, bool]] = WeakKeyDictionary()


def is_finished(folder: Path) -> bool:
    return (folder / CONFIG).exists()


def check_free(folder: Path, resume: bool) -> None:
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
    if changed := [name for name, value in stored.items() if json.loads(json.dumps(settings.get(name))) != value]:
        raise DvpfError(
            f"{folder} was started with a different {', '.join(changed)}. "
            "Repeat the first command, or choose a new --output-dir."
        )


def check_same_run(folder: Path, stored: dict[str, Any], settings: dict[str, Any]) -> None:
    """A setting that was added after the run began counts at its default."""
    if "weights" in stored:
        stored = merged(json.loads(json.dumps(asdict(Recipe()))), stored)
        # A change of bins that matters changes the data's digest and the task, which are compared anyway.
        stored |= {"format_version": settings["format_version"], "bins": settings["bins"]}
    check_same_settings(folder, stored, settings)


@contextmanager
def opened(output_dir: str | os.PathLike[str] | None, resume: bool, accelerator: Accelerator) -> Iterator[Path]:
    """The folder to train into. Without `output_dir` it is a temporary one."""
    if output_dir is None and accelerator.num_processes > 1:
        raise DvpfError("Several ranks need an output_dir that all of them can read.")
    with locked_folder(output_dir) if output_dir else unkept_folder() as folder:
        check_free(folder, resume)
        if accelerator.is_main_process:
            clear_scratch(folder)
        accelerator.wait_for_everyone()
        yield folder


def clear_scratch(folder: Path) -> None:
    for leftover in list(folder.rglob(f"{SCRATCH_PREFIX}*")):
        if not leftover.name.startswith(LOCK_PREFIX):
            remove(leftover)


def begin(folder: Path, recipe: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    close_to_others(folder)
    # First, because it marks the folder as a run's; a recipe.yaml may be the user's own.
    (folder / LOSS_LOG).touch(FILE_MODE)
    with atomic_path(folder / RECIPE) as staged:
        staged.write_text(recipe)


def save_run(
    folder: Path,
    networks: Mapping[str, DvpfModel],
    record: dict[str, Any],
    fingerprints: np.ndarray,
    card: str | None = None,
) -> None:
    with atomic_files(folder, last=CONFIG) as staged, quiet_transformers():
        networks[ENCODER].save_pretrained(staged)
        for name in networks.keys() - {ENCODER}:
            save_in_subfolder(networks[name], staged, name)
        (staged / RECORD).write_text(json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2))
        if card is not None:
            (staged / CARD).write_text(card, encoding="utf-8")
        np.save(staged / TRAINING_ROWS, fingerprints)


def read_record(folder: Path) -> dict[str, Any] | None:
    return read_json(folder / RECORD, FORMAT_VERSION) if (folder / RECORD).exists() else None


def read_training_rows(folder: Path) -> np.ndarray | None:
    return np.array(map_npy(folder / TRAINING_ROWS)) if (folder / TRAINING_ROWS).exists() else None


def recipe_format(folder: Path) -> int | None:
    """The format version of the recipe with which a run was begun."""
    found = (folder / RECIPE).exists() and re.search(r"^format_version: (\d+)$", (folder / RECIPE).read_text(), re.M)
    return int(found[1]) if found else None


def was_begun_as_a_projection(folder: Path) -> bool:
    """Earlier releases fitted one for --model dispf and genpf too."""
    starts = r"^start: (mixture|projection)$"
    return (folder / RECIPE).exists() and bool(re.search(starts, (folder / RECIPE).read_text(), re.M))


def keep_training_rows(funnel: Any, folder: Path) -> None:
    """Before a temporary folder goes, so that an audit still recognises the rows that trained its funnel."""
    UNSAVED_TRAINING_ROWS[funnel] = (read_training_rows(folder), knows_all_training_rows(folder))


def knows_all_training_rows(folder: Path) -> bool:
    """Not if the run, or one that it started from, came without that record."""
    return (folder / TRAINING_ROWS).exists() and bool((read_record(folder) or {}).get("knows_all_training_rows", True))
