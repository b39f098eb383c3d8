"""Talk to the Hub: upload a folder as one commit, fetch a run's checkpoint, and explain whatever goes wrong."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from dvpf import models
from dvpf.data.atomic import atomic_files, scratch_in
from dvpf.errors import DvpfError, listing, warn
from dvpf.migrations import RETIRED_MODULES
from dvpf.models.parts import ATTACHED_AUDIT, AUXILIARY
from dvpf.training.run_folder import CHECKPOINT, CONFIG, FITTED, LOSS_LOG, RECIPE, RECORD, TRAINING_ROWS

HUB_FOLDER = "last-checkpoint"  # an unfinished run's state, so that another machine can go on with it
# Only these names travel, in either direction: no code, and no fingerprint of a training row.
_FITTED_FILES = [f"{FITTED}/{name}" for name in (CONFIG, "model.safetensors", "notes.json")]
_CHECKPOINT_FILES = (CHECKPOINT, LOSS_LOG, RECIPE, *_FITTED_FILES)
_RECORDS = (ATTACHED_AUDIT, LOSS_LOG, RECIPE, RECORD, TRAINING_ROWS)
_MODULES = {*(path.stem for path in Path(models.__file__).parent.glob("[!_]*.py")), *RETIRED_MODULES}
_SPLITS = ("train.parquet", "validation.parquet", "test.parquet")
_LONGEST_REASON = 600


def pushable_name(repo_id: str, token: str | None = None) -> str:
    """Return the name with its owner. Without one, a push would go to the token's account and a download would not."""
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise DvpfError(f"{repo_id!r} is not a repository name. Write it as owner/name.") from error
    if (token or get_token()) is None:
        raise DvpfError("There is no Hugging Face token, so nothing was pushed. Run `hf auth login`, or set HF_TOKEN.")
    if "/" in repo_id:
        return repo_id
    try:
        return HfApi(token=token).get_full_repo_name(repo_id)
    except Exception as error:  # the Hub client and its HTTP library share no base class
        raise DvpfError(
            f"{repo_id!r} has no owner, and the Hub did not say whose the token is ({_reason_for(error)}). "
            "Write it as owner/name."
        ) from error


def _reason_for(error: Exception) -> str:
    """Name the failure, in the Hub's own words if it gave any."""
    if isinstance(error, HfHubHTTPError):
        return ": ".join(filter(None, [f"HTTP {error.response.status_code}", _one_line(error.server_message or "")]))
    return type(error).__name__


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))[:_LONGEST_REASON].rstrip(".")


def _explain(error: Exception, repo_id: str) -> str:
    if isinstance(error, HfHubHTTPError):
        is_denied = error.response.status_code in (401, 403, 404)
        remedy = "Check that the token may write there" if is_denied else "Resolve that"
        return (
            f"The Hub refused the push to {repo_id} ({_reason_for(error)}). Your local files are unchanged. "
            f"{remedy}, then run `dvpf push`."
        )
    if isinstance(error.__cause__, HfHubHTTPError) and isinstance(error, ValueError):  # how the client reports a card
        return (
            f"The Hub rejected the card for {repo_id}, so nothing was pushed. {_one_line(str(error))}. Correct that "
            "(--license sets a funnel's licence), then run `dvpf push`."
        )
    return (
        f"The connection to the Hub failed while pushing {repo_id} ({_reason_for(error)}). Your local files "
        "are unchanged. Run `dvpf push` when it is back."
    )


def _wrong_visibility(repo_id: str, is_private: bool) -> DvpfError:
    if not is_private:
        return DvpfError(
            f"{repo_id} exists and is public, so nothing was pushed. Run `dvpf push --public`, or use another name."
        )
    return DvpfError(
        f"{repo_id} exists and is private, so nothing was pushed. Making it public would also show its history, which "
        "may hold a checkpoint. Push to a new name, drop --public, or change its visibility on the Hub yourself."
    )


def _is_ours(name: str, repo_type: str) -> bool:
    """Say whether dvpf put this file into the repository, and so may delete it when a later push leaves it out."""
    if repo_type == "dataset":
        return name in _SPLITS
    folder, _, file = name.rpartition("/")
    is_code = file.endswith(".py") and file.removesuffix(".py") in _MODULES
    if not folder:
        return is_code or file in _RECORDS
    if folder in AUXILIARY:
        return is_code or file in (CONFIG, "model.safetensors")
    return name.startswith(f"{HUB_FOLDER}/")


def upload(
    folder: Path,
    repo_id: str,
    repo_type: str,
    is_public: bool,
    message: str,
    *,
    only: Sequence[str] = (),
    temporary: str | None = None,
    token: str | None = None,
) -> str:
    """Upload the folder, or `only` some of its files, and return the repository's address.

    What an earlier push left there and this one lacks is deleted, with a warning unless it lies in `temporary`.
    """
    names = only or sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    api = HfApi(token=token)
    try:
        url = api.create_repo(repo_id, repo_type=repo_type, private=not is_public, exist_ok=True)
        found = api.repo_info(url.repo_id, repo_type=repo_type)
        if found.private is is_public:  # `private` means nothing to a repository that exists already
            raise _wrong_visibility(repo_id, is_private=is_public)
        present = [file.rfilename for file in getattr(found, "siblings", None) or ()]
        stale = [name for name in present if _is_ours(name, repo_type) and name not in names]
        # Not upload_folder, which may split its work: a failure would leave parts of two funnels side by side.
        api.create_commit(
            url.repo_id,
            [*map(CommitOperationDelete, stale), *(CommitOperationAdd(name, folder / name) for name in names)],
            repo_type=repo_type,
            commit_message=message,
        )
    except DvpfError:
        raise
    except Exception as error:  # the Hub client and its HTTP library share no base class
        raise DvpfError(_explain(error, repo_id)) from error
    if deleted := sorted({name.partition("/")[0] for name in stale} - {temporary}):
        warn(
            f"Deleted what an earlier push left in {repo_id} and this one does not hold: {listing(deleted, 30)}. "
            "It stays in the repository's history."
        )
    return str(url)


def copy_checkpoint(source: Path, target: Path) -> None:
    for name in _CHECKPOINT_FILES:
        if (source / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)


def _download(repo_id: str, folder: Path) -> None:
    api = HfApi()
    try:
        info = api.model_info(repo_id)
        present = {file.rfilename for file in info.siblings or ()}
        for name in present & {f"{HUB_FOLDER}/{name}" for name in _CHECKPOINT_FILES}:
            api.hf_hub_download(repo_id, name, revision=info.sha, local_dir=folder)
    except RepositoryNotFoundError:
        return
    except Exception as error:  # the Hub client and its HTTP library share no base class
        raise DvpfError(
            f"The checkpoint in {repo_id} could not be fetched ({_reason_for(error)}). Check the connection and the "
            "token, then repeat the command."
        ) from error


def fetch_checkpoint(repo_id: str, run: Path) -> bool:
    """Put the repository's checkpoint into the run folder, and say whether it had one."""
    with scratch_in(run, run) as downloads:
        _download(repo_id, downloads)
        if not (downloads / HUB_FOLDER / CHECKPOINT).exists():
            return False
        with atomic_files(run, last=CHECKPOINT) as staged:
            copy_checkpoint(downloads / HUB_FOLDER, staged)
    return True
