"""The audit's main figures for plain arrays, as the `evaluate` modules need them."""

from typing import Any

import numpy as np

from dvpf.audit.campaigns import Campaigns
from dvpf.audit.data import assemble
from dvpf.audit.measure import QUICK_DEPTH, measure_leakage
from dvpf.audit.representation import Representation
from dvpf.audit.verification import summarise_pairs
from dvpf.data.readers import read_table
from dvpf.errors import DvpfError
from dvpf.statistics.matching import MatchScores

_LABEL = "label"


def _side(z: Any, labels: Any, identities: Any, seed: int) -> Representation:
    table = read_table({"embedding": z, _LABEL: labels, **({} if identities is None else {"identity": identities})})
    data = assemble([table], [_LABEL], seed=seed)
    return Representation("given", data, {part: table.take(data.parts[part].rows) for part in ("attack", "test")})


def leakage(z: Any, labels: Any, identities: Any = None, seed: int = 0) -> dict[str, Any]:
    side = _side(z, labels, identities, seed)
    campaigns = Campaigns(side)
    return campaigns.headline(_LABEL, campaigns.scores(side, _LABEL)).to_json()


def mutual_information(z: Any, labels: Any, identities: Any = None, seed: int = 0) -> dict[str, Any]:
    side = _side(z, labels, identities, seed)
    return dict(measure_leakage(side, Campaigns(side), _LABEL, QUICK_DEPTH).to_json()["information"])


def verification(scores: Any, is_genuine: Any) -> dict[str, Any]:
    scores, is_genuine = np.asarray(scores), np.asarray(is_genuine)
    if set(np.unique(is_genuine)) != {0, 1} or not np.isfinite(scores).all():
        raise DvpfError("Give finite scores, and references with both 1 (genuine pair) and 0 (impostor pair).")
    return summarise_pairs(MatchScores(scores[is_genuine == 1], scores[is_genuine == 0])).to_json()
