"""`dvpf push`"""

import os
from collections.abc import Sequence
from pathlib import Path

from dvpf.errors import DvpfError, as_names
from dvpf.inference.loading import FunnelLike, load_funnel, run_folder_of
from dvpf.publishing.pushing import DATASET_RECORD, push_dataset, push_funnel


def push(
    source: FunnelLike,
    repo_id: str,
    *,
    public: bool = False,
    audit: str | os.PathLike[str] | None = None,
    include: str | Sequence[str] = (),
    license: str | None = None,
    public_training_rows: bool = False,
    allow_failed_gate: bool = False,
) -> str:
    """Push a funnel with its card, or a folder that `dataset` built.

    Args:
        source: A run folder, a loaded funnel or a data set's folder.
        repo_id: The repository, as "owner/name".
        public: Let anyone download it.
        audit: An audit of this funnel, for its card and thresholds. By default the attached one.
        include: Further parts of the run to push, such as "generator".
        license: The Hub's identifier of the funnel's licence, such as "cc-by-nc-4.0". By default the run's.
        public_training_rows: Declares that everyone may know whose rows trained the funnel. Its weights tell that,
            so `public` needs this.
        allow_failed_gate: Push it although its audit did not pass its gate.

    Returns:
        The repository's address.

    Example:
        >>> dvpf.push("runs/gender", "your-name/gender-funnel")
    """
    folder = run_folder_of(source)
    if folder is not None and (folder / DATASET_RECORD).exists():
        if license is not None:
            raise DvpfError("A data set keeps the licence of its source. Drop --license.")
        return push_dataset(folder, repo_id, public)
    return push_funnel(
        load_funnel(source),
        folder,
        repo_id,
        public,
        None if audit is None else Path(audit),
        as_names(include),
        license_id=license,
        public_training_rows=public_training_rows,
        allow_failed_gate=allow_failed_gate,
    )
