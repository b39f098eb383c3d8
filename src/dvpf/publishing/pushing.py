"""Choose what goes to the Hub. Uploads are put together in a temporary folder, so the local one is only read."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dvpf.data.atomic import read_json
from dvpf.errors import DvpfError, listing, warn
from dvpf.inference.loading import load_funnel, load_network, quiet_transformers, save_in_subfolder
from dvpf.inference.releasing import may_name_people
from dvpf.migrations import DATASET_FORMAT
from dvpf.models.holder import FunnelHolder
from dvpf.models.release import FunnelBase
from dvpf.models.whole_model import WholeModel
from dvpf.publishing.attachment import attached_audit, audit_of, check_gate, take_results
from dvpf.publishing.client import HUB_FOLDER, copy_checkpoint, fetch_checkpoint, pushable_name, upload
from dvpf.report.cards import model_card
from dvpf.runtime import say
from dvpf.training.run_folder import CARD, CHECKPOINT, CONFIG, is_finished

DATASET_RECORD = "dataset.json"
_SECONDS_BETWEEN_PUSHES = 600


def _copy_named(run: Path | None, names: Sequence[str], staged: Path) -> None:
    """Copy the parts of the run that --include names."""
    present = sorted(entry.name for entry in run.iterdir() if entry.name[0] != ".") if run else []
    for name in names:
        if run is None or name not in present:
            raise DvpfError(f"--include {name}: the run has nothing of that name. It holds {listing(present, 30)}.")
        if not (run / name).is_dir():
            shutil.copyfile(run / name, staged / name)
            continue
        shutil.copytree(run / name, staged / name)
        if (run / name / CONFIG).exists():  # saved anew, because an earlier release left its code out
            save_in_subfolder(load_network(run, name), staged, name)


def _withhold_names(model: WholeModel) -> None:
    """Number the classes that may be people, as the card does not name them either."""
    named = {
        column: classes for column, classes in model.config.task.classes.items() if may_name_people(column, classes)
    }
    numbered = {column: [str(number) for number in range(len(classes))] for column, classes in named.items()}
    if numbered != named:
        warn(f"The classes of {listing(named)} may be people, so the pushed model has numbers for their names.")
        model.name_classes(numbered)


def push_funnel(
    model: FunnelBase | FunnelHolder,
    run: Path | None,
    repo_id: str,
    is_public: bool,
    audit: Path | None = None,
    include: Sequence[str] = (),
    allow_failed_gate: bool = False,
    token: str | None = None,
    message: str | None = None,
    *,
    checkpoint_of: Path | None = None,
    clears_checkpoint: bool = False,
) -> str:
    """Push a funnel, or a model that has one, with its card and audit, and return the repository's address.

    The audit's results are written into `model`, so give a copy of one that a user holds.
    """
    funnel = load_funnel(model)
    metrics = attached_audit(funnel, run)
    metrics = metrics if audit is None else audit_of(funnel, audit)
    if metrics is not None:
        take_results(funnel, metrics)
    check_gate(funnel, allow_failed_gate)
    if isinstance(model, WholeModel):
        _withhold_names(model)
    repo_id = pushable_name(repo_id, token)
    with tempfile.TemporaryDirectory() as temporary, quiet_transformers():
        staged = Path(temporary)
        _copy_named(run, include, staged)
        model.save_pretrained(staged)
        (staged / CARD).write_text(model_card(funnel, repo_id, metrics, saved=model.config.to_dict()), encoding="utf-8")
        if checkpoint_of is not None:
            copy_checkpoint(checkpoint_of, staged / HUB_FOLDER)
        message = message or f"Upload funnel {funnel.fingerprint()}"
        replaced = HUB_FOLDER if clears_checkpoint or checkpoint_of else None
        return upload(staged, repo_id, "model", is_public, message, temporary=replaced, token=token)


def refuse_licensed(name: str) -> None:
    from dvpf.builders import BUILDERS

    if name in BUILDERS and not BUILDERS[name].may_be_shared:
        raise DvpfError(
            f"{BUILDERS[name].title} is licensed: neither its images nor its embeddings may be pushed. Keep it local."
        )


def push_dataset(
    folder: Path, repo_id: str, is_public: bool, token: str | None = None, message: str | None = None
) -> str:
    record = read_json(folder / DATASET_RECORD, DATASET_FORMAT)
    refuse_licensed(record["dataset"])
    names = [CARD, *(f"{split}.parquet" for split in record["rows"])]
    for name in names:
        if not (folder / name).is_file():
            raise DvpfError(f"{folder / name} is missing. Build the data set again.")
    repo_id = pushable_name(repo_id, token)
    return upload(folder, repo_id, "dataset", is_public, message or "Upload data set", only=names, token=token)


class TrainingPublisher:
    """Pushes privately while a run trains, and once more when it is finished. Without a repository it does nothing."""

    def __init__(self, repo_id: str | None, pushes_checkpoint: bool = False) -> None:
        self._repo_id = pushable_name(repo_id) if repo_id else None
        self._pushes_checkpoint = pushes_checkpoint
        self._last = time.monotonic()
        self._unpushed: Callable[[], FunnelBase] | None = None  # gives the funnel of a checkpoint that has not gone up

    def fetch(self, run: Path) -> None:
        """Bring the pushed checkpoint, unless the folder has a state of its own."""
        if not (self._repo_id and self._pushes_checkpoint) or is_finished(run) or (run / CHECKPOINT).exists():
            return
        if fetch_checkpoint(self._repo_id, run):
            say(f"Going on from the checkpoint in {self._repo_id}.")
        else:
            warn(
                f"{self._repo_id} holds no checkpoint that this token can read, so training starts from the beginning."
            )

    def _push_unfinished(self, run: Path, consequence: str) -> None:
        if not self._repo_id or self._unpushed is None:
            return
        try:
            state = run if self._pushes_checkpoint else None
            push_funnel(self._unpushed(), None, self._repo_id, is_public=False, checkpoint_of=state)
            self._unpushed = None
        except DvpfError as error:
            warn(f"{error} {consequence}")
        self._last = time.monotonic()

    def checkpoint(self, run: Path, current_funnel: Callable[[], FunnelBase]) -> None:
        self._unpushed = current_funnel
        if time.monotonic() - self._last >= _SECONDS_BETWEEN_PUSHES:
            self._push_unfinished(run, "Training goes on.")

    @contextmanager
    def training(self, run: Path) -> Iterator[None]:
        """Push when the block ends: the finished funnel, or the checkpoint that an interruption left."""
        try:
            yield
        except KeyboardInterrupt:
            if self._pushes_checkpoint:
                self._push_unfinished(run, "The newest checkpoint is on this machine only.")
            raise
        if self._repo_id:
            funnel = load_funnel(run)
            clears = self._pushes_checkpoint
            say(f"Pushed to {push_funnel(funnel, run, self._repo_id, is_public=False, clears_checkpoint=clears)}")
