"""Choose what goes to the Hub. Uploads are put together in a temporary folder, so the local one is only read."""

import copy
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dvpf.data.atomic import read_json
from dvpf.errors import DvpfError, listing, warn
from dvpf.hub.attachment import ATTACHED_AUDIT, audit_of, audited_thresholds
from dvpf.hub.client import check_can_push, upload
from dvpf.loading import load_funnel, quiet_transformers
from dvpf.models.release import FunnelBase
from dvpf.progress import say
from dvpf.report.cards import model_card

DATASET_RECORD = "dataset.json"
DATASET_FORMAT = 1
_SECONDS_BETWEEN_PUSHES = 600


def _copy_named(run: Path | None, names: Sequence[str], staged: Path) -> None:
    present = sorted(entry.name for entry in run.iterdir() if entry.name[0] != ".") if run else []
    for name in names:
        if run is None or name not in present:
            raise DvpfError(f"--include {name}: the run has nothing of that name. It holds {listing(present, 30)}.")
        (shutil.copytree if (run / name).is_dir() else shutil.copyfile)(run / name, staged / name)


def push_funnel(
    funnel: FunnelBase,
    run: Path | None,
    repo_id: str,
    is_public: bool,
    audit: Path | None = None,
    include: Sequence[str] = (),
) -> str:
    check_can_push(repo_id)
    if audit is None and run is not None and (run / ATTACHED_AUDIT).exists():
        audit = run / ATTACHED_AUDIT
    metrics = None if audit is None else audit_of(funnel, audit)
    funnel = copy.deepcopy(funnel)
    if metrics is not None:
        funnel.config.thresholds = audited_thresholds(metrics) or funnel.config.thresholds
    with tempfile.TemporaryDirectory() as temporary, quiet_transformers():
        staged = Path(temporary)
        _copy_named(run, include, staged)
        funnel.save_pretrained(staged)
        (staged / "README.md").write_text(model_card(funnel, repo_id, metrics), encoding="utf-8")
        return upload(staged, repo_id, "model", is_public, f"Upload funnel {funnel.fingerprint()}")


def refuse_licensed(name: str) -> None:
    from dvpf.builders import BUILDERS

    if name in BUILDERS and not BUILDERS[name].may_be_shared:
        raise DvpfError(
            f"{BUILDERS[name].title} is licensed: neither its images nor its embeddings may be pushed. Keep it local."
        )


def push_dataset(folder: Path, repo_id: str, is_public: bool) -> str:
    record = read_json(folder / DATASET_RECORD, DATASET_FORMAT)
    refuse_licensed(record["dataset"])
    with tempfile.TemporaryDirectory() as temporary:
        for name in ("README.md", *(f"{split}.parquet" for split in record["rows"])):
            if not (folder / name).is_file():
                raise DvpfError(f"{folder / name} is missing. Build the data set again.")
            Path(temporary, name).symlink_to((folder / name).resolve())
        return upload(Path(temporary), repo_id, "dataset", is_public, "Upload data set")


class TrainingPublisher:
    """Pushes privately while a run trains, and once more when it is finished. Without a repository it does nothing."""

    def __init__(self, repo_id: str | None) -> None:
        if repo_id:
            check_can_push(repo_id)
        self._repo_id, self._last = repo_id, time.monotonic()

    def checkpoint(self, current_funnel: Callable[[], Any]) -> None:
        if self._repo_id and time.monotonic() - self._last >= _SECONDS_BETWEEN_PUSHES:
            try:
                push_funnel(current_funnel(), None, self._repo_id, is_public=False)
            except DvpfError as error:
                warn(f"{error} Training goes on.")
            self._last = time.monotonic()

    def finish(self, run: Path) -> None:
        if self._repo_id:
            say(f"Pushed to {push_funnel(load_funnel(run), run, self._repo_id, is_public=False)}")
