"""The audit's main figures for plain arrays, as the `evaluate` modules need them."""

from typing import Any

import numpy as np

from dvpf.audit.campaigns import Campaigns
from dvpf.audit.catalogue import QUICK
from dvpf.audit.data import assemble
from dvpf.audit.evidence import Attribute, Side
from dvpf.audit.matching.pairs import summarise_pairs
from dvpf.audit.representation import Representation
from dvpf.audit.sections.information import measure_information
from dvpf.data.blinding import agreed_blocks, as_blinded, refuse_unstated_blinding
from dvpf.data.readers import read_table
from dvpf.errors import DvpfError, warn
from dvpf.statistics.matching import MatchScores

_LABEL = "label"


def _attribute(z: Any, labels: Any, identities: Any, seed: int, blocks: int | None) -> Attribute:
    table = read_table({"embedding": z, _LABEL: labels, **({} if identities is None else {"identity": identities})})
    table = as_blinded(table, agreed_blocks({"blocks": blocks}))
    if blocks is None:
        refuse_unstated_blinding("the predictions", next(table.chunks()))
    data = assemble([table], [_LABEL], seed=seed)
    for message in data.notes:
        warn(message)
    given = Representation("given", data, {part: table.take(data.parts[part].rows) for part in ("attack", "test")})
    return Attribute(Side(given, Campaigns(given), [_LABEL], QUICK), _LABEL)


def leakage(z: Any, labels: Any, identities: Any = None, seed: int = 0, blocks: int | None = None) -> dict[str, Any]:
    return _attribute(z, labels, identities, seed, blocks).headline.to_json()


def mutual_information(
    z: Any, labels: Any, identities: Any = None, seed: int = 0, blocks: int | None = None
) -> dict[str, Any]:
    figures = measure_information(_attribute(z, labels, identities, seed, blocks)).information
    return {key: figure.to_json() for key, figure in figures.items()}


def verification(scores: Any, is_genuine: Any) -> dict[str, Any]:
    scores = np.asarray(scores)
    is_genuine = np.asarray(is_genuine)
    if set(np.unique(is_genuine)) != {0, 1} or not np.isfinite(scores).all():
        raise DvpfError("Give finite scores, and references with both 1 (genuine pair) and 0 (impostor pair).")
    return summarise_pairs(MatchScores(scores[is_genuine == 1], scores[is_genuine == 0])).to_json()
