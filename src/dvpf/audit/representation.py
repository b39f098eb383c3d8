"""An audit's rows in one form: raw, or as a mechanism released them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dvpf.attacks.inversion import with_recovered_signs
from dvpf.attacks.views import Blinding, Views, as_features
from dvpf.audit.data import AuditData
from dvpf.audit.measurements import FunnelMetadata
from dvpf.audit.mechanisms import Arrays, Mechanism
from dvpf.data.stamps import blocks_of
from dvpf.statistics.comparison import Compare, comparison_for
from dvpf_gallery.scores import summed


@dataclass(frozen=True)
class Release:
    """How a representation was made from another."""

    mechanism: Mechanism
    facts: FunnelMetadata
    raw: "Representation"
    rng: np.random.Generator
    unblinded: Arrays | None = None  # the releases with their signs, if they are blinded

    def averaged(self, count: int) -> Views | None:
        """The means of so many releases of each row. None if they are all alike, or no more can be had."""
        if not self.facts.is_random or self.facts.release == "unknown":
            return None
        raw = {part: self.raw.arrays[part] for part in ("attack", "test")}
        draws = [self.mechanism.release(self.raw.data, raw, self.rng) for _ in range(count)]
        blocks = self.mechanism.blocks
        repeats = (np.stack([as_features(draw[part]) for draw in draws], 1) for part in raw)
        known, query = (summed(rows, blocks=blocks) / count for rows in repeats)
        if blocks:
            known = with_recovered_signs(known, self.raw.features["attack"], blocks)
        return Views(known, query, Blinding(blocks, has_signs=True))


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

    @property
    def for_attackers(self) -> Arrays:
        """The features, with their signs if they are blinded and those can be had. `Views` blinds the rows to read."""
        return self.release.unblinded if self.release and self.release.unblinded else self.features

    @property
    def blinding(self) -> Blinding:
        return Blinding(self.blocks, has_signs=self.release is not None)

    @cached_property
    def views(self) -> Views:
        return Views(self.for_attackers["attack"], self.for_attackers["test"], self.blinding)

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
        signed = mechanism.unblinded(self.arrays, released, np.random.default_rng(seed)) if mechanism.blocks else None
        return Representation("released", self.data, released, Release(mechanism, facts, self, rng, signed))
