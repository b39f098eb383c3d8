"""Rows that something else has released already, each paired with its raw row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from dvpf.audit.data import AuditData
from dvpf.audit.mechanisms.base import Arrays
from dvpf.audit.mechanisms.foreign import CHECKED_ROWS, Foreign
from dvpf.audit.metadata import FunnelFacts
from dvpf.data.blinding import agreed_blocks, stamped_blocks
from dvpf.data.pairing import pair_rows
from dvpf.data.splits import subsample
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError
from dvpf.statistics.dependence import LEAST_ROWS, are_related

_POSITION = "\0position of the release"  # a column that rides along with the raw rows; no user's has this name


class FinishedRows(Foreign):
    kind = "table"

    def __init__(self, released: Sequence[Table], raw: Sequence[Table], key: str | None) -> None:
        """`raw` is every table of the audit, in the order of the command's options."""
        for table in released:
            if table.images is not None:
                raise DvpfError(f"{table.name} holds images, and --released takes vectors. Run `dvpf embed` on them.")
        self._source = ", ".join(Path(table.name).name for table in released)
        self.name = f"the mechanism behind {self._source}"
        self._released = concatenate(released, self._source)
        self.stated_blocks = agreed_blocks(stamped_blocks(released))
        self.sources = self._released.sources
        self._paired = list(zip(raw, pair_rows(raw, released, key), strict=True))

    def _positions(self, table: Table) -> np.ndarray | None:
        return next(positions for paired, positions in self._paired if paired is table)

    def covers(self, table: Table) -> bool:
        return self._positions(table) is not None

    def as_input(self, table: Table) -> Table:
        if (positions := self._positions(table)) is None:
            raise DvpfError(f"{self._source} has no release of any row of {table.name}. Add them with --released.")
        return replace(table, columns={**table.columns, _POSITION: pa.chunked_array([positions])})

    def release(self, data: AuditData, raw: Arrays, rng: np.random.Generator) -> Arrays:
        parts = {name: data.parts[name] for name in raw}
        return {
            name: self._released.take(part.table.column(_POSITION).to_numpy()[part.rows])
            for name, part in parts.items()
        }

    def _doubts(self) -> Iterator[str]:
        """Releases that are paired with the wrong rows get the wrong labels, and so seem to hide everything."""
        for table, positions in self._paired:
            if positions is None or len(table) < LEAST_ROWS or table.images is not None:
                continue
            rows = subsample(len(table), CHECKED_ROWS, 0)
            if not are_related(table.take(rows), self._released.take(positions[rows])):
                yield (
                    f"The releases paired with {Path(table.name).name} show no relation to its raw rows. Unless they "
                    "are almost pure noise, the key pairs the wrong rows, and then any mechanism seems to hide all."
                )

    def describe(self, data: AuditData, raw: Arrays, released: Arrays) -> FunnelFacts:
        return self.facts(released, "unknown", self._doubts())
