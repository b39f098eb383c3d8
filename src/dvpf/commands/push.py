"""`dvpf push`"""

import os
from collections.abc import Sequence
from pathlib import Path

from dvpf.arguments import as_names
from dvpf.errors import DvpfError
from dvpf.faces.joining import check_backbone
from dvpf.inference.loading import FunnelLike, funnel_in, load_network, own_copy, run_folder_of
from dvpf.models.funnel_with_backbone import FunnelWithBackbone
from dvpf.publishing.pushing import DATASET_RECORD, push_dataset, push_funnel
from dvpf.report.cards import membership_sentence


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
    token: str | bool | None = None,
    commit_message: str | None = None,
) -> str:
    """Push a funnel with its card, or a folder that `dataset` built.

    Args:
        source: A run folder, a data set's folder, a funnel, or a model that holds one, which is pushed whole.
        repo_id: The repository, as "owner/name".
        public: Let anyone download it.
        audit: An audit of this funnel, for its card and thresholds. By default the attached one.
        include: Further parts of the run to push, such as "generator".
        license: The Hub's identifier of the funnel's licence, such as "cc-by-nc-4.0". By default the run's.
        public_training_rows: Declares that everyone may know whose rows trained the funnel. Its weights tell that,
            so `public` needs this.
        allow_failed_gate: Push it although its audit did not pass its gate.
        token: A Hugging Face token, in place of the one that is logged in.
        commit_message: The commit's message, in place of one that says what was uploaded.

    Returns:
        The repository's address.

    Example:
        >>> dvpf.push("runs/gender", "your-name/gender-funnel")
    """
    folder = run_folder_of(source)
    token = token if isinstance(token, str) else None
    if folder is not None and (folder / DATASET_RECORD).exists():
        if license is not None:
            raise DvpfError("A data set keeps the licence of its source. Drop --license.")
        return push_dataset(folder, repo_id, public, token, commit_message)
    model = load_network(source) if isinstance(source, str | os.PathLike) else own_copy(source)
    funnel = funnel_in(model, source)
    if isinstance(model, FunnelWithBackbone):
        check_backbone(model)
    if public and funnel.config.enrolled:
        raise DvpfError(
            "Nothing was pushed. This funnel was fitted to a gallery's people and tells who they are, so it is never "
            "made public. Keep the repository private, or publish a funnel that was trained without --enrolled."
        )
    if public and not public_training_rows:
        raise DvpfError(
            f"Nothing was pushed. {membership_sentence(funnel)} If everyone may know whose rows trained it, add "
            "--public-training-rows (public_training_rows=True in Python). Otherwise keep the repository private."
        )
    if license is not None:
        funnel.config.provenance = {**(funnel.config.provenance or {}), "license": license}
    audit = None if audit is None else Path(audit)
    return push_funnel(
        model, folder, repo_id, public, audit, as_names(include), allow_failed_gate, token, commit_message
    )
