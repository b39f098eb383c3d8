"""The face benchmark, scored by the runner behind `dvpf audit`, which here measures the raw rows only once.

DATA is a folder with fairface/{train,attack,test,validation}.parquet and lfw/{train,test}.parquet, from any backbone.
"""

from collections.abc import Sequence
from pathlib import Path

from dvpf.audit.data import assemble
from dvpf.audit.measurements import Measurements
from dvpf.audit.mechanisms import OwnFunnel
from dvpf.audit.runner import run_audit
from dvpf.audit.vectors import AuditedVectors, Scope
from dvpf.data.readers import read_table
from dvpf.data.table import Table
from dvpf.models.release import FunnelBase

_HEADLINES = frozenset({"leakage", "utility", "verification"})


class FaceAudit:
    def __init__(
        self, tables: Sequence[Table], pairs: Table, attributes: list[str], attackers: tuple[str, ...] | None = None
    ) -> None:
        """The attackers learn from all the tables but the last, on which they are scored."""
        self._raw = AuditedVectors(assemble(tables, attributes, verification=pairs), Scope(_HEADLINES, attackers))

    @classmethod
    def of_fairface(cls, data: Path, attributes: list[str], validation: bool = False) -> "FaceAudit":
        scored, pairs = ("validation", "train") if validation else ("test", "test")
        tables = [read_table(data / f"fairface/{name}.parquet") for name in ("attack", scored)]
        return cls(tables, read_table(data / f"lfw/{pairs}.parquet"), attributes)

    def __call__(self, funnel: FunnelBase | None, attribute: str) -> Measurements:
        return run_audit(self._raw, None if funnel is None else OwnFunnel(funnel), [attribute])[0].final


def costs(found: Measurements) -> dict[str, float]:
    """In percent. A rate that the pairs are too few for is left out."""
    scored = found.utility.verification
    assert scored is not None
    rates = {f"TMR at {fmr}": scored.at_fmr[fmr].tmr for fmr in ("1e-3", "1e-5") if fmr in scored.at_fmr}
    rates["open set"] = None if scored.open_set is None else scored.open_set.identified
    return {name: 100 * value for name, value in rates.items() if value is not None}
