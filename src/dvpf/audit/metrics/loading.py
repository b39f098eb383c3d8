from pathlib import Path
from typing import Any

from dvpf.errors import DvpfError, listing

_NAMES = ("leakage", "mutual_information", "verification")


def load_metric(name: str) -> Any:
    """Open one of the audit's metrics as an `evaluate` module, from local files.

    Args:
        name: "leakage", "mutual_information" or "verification". The references of "mutual_information" are
            class numbers, for I(S;Z), or vectors, for I(X;Z). For blinded vectors, pass `blocks` to `compute`; the
            scores for "verification" come from `dvpf.compare`.

    Returns:
        The module.

    Example:
        >>> dvpf.load_metric("leakage").compute(predictions=z, references=classes)["strongest"]
    """
    if name not in _NAMES:
        raise DvpfError(f"There is no metric {name!r}. Choose among {listing(_NAMES)}.")
    import evaluate

    return evaluate.load(str(Path(__file__).parent / name))
