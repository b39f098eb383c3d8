"""The audit's main figures for plain arrays, as the `evaluate` modules need them."""

from typing import Any

import numpy as np

from dvpf.audit.attackers import attack
from dvpf.audit.leakage import summarise
from dvpf.audit.measure import Side
from dvpf.audit.subject import assemble
from dvpf.audit.verification import Scores
from dvpf.data.readers import read_table
from dvpf.errors import DvpfError

_LABEL = "label"


def _side(z: Any, labels: Any, identities: Any, seed: int) -> Side:
    table = read_table({"embedding": z, _LABEL: labels, **({} if identities is None else {"identity": identities})})
    subject = assemble([table], [_LABEL], None, None, None, None, None, seed)
    return Side("given", subject, {part: table.take(subject.parts[part].rows) for part in ("attack", "test")})


def leakage(z: Any, labels: Any, identities: Any = None, seed: int = 0) -> dict[str, Any]:
    side = _side(z, labels, identities, seed)
    known, test = side.subject.parts["attack"].labels[_LABEL], side.subject.parts["test"]
    return summarise(
        test.labels[_LABEL].codes, attack(side.views, known.codes, len(known.classes)), known.classes, test.groups
    )


def mutual_information(z: Any, labels: Any, identities: Any = None, seed: int = 0) -> dict[str, Any]:
    return dict(_side(z, labels, identities, seed).attribute(_LABEL, is_thorough=False)["information"])


def verification(scores: Any, is_genuine: Any) -> dict[str, Any]:
    scores, is_genuine = np.asarray(scores), np.asarray(is_genuine)
    if set(np.unique(is_genuine)) != {0, 1} or not np.isfinite(scores).all():
        raise DvpfError("Give finite scores, and references with both 1 (genuine pair) and 0 (impostor pair).")
    return Scores(scores[is_genuine == 1], scores[is_genuine == 0]).summary()
