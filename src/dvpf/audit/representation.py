"""An audit's rows in one form: raw, or as a mechanism released them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dvpf.attacks.views import Views, as_features
from dvpf.audit.data import AuditData
from dvpf.audit.facts import FunnelFacts
from dvpf.audit.mechanisms.base import Arrays, Mechanism
from dvpf.data.stamps import blocks_of
from dvpf.statistics.comparison import Compare, comparison_for
from dvpf_gallery.scores import summed


@dataclass(frozen=True)
class Release:
    """How a representation was made from another."""

    mechanism: Mechanism
    facts: FunnelFacts
    raw: "Representation"
    rng: np.random.Generator

    def averaged(self, count: int) -> Views | None:
        """The means of so many releases of each row. None if they are all alike, or no more can be had."""
        if not self.facts.is_random or self.facts.release == "unknown":
            return None
        raw = {part: self.raw.arrays[part] for part in ("attack", "test")}
        draws = [self.mechanism.release(self.raw.data, raw, self.rng) for _ in range(count)]
        repeats = (np.stack([draw[part] for draw in draws], 1) for part in raw)
        return Views(*(summed(rows, blocks=self.mechanism.blocks) / count for rows in repeats))


@dataclass(frozen=True)
class Representation:
    name: str
    data: AuditData
    arrays: Arrays
    release: Release | None = None

    @property
    def raw(self) -> "Representation":
        """The rows that these were made from, or else these themselves."""
        return self.release.raw if self.release else self

    @cached_property
    def features(self) -> dict[str, np.ndarray]:
        return {part: as_features(array) for part, array in self.arrays.items()}

    @cached_property
    def views(self) -> Views:
        return Views(self.features["attack"], self.features["test"])

    @property
    def blocks(self) -> int:
        """In how many blocks these rows are blinded; 0 if they are not."""
        if self.release:
            return self.release.mechanism.blocks
        return max(blocks_of(part.table.stamp) for part in self.data.parts.values())

    @property
    def compare(self) -> Compare:
        return comparison_for(self.blocks)

    def through(self, mechanism: Mechanism, seed: int) -> "Representation":
        rng = np.random.default_rng(seed)  # these releases never leave the audit, so a known seed does no harm
        released = mechanism.release(self.data, self.arrays, rng)
        facts = mechanism.describe(self.data, self.arrays, released)
        return Representation("released", self.data, released, Release(mechanism, facts, self, rng))
