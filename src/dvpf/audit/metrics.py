"""The audit's main figures for plain arrays. `evaluate_modules` wraps them."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from dvpf.audit.data import assemble
from dvpf.audit.runner import measure
from dvpf.audit.vectors import AuditedVectors, Scope
from dvpf.audit.verification import summarise_pairs
from dvpf.data.labels import class_key
from dvpf.data.readers import read_table
from dvpf.data.screening import agreed_blocks, as_blinded, refuse_unstated_blinding
from dvpf.errors import DvpfError, listing, warn
from dvpf.statistics.matching import MatchScores

_LABEL = "label"
_CLASS_NAMES = {"leakage": "Leakage", "mutual_information": "MutualInformation", "verification": "Verification"}
_GENUINE = ("1", "true", "genuine", "target")
_IMPOSTOR = ("0", "false", "impostor", "nontarget")


def metric_path(name: str) -> str:
    """Return the path by which `evaluate.load` finds one of the audit's metrics, without the Hub.

    Args:
        name: "leakage", "mutual_information" or "verification".

    Returns:
        The path of its script in the installed package.

    Example:
        >>> leakage = evaluate.load(dvpf.metric_path("leakage"))
    """
    if name not in _CLASS_NAMES:
        raise DvpfError(f"There is no metric {name!r}. Choose among {listing(_CLASS_NAMES)}.")
    return str(Path(__file__).with_name("evaluate_modules") / f"{name}.py")


def load_metric(name: str) -> Any:
    """Return one of the audit's metrics as an `evaluate` module, which works offline.

    Args:
        name: "leakage", "mutual_information" or "verification". The references of "mutual_information" are
            classes, for I(S;Z), or vectors, for I(X;Z). For blinded vectors, pass `blocks` to `compute`; the
            scores for "verification" come from `dvpf.compare`.

    Returns:
        The module.

    Example:
        >>> dvpf.load_metric("leakage").compute(predictions=z, references=classes)["strongest"]
    """
    script = import_module(f"dvpf.audit.evaluate_modules.{Path(metric_path(name)).stem}")  # evaluate is slow to import
    return getattr(script, _CLASS_NAMES[name])()


def _audited(z: Any, labels: Any, identities: Any = None, seed: int = 0, blocks: int | None = None) -> AuditedVectors:
    table = read_table({"embedding": z, _LABEL: labels, **({} if identities is None else {"identity": identities})})
    table = as_blinded(table, agreed_blocks({"blocks": blocks}))
    if blocks is None:
        refuse_unstated_blinding("the predictions", next(table.chunks()))
    data = assemble([table], [_LABEL], seed=seed)
    for message in data.notes:
        warn(message)
    return AuditedVectors(data, Scope(frozenset({"leakage", "information"})))


def leakage_of(z: Any, labels: Any, **options: Any) -> dict[str, Any]:
    vectors = _audited(z, labels, **options)
    return vectors.headline(_LABEL, vectors.scores(_LABEL)).to_json()


def mutual_information_of(z: Any, labels: Any, **options: Any) -> dict[str, Any]:
    figures = measure(_audited(z, labels, **options), [_LABEL]).leakage[_LABEL].information
    return {key: figure.to_json() for key, figure in figures.items()}


def verification_of(scores: Any, references: Any) -> dict[str, Any]:
    scores = np.asarray(scores)
    names, codes = np.unique(references, return_inverse=True)
    kinds = [1 if key in _GENUINE else 0 if key in _IMPOSTOR else None for key in map(class_key, names)]
    if set(kinds) != {0, 1} or not np.isfinite(scores).all():
        raise DvpfError(
            "Give finite scores, and references with both 1 (genuine pair) and 0 (impostor pair), or those two names. "
            f"The references are {listing(names, 5)}."
        )
    is_genuine = np.array(kinds, bool)[codes]
    return summarise_pairs(MatchScores(scores[is_genuine], scores[~is_genuine])).to_json()
