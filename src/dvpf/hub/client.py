"""Upload one folder, and turn whatever goes wrong into a clear error."""

import glob
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from dvpf.errors import DvpfError

_LONGEST_REASON = 600


def check_can_push(repo_id: str) -> None:
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise DvpfError(f"{repo_id!r} is not a repository name. Write it as owner/name.") from error
    if get_token() is None:
        raise DvpfError("There is no Hugging Face token, so nothing was pushed. Run `hf auth login`, or set HF_TOKEN.")


def reason_for(error: Exception) -> str:
    """In the Hub's own words, if it gave any."""
    if isinstance(error, HfHubHTTPError):
        return ": ".join(filter(None, [f"HTTP {error.response.status_code}", _one_line(error.server_message or "")]))
    return type(error).__name__


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))[:_LONGEST_REASON].rstrip(".")


def _explain(error: Exception, repo_id: str) -> str:
    if isinstance(error, HfHubHTTPError):
        remedy = (
            "Check that the token may write there" if error.response.status_code in (401, 403, 404) else "Resolve that"
        )
        return (
            f"The Hub refused the push to {repo_id} ({reason_for(error)}). Your local files are unchanged. "
            f"{remedy}, then run `dvpf push`."
        )
    if isinstance(error.__cause__, HfHubHTTPError) and isinstance(error, ValueError):  # how the client reports a card
        return (
            f"The Hub rejected the card for {repo_id}, so nothing was pushed. {_one_line(str(error))}. Correct that "
            "(--license sets a funnel's licence), then run `dvpf push`."
        )
    return (
        f"The connection to the Hub failed while pushing {repo_id} ({reason_for(error)}). Your local files "
        "are unchanged. Run `dvpf push` when it is back."
    )


def upload(
    folder: Path,
    repo_id: str,
    repo_type: str,
    is_public: bool,
    message: str,
    *,
    only: Sequence[str] = (),
    replaces: str | None = None,
) -> str:
    """Returns the repository's address. `only` names the files to send, and `replaces` a folder to clear there."""
    check_can_push(repo_id)
    api = HfApi()
    try:
        url = api.create_repo(repo_id, repo_type=repo_type, private=not is_public, exist_ok=True)
        # `private` means nothing to a repository that exists already.
        is_exposed = not is_public and api.repo_info(url.repo_id, repo_type=repo_type).private is False
        if not is_exposed:
            api.upload_folder(
                repo_id=url.repo_id,
                repo_type=repo_type,
                folder_path=folder,
                commit_message=message,
                allow_patterns=[glob.escape(name) for name in only] or None,
                delete_patterns=replaces and f"{replaces}/*",
            )
    except Exception as error:  # the Hub client and its HTTP library share no base class
        raise DvpfError(_explain(error, repo_id)) from error
    if is_exposed:
        raise DvpfError(
            f"{repo_id} exists and is public, so nothing was pushed. Run `dvpf push --public`, or use another name."
        )
    return str(url)
