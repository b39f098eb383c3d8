"""Tell a name on the Hugging Face Hub from a path that is missing."""

import os
import re
from pathlib import Path

from dvpf.errors import DvpfError, warn

HUB_PREFIX = "hf://"
_PREFIXED = re.compile(r"hf:/(?:(?:datasets|models)/(?=.*/))?(.*)")  # as a Path spells it, with one slash
_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/[\w.-]+)([:@][\w.:-]*)?", re.ASCII)
# The manual writes its outputs into these, and anyone may own an account of such a name.
_LOCAL_FOLDERS = ("runs", "audits", "data", "synthetic", "red")


def hub_name(source: str | os.PathLike[str]) -> str | None:
    """`owner/name`, with any `:config:split` or `@revision`, or None if `source` is a path.

    Call it just before the request: it warns when a name without the prefix is taken for the Hub's.
    """
    if prefixed := _PREFIXED.fullmatch(Path(source).as_posix()):
        if not (name := _NAME.fullmatch(prefixed[1])):
            raise DvpfError(f"{source} is not the name of a repository. Write it as {HUB_PREFIX}owner/name.")
        if Path(name["repository"]).exists():  # the Hub's libraries would read that in its place
            raise DvpfError(
                f"{source} is hidden by {Path(name['repository']).absolute()}. Give that path, or work in another "
                "folder to reach the Hub."
            )
        return name[0]
    name = _NAME.fullmatch(source if isinstance(source, str) else Path(source).as_posix())
    if not name or name["owner"].lower() in _LOCAL_FOLDERS or Path(name["owner"]).is_dir():
        return None
    warn(
        f"{name[0]} is not in the folder {Path.cwd()}, so the Hugging Face Hub is asked for it. If you mean the Hub, "
        f"write {HUB_PREFIX}{name[0]}."
    )
    return name[0]
