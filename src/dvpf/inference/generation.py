"""Run a GenPF generator, on the prior's Z or on releases, and look for training rows among what it draws."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dvpf.data.labels import class_key
from dvpf.data.splits import subsample
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing
from dvpf.inference.loading import load_funnel, load_network
from dvpf.inference.releasing import release_array
from dvpf.models.parts import GENERATOR, PRIOR
from dvpf.models.release import FunnelBase, Seed

_BATCH = 256
_REFERENCE_ROWS = 500
_MOST_CELLS = 2**26
_COPY_RATIO = 1 / 3  # a copy lies this much closer to a training row than those usually lie to one another


@dataclass(frozen=True)
class Renderer:
    funnel: FunnelBase
    generator: Any
    prior: Any

    @classmethod
    def load(cls, run: Path) -> "Renderer":
        funnel = load_funnel(run)
        if not (run / GENERATOR).is_dir():
            raise DvpfError(f"{run} has no generator. Give the local folder of a run trained with --model genpf.")
        return cls(funnel, load_network(run, GENERATOR), load_network(run, PRIOR))

    @property
    def attributes(self) -> dict[str, list[str]]:
        return dict(self.generator.config.attributes)

    def shares(self, odds: Mapping[str, float]) -> dict[str, np.ndarray]:
        """Return each attribute's class shares: equal, unless `odds` names its classes as `class` or `column:class`."""
        weights = {name: np.zeros(len(classes)) for name, classes in self.attributes.items()}
        places = [(name, label) for name, classes in self.attributes.items() for label in classes]
        spellings = [(class_key(label), class_key(f"{name}:{label}")) for name, label in places]
        for key, weight in odds.items():
            found = [place for place, spelt in zip(places, spellings, strict=True) if class_key(key) in spelt]
            if len(found) != 1:
                choices = listing(f"{name}:{label}" for name, label in places)
                raise DvpfError(f"{key!r} is not one class of this run. Choose among {choices}.")
            if not 0 < weight < np.inf:
                raise DvpfError(f"The odds of {key!r} must be above 0. Leave a class out to get none of it.")
            name, label = found[0]
            weights[name][self.attributes[name].index(label)] = weight
        return {name: w / w.sum() if w.any() else np.full(len(w), 1 / len(w)) for name, w in weights.items()}

    def render(self, z: np.ndarray, s: dict[str, np.ndarray]) -> np.ndarray:
        with torch.no_grad():
            decoded = self.generator(torch.from_numpy(z), {name: torch.from_numpy(codes) for name, codes in s.items()})
            return np.asarray(self.funnel.restore(decoded).contiguous())

    def prior_codes(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        for start in range(0, count, _BATCH):
            shape = (2, min(_BATCH, count - start), self.prior.config.latent_dim)
            noise, spread = torch.from_numpy(rng.standard_normal(shape, np.float32))
            with torch.no_grad():
                mean, log_variance = self.prior(noise)
            yield (mean + (log_variance / 2).exp() * spread).numpy()

    def codes_of(self, x: np.ndarray, seed: Seed) -> np.ndarray:
        return release_array(self.funnel, x, seed) * np.float32(self.funnel.config.decoder_scale)


def exact_shares(shares: dict[str, np.ndarray], count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draw classes in the asked proportions, to the row, in random order."""
    positions = (np.arange(count) + 0.5) / count
    return {
        name: rng.permutation(np.searchsorted(np.cumsum(share), positions, "right")) for name, share in shares.items()
    }


@dataclass(frozen=True)
class Copies:
    rows_checked: int
    copies: list[int]  # rows of the synthetic table, counted from 1
    median_distance_to_training: float
    median_distance_within_training: float


def _least_distances(rows: np.ndarray, chunks: Iterator[np.ndarray], own_places: np.ndarray) -> torch.Tensor:
    """Return each row's distance to its nearest training row. `own_places` are positions to pass over, or -1."""
    flat = torch.from_numpy(rows).flatten(1).float()
    start = 0
    center = flat.mean(0)
    least = torch.full((len(rows),), torch.inf)
    flat = flat - center
    for chunk in chunks:
        distances = torch.cdist(flat, torch.tensor(chunk).flatten(1).float() - center)
        own = np.flatnonzero((own_places >= start) & (own_places < start + len(chunk)))
        distances[own, own_places[own] - start] = torch.inf
        least = torch.minimum(least, distances.amin(1))
        start = start + len(chunk)
    return least


def find_copies(synthetic: Table, training: Table) -> Copies:
    checked = subsample(len(synthetic), min(10_000, _MOST_CELLS // int(np.prod(synthetic.shape))), 0)
    reference = subsample(len(training), _REFERENCE_ROWS, 0)
    rows = np.concatenate([synthetic.take(checked), training.take(reference)])
    distances = _least_distances(rows, training.chunks(), np.concatenate([np.full(len(checked), -1), reference]))
    made = distances[: len(checked)]
    real = distances[len(checked) :]
    # Duplicates among the training rows must not bring the usual distance down to zero.
    apart = real[real > 1e-2 * real.max()]
    usual = float(apart.median()) if len(apart) else 0.0
    return Copies(
        rows_checked=len(checked),
        copies=(checked[(made <= _COPY_RATIO * usual).numpy()] + 1).tolist(),
        median_distance_to_training=float(made.median()),
        median_distance_within_training=usual,
    )
