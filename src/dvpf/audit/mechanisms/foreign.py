"""What the mechanisms that dvpf did not train have in common."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from dvpf.attacks.views import as_features
from dvpf.audit.data import AuditData
from dvpf.audit.mechanisms.base import Arrays, Mechanism
from dvpf.audit.metadata import ForeignKind, FunnelFacts
from dvpf.data.blinding import check_blocks, refuse_unstated_blinding
from dvpf.data.importers.vectors import check_width
from dvpf.data.splits import subsample
from dvpf.errors import DvpfError
from dvpf.statistics.dependence import LEAST_ROWS, are_related

CHECKED_ROWS = 2000
_SHARE_OF_PURE_NOISE = 0.9  # of the variance; the rest allows for luck
_ROUNDING = 1e-3  # of the spread; float32 sums differ by less when the batch changes
_MOST_LOST_TO_FLOAT32 = 0.01  # of a coordinate's spread


class Foreign(Mechanism):
    kind: ClassVar[ForeignKind]
    name: str
    stated_blocks: int | None = None  # by its metadata, a stamp or the user

    @property
    def blocks(self) -> int:
        return self.stated_blocks or 0

    def input_warnings(self, data: AuditData, raw: Arrays) -> list[str]:
        return [
            f"dvpf did not train {self.name}, so it cannot know which rows did. A mechanism hides its training rows "
            "better than new ones: check that the audit rows are not among them."
        ]

    def fingerprint(self, released: Arrays) -> str:
        """Of its releases of the test rows, for want of weights."""
        return hashlib.sha256(released["test"].tobytes()).hexdigest()[:16]

    def facts(self, released: Arrays, release: str, doubts: Iterable[str]) -> FunnelFacts:
        check_blocks(self.name, released["test"].shape[1], self.blocks)
        if self.stated_blocks is None:
            refuse_unstated_blinding(self.name, released["test"])
        return FunnelFacts(
            kind=self.kind,
            name=self.name,
            fingerprint=f"{self.kind}-{self.fingerprint(released)}",
            latent_dim=released["test"].shape[1],
            release=release,
            epsilon=None,
            delta=None,
            blocks=self.blocks,
            doubts=list(doubts),
        )


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    scale = max(first.std(0).max(), _ROUNDING * np.abs(first).max())
    return first.shape != second.shape or bool(np.abs(first - second).max() > _ROUNDING * scale)


class Runnable(Foreign):
    """One that can be run on any rows."""

    @abstractmethod
    def run(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Its output, unchecked."""

    def _checked(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        z = self.run(x, rng)
        if z.ndim != 2 or len(z) != len(x) or z.dtype.kind not in "fiub":
            raise DvpfError(
                f"{self.name} gave {z.dtype} of shape {z.shape} for {len(x):,} rows. It must give real numbers of "
                f"shape ({len(x)}, width): one vector for each row, in the same order."
            )
        check_width(z.shape[1], self.name)
        with np.errstate(over="ignore"):
            narrow = np.array(z, np.float32, order="C")  # a copy, since it may reuse its buffer
        # Attackers would read nothing in a coordinate that rounding has flattened, though its holder could.
        if z.dtype != np.float32 and np.isfinite(narrow).all():
            spread = np.ptp(z.astype(np.float64), axis=0)
            is_flattened = (np.abs(narrow - z).max(0) > _MOST_LOST_TO_FLOAT32 * spread) & (spread > 0)
            if is_flattened.mean() > 0.5:
                raise DvpfError(
                    f"The outputs of {self.name} differ too little from one another for float32, in which the audit "
                    "works. Centre and scale them."
                )
        return narrow

    def release(self, data: AuditData, raw: Arrays, rng: np.random.Generator) -> Arrays:
        # In one call: a map that it fits or draws anew each time would differ between the attack and the test rows,
        # and attackers would then read nothing, whatever the releases hold.
        z = self._checked(np.concatenate(list(raw.values())), rng)
        ends = np.cumsum([len(x) for x in raw.values()])
        released = dict(zip(raw, np.split(z, ends[:-1]), strict=True))
        for name, rows in released.items():
            is_broken = ~np.isfinite(rows).all(1)
            if is_broken.any():
                part = data.parts[name]
                raise DvpfError(
                    f"{self.name} gave NaN or infinite values for {part.table.place(int(part.rows[is_broken][0]))}. "
                    "Mend it, or drop such rows."
                )
        return released

    def _shuffles(self, x: np.ndarray, z: np.ndarray, rng: np.random.Generator) -> bool:
        """Pure noise is unrelated to its rows too, but it varies as much when all the rows are one."""
        rows = subsample(len(x), CHECKED_ROWS, 0)
        if len(rows) < LEAST_ROWS or are_related(as_features(x[rows]), z[rows]):
            return False
        of_one_row = self._checked(x[:1].repeat(len(rows), 0), rng)
        return bool(of_one_row.var(0).sum() < _SHARE_OF_PURE_NOISE * z[rows].var(0).sum())

    def describe(self, data: AuditData, raw: Arrays, released: Arrays) -> FunnelFacts:
        """Two more calls, with the test rows in reverse, show whether it is random or depends on the batch."""
        rng = np.random.default_rng(0)
        first, second = (self._checked(raw["test"][::-1].copy(), rng)[::-1] for _ in range(2))
        if _differ(first, second):
            doubt = (
                f"The outputs of {self.name} depend on the rows, but show no relation to the row in their own place. "
                "Attackers then learn the wrong labels, and anything seems hidden. Make it keep the rows' order."
            )
            return self.facts(released, "sample", [doubt] if self._shuffles(raw["test"], first, rng) else ())
        doubt = (
            f"A row gets another release from {self.name} in another batch or order, so the figures hold only for "
            "rows that are released together. Fit it beforehand, keep the rows' order, and do not seed its noise anew "
            "in each call."
        )
        return self.facts(released, "mean", [doubt] if _differ(released["test"], first) else ())
