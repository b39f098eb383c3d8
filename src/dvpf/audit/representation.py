"""An audit's rows in one form: raw, or as a funnel released them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dvpf.attacks.views import Views, as_features
from dvpf.audit.data import AuditData
from dvpf.decoding import Decoder
from dvpf.models.release import FunnelBase
from dvpf.releasing import release_array


@dataclass(frozen=True)
class Release:
    """How a representation was made from another."""

    funnel: FunnelBase
    raw: "Representation"
    rng: np.random.Generator
    decoder: Decoder | None = None

    def draw(self, part: str) -> np.ndarray:
        z = release_array(self.funnel, self.raw.arrays[part], self.rng)
        return z if self.decoder is None else self.decoder(z)


@dataclass(frozen=True)
class Representation:
    name: str
    data: AuditData
    arrays: dict[str, np.ndarray]  # one per part of the data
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

    def through(self, funnel: FunnelBase, seed: int, decoder: Decoder | None = None) -> "Representation":
        # These releases never leave the audit, so a known seed does no harm.
        release = Release(funnel, self, np.random.default_rng(seed), decoder)
        return Representation("released", self.data, {part: release.draw(part) for part in self.arrays}, release)
