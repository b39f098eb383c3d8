"""What makes the releases under audit: the interface, and a funnel that dvpf trained."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dvpf.attacks.inversion import with_recovered_signs
from dvpf.attacks.views import as_features
from dvpf.audit.data import AuditData
from dvpf.audit.information import complexity_bound
from dvpf.audit.measurements import FunnelMetadata, Training
from dvpf.data.screening import not_failed
from dvpf.data.table import Source, Table
from dvpf.inference import releasing
from dvpf.inference.input_checks import PopulationCheck, screen
from dvpf.inference.releasing import Decoder
from dvpf.models.release import FunnelBase

Arrays = Mapping[str, np.ndarray]  # by the part of the audit's data


def split_like(parts: Arrays, rows: np.ndarray) -> Arrays:
    ends = np.cumsum([len(part) for part in parts.values()])
    return dict(zip(parts, np.split(rows, ends[:-1]), strict=True))


@dataclass(frozen=True)
class TrainingProvenance:
    """What is on record about a mechanism's training."""

    rows: np.ndarray | None = None  # their fingerprints
    has_every_row: bool = True
    training: Training | None = None
    kept_label: str | None = None  # the column that it was trained to keep
    hidden_labels: tuple[str, ...] = ()  # those that it was trained to hide
    enrolled_rows: int = 0  # how many of a gallery it was fitted on
    enrolled: np.ndarray | None = None  # their fingerprints


class Mechanism(ABC):
    """All that an audit asks of a mechanism. The defaults are for one of which nothing is known but its output."""

    provenance = TrainingProvenance()
    sources: Sequence[Source] = ()  # of its releases, if it was given as those
    stated_blocks: int | None = None  # by its metadata, a stamp or the user

    @property
    def blocks(self) -> int:
        """In how many blocks its releases are blinded, which sets their score; 0 if they are not."""
        return self.stated_blocks or 0

    @property
    def weights(self) -> FunnelBase | None:
        """The funnel whose Z its releases are, for the attackers that read one."""
        return None

    def as_input(self, table: Table) -> Table:
        """Return the table as the mechanism takes it, or raise an error that says why it cannot."""
        return table

    def screen(self, table: Table) -> np.ndarray:
        """Mark the rows that it would release."""
        return not_failed(table)

    @abstractmethod
    def input_warnings(self, data: AuditData, raw: Arrays) -> list[str]:
        """Say why its figures on these rows may mean less than they seem to."""

    @abstractmethod
    def release(self, data: AuditData, raw: Arrays, rng: np.random.Generator) -> Arrays:
        """Release each row of these parts once."""

    @abstractmethod
    def describe(self, data: AuditData, raw: Arrays, released: Arrays) -> FunnelMetadata:
        """Return its entry in metrics.json."""

    def unblinded(self, raw: Arrays, released: Arrays, rng: np.random.Generator) -> Arrays:
        """Return its blinded releases with their signs. `rng` is in the state from which they were drawn."""
        rows = np.concatenate([as_features(raw[part]) for part in released])
        return split_like(released, with_recovered_signs(np.concatenate(list(released.values())), rows, self.blocks))

    def cells_of(self, x: np.ndarray) -> Tensor | None:
        """Return the cell in which it puts each raw row, if it has cells, for the attacker that holds it."""
        return None

    def most_bits_of_input(self, raw: Arrays) -> float | None:
        """Return an upper bound on I(X;Z), if it has one."""
        return None


@dataclass(frozen=True)
class OwnFunnel(Mechanism):
    funnel: FunnelBase
    provenance: TrainingProvenance = TrainingProvenance()
    decoder: Decoder | None = None  # with one, X̂ is audited in place of Z

    @property
    def blocks(self) -> int:
        return int(self.funnel.config.blocks)

    @property
    def weights(self) -> FunnelBase | None:
        return self.funnel if self.decoder is None else None

    def as_input(self, table: Table) -> Table:
        return releasing.as_input_of(self.funnel, table)

    def screen(self, table: Table) -> np.ndarray:
        return screen(self.funnel, table)

    def input_warnings(self, data: AuditData, raw: Arrays) -> list[str]:
        found = []
        if self.provenance.rows is None:
            found.append(
                "This copy of the funnel has no record of its training rows. "
                "Check that the audit rows are not among them."
            )
        elif not self.provenance.has_every_row:
            found.append(
                "The funnel started from one with no record of its training rows. Check that the audit rows "
                "are not among those."
            )
        for name in ("test", "second", "verification"):
            if name in raw:
                found += self._population_warnings(data, name, raw[name])
        return list(dict.fromkeys(found))

    def _population_warnings(self, data: AuditData, name: str, x: np.ndarray) -> list[str]:
        part = data.parts[name]
        population = PopulationCheck(self.funnel, part.groups)
        population.add(x)
        source = Path(part.table.name).name
        if part.table is data.test.table:
            source = "the test set"
        elif "verification" in data.parts and part.table is data.parts["verification"].table:
            source = f"the verification set ({source})"  # which is often a test.parquet too
        return population.warnings(source)

    def release(self, data: AuditData, raw: Arrays, rng: np.random.Generator) -> Arrays:
        released = {part: releasing.release_array(self.funnel, x, rng) for part, x in raw.items()}
        return released if self.decoder is None else {part: self.decoder(z) for part, z in released.items()}

    def unblinded(self, raw: Arrays, released: Arrays, rng: np.random.Generator) -> Arrays:
        return {part: releasing.unblinded_array(self.funnel, x, rng) for part, x in raw.items()}

    def describe(self, data: AuditData, raw: Arrays, released: Arrays) -> FunnelMetadata:
        config = self.funnel.config
        settings = {name: getattr(config, name) for name in ("latent_dim", "release", "epsilon", "delta")}
        trained = {**config.provenance, "model": releasing.method_of(self.funnel)} if config.provenance else {}
        maker = releasing.stamp_of(self.funnel) if self.decoder is None else self.decoder.stamp()
        return FunnelMetadata(**maker["funnel"], **settings, **trained)

    def cells_of(self, x: np.ndarray) -> Tensor | None:
        return releasing.cells_of(self.funnel, x)

    def _posterior(self, x: np.ndarray) -> tuple[Tensor, Tensor]:
        with releasing.evaluating(self.funnel):
            encoded = [self.funnel.encode(batch.to(self.funnel.device)) for batch in releasing.in_batches(x)]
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
