"""Upload one folder, and turn whatever goes wrong into a clear error."""

from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from dvpf.errors import DvpfError


def check_can_push(repo_id: str) -> None:
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise DvpfError(f"{repo_id!r} is not a repository name. Write it as owner/name.") from error
    if get_token() is None:
        raise DvpfError("There is no Hugging Face token, so nothing was pushed. Run `hf auth login`, or set HF_TOKEN.")


def upload(folder: Path, repo_id: str, repo_type: str, is_public: bool, message: str) -> str:
    """Returns the repository's address."""
    check_can_push(repo_id)
    api = HfApi()
    try:
        url = api.create_repo(repo_id, repo_type=repo_type, private=not is_public, exist_ok=True)
        # `private` means nothing to a repository that exists already.
        is_exposed = not is_public and api.repo_info(url.repo_id, repo_type=repo_type).private is False
        if not is_exposed:
            api.upload_folder(repo_id=url.repo_id, repo_type=repo_type, folder_path=folder, commit_message=message)
    except HfHubHTTPError as error:
        raise DvpfError(
            f"The Hub refused the push to {repo_id} (HTTP {error.response.status_code}). Your local files are "
            "unchanged. Check that the token may write there, then run `dvpf push`."
        ) from error
    except Exception as error:  # the Hub client and its HTTP library share no base class
        raise DvpfError(
            f"The connection to the Hub failed while pushing {repo_id} ({type(error).__name__}). Your local files "
            "are unchanged. Run `dvpf push` when it is back."
        ) from error
    if is_exposed:
        raise DvpfError(
            f"{repo_id} exists and is public, so nothing was pushed. Run `dvpf push --public`, or use another name."
        )
    return str(url)
