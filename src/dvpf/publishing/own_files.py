"""Which files of a repository dvpf put there, and so may delete when a later push leaves them out."""

from pathlib import Path

from dvpf import models
from dvpf.models.measured import ATTACHED_AUDIT
from dvpf.models.parts import AUXILIARY
from dvpf.publishing.checkpoints import HUB_FOLDER
from dvpf.training.engine.trackers import LOSS_LOG
from dvpf.training.run_folder import CONFIG, RECIPE, RECORD, TRAINING_ROWS

_RECORDS = (ATTACHED_AUDIT, LOSS_LOG, RECIPE, RECORD, TRAINING_ROWS)
_SPLITS = ("train.parquet", "validation.parquet", "test.parquet")


def is_part_of_a_run(name: str) -> bool:
    folder, _, file = name.rpartition("/")
    is_code = file.endswith(".py") and file != "__init__.py" and Path(models.__file__).with_name(file).exists()
    if not folder:
        return is_code or file in _RECORDS
    if folder in AUXILIARY:
        return is_code or file in (CONFIG, "model.safetensors")
    return name.startswith(f"{HUB_FOLDER}/")


def is_split(name: str) -> bool:
    return name in _SPLITS
