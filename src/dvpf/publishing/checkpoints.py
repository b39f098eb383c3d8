"""An unfinished run's state in a Hub repository, so that another machine can go on with it."""

import shutil
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError

from dvpf.data.atomic import atomic_files, scratch_in
from dvpf.errors import DvpfError
from dvpf.publishing.client import reason_for
from dvpf.training.engine.checkpoint import CHECKPOINT
from dvpf.training.engine.trackers import LOSS_LOG
from dvpf.training.run_folder import FITTED, RECIPE

HUB_FOLDER = "last-checkpoint"
# Only these names travel, in either direction: no code, and no fingerprint of a training row.
_FILES = (
    CHECKPOINT,
    LOSS_LOG,
    RECIPE,
    *(f"{FITTED}/{name}" for name in ("config.json", "model.safetensors", "notes.json")),
)


def _copy(source: Path, target: Path) -> None:
    for name in _FILES:
        if (source / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)


def stage_checkpoint(run: Path, upload: Path) -> None:
    _copy(run, upload / HUB_FOLDER)


def _download(repo_id: str, folder: Path) -> None:
    api = HfApi()
    try:
        info = api.model_info(repo_id)
        present = {file.rfilename for file in info.siblings or ()}
        for name in present & {f"{HUB_FOLDER}/{name}" for name in _FILES}:
            api.hf_hub_download(repo_id, name, revision=info.sha, local_dir=folder)
    except RepositoryNotFoundError:
        return
    except Exception as error:  # the Hub client and its HTTP library share no base class
        raise DvpfError(
            f"The checkpoint in {repo_id} could not be fetched ({reason_for(error)}). Check the connection and the "
            "token, then repeat the command."
        ) from error


def fetch_checkpoint(repo_id: str, run: Path) -> bool:
    """Put the repository's checkpoint into the run folder, and say whether it had one."""
    with scratch_in(run, run) as downloads:
        _download(repo_id, downloads)
        if not (downloads / HUB_FOLDER / CHECKPOINT).exists():
            return False
        with atomic_files(run, last=CHECKPOINT) as staged:
            _copy(downloads / HUB_FOLDER, staged)
    return True
