"""The face benchmark, scored by the runner behind `dvpf audit`, which here measures the raw rows only once.

DATA is a folder with fairface/{train,attack,test,validation}.parquet and lfw/{train,test}.parquet, from any backbone.
"""

from collections.abc import Sequence
from pathlib import Path

from dvpf.audit.catalogue import FULL
from dvpf.audit.data import assemble
from dvpf.audit.mechanisms.own import OwnFunnel
from dvpf.audit.results import Measurements
from dvpf.audit.runner import Auditor
from dvpf.data.readers import read_table
from dvpf.data.table import Table
from dvpf.models.release import FunnelBase


class FaceAudit:
    def __init__(
        self,
        data: Path,
        attributes: list[str],
        *,
        more_rows: Sequence[Table] = (),
        validation: bool = False,
        lfw_attack: bool = False,
    ) -> None:
        """The attacker holds fairface/attack and `more_rows`."""
        scored, pairs = ("validation", "train") if validation else ("test", "test")
        tables = [
            read_table(data / "fairface/attack.parquet"),
            *more_rows,
            read_table(data / f"fairface/{scored}.parquet"),
        ]
        rows = assemble(tables, attributes, verification=read_table(data / f"lfw/{pairs}.parquet"))
        scope = FULL.without("learning_curve", "other_attributes", "information")
        self._auditor = Auditor(rows, scope if lfw_attack else scope.without("scenarios", "inversion"))
        self._attributes = attributes

    def __call__(self, funnel: FunnelBase | None) -> Measurements:
        return self._auditor.run(None if funnel is None else OwnFunnel(funnel), self._attributes)[0].final


def costs(found: Measurements) -> dict[str, float]:
    scored = found.utility.verification
    assert scored is not None and scored.open_set is not None
    rates = {f"TMR at {fmr}": scored.at_fmr[fmr].tmr or 0.0 for fmr in ("1e-3", "1e-5")}
    return {name: 100 * value for name, value in {**rates, "open set": scored.open_set.identified}.items()}
