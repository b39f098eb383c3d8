"""A funnel that dvpf trained."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dvpf.audit.data import AuditData
from dvpf.audit.information import complexity_bound
from dvpf.audit.mechanisms.base import Arrays, Mechanism, Origin
from dvpf.audit.metadata import FunnelFacts
from dvpf.data.table import Table
from dvpf.inference.decoding import Decoder
from dvpf.inference.input_checks import PopulationCheck, screen
from dvpf.inference.releasing import (
    as_input_of,
    cells_of,
    evaluating,
    in_batches,
    method_of,
    release_array,
    stamp_of,
    unblinded_array,
)
from dvpf.models.release import FunnelBase


@dataclass(frozen=True)
class OwnFunnel(Mechanism):
    funnel: FunnelBase
    origin: Origin = Origin()
    decoder: Decoder | None = None  # with one, X̂ is audited in place of Z

    @property
    def blocks(self) -> int:
        return int(self.funnel.config.blocks)

    def as_input(self, table: Table) -> Table:
        return as_input_of(self.funnel, table)

    def screen(self, table: Table) -> np.ndarray:
        return screen(self.funnel, table)

    def input_warnings(self, data: AuditData, raw: Arrays) -> list[str]:
        found = []
        if self.origin.rows is None:
            found.append(
                "This copy of the funnel has no record of its training rows. "
                "Check that the audit rows are not among them."
            )
        elif not self.origin.has_every_row:
            found.append(
                "The funnel started from one with no record of its training rows. Check that the audit rows "
                "are not among those."
            )
        for name in ("test", "second", "verification"):
            if name in raw:
                found += self._misfits(data, name, raw[name])
        return list(dict.fromkeys(found))

    def _misfits(self, data: AuditData, name: str, x: np.ndarray) -> list[str]:
        part = data.parts[name]
        population = PopulationCheck(self.funnel, part.groups)
        population.add(x)
        source = Path(part.table.name).name
        if part.table is data.parts["test"].table:
            source = "the test set"
        elif "verification" in data.parts and part.table is data.parts["verification"].table:
            source = f"the verification set {source}"  # which is often a test.parquet too
        return population.warnings(source)

    def release(self, data: AuditData, raw: Arrays, rng: np.random.Generator) -> Arrays:
        released = {part: release_array(self.funnel, x, rng) for part, x in raw.items()}
        return released if self.decoder is None else {part: self.decoder(z) for part, z in released.items()}

    def unblinded(self, raw: Arrays, released: Arrays, rng: np.random.Generator) -> Arrays:
        return {part: unblinded_array(self.funnel, x, rng) for part, x in raw.items()}

    def describe(self, data: AuditData, raw: Arrays, released: Arrays) -> FunnelFacts:
        config = self.funnel.config
        settings = {name: getattr(config, name) for name in ("latent_dim", "release", "epsilon", "delta")}
        provenance = {**config.provenance, "model": method_of(self.funnel)} if config.provenance else {}
        maker = stamp_of(self.funnel) if self.decoder is None else self.decoder.stamp()
        return FunnelFacts(**maker["funnel"], **settings, **provenance)

    def cells_of(self, x: np.ndarray) -> Tensor | None:
        return cells_of(self.funnel, x)

    def _posterior(self, x: np.ndarray) -> tuple[Tensor, Tensor]:
        with evaluating(self.funnel):
            encoded = [self.funnel.encode(batch.to(self.funnel.device)) for batch in in_batches(x)]
        means, log_variances = zip(*encoded, strict=True)
        return torch.cat(means).cpu(), torch.cat(log_variances).cpu()

    def most_bits_of_input(self, raw: Arrays) -> float | None:
        config = self.funnel.config
        bounds = []
        if config.release == "sample":
            bounds.append(complexity_bound(self._posterior(raw["attack"]), self._posterior(raw["test"])))
        if config.epsilon is not None:  # the capacity of the Gaussian channel
            signal_to_noise = (config.clip_norm / config.privacy_noise) ** 2 / config.latent_dim
            bounds.append(config.latent_dim / 2 * math.log2(1 + signal_to_noise))
        return min(bounds, default=None)
