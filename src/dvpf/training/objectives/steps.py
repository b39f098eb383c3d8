"""What an objective is made of, and the forward passes that its steps share."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dvpf.data.batches import Batch
from dvpf.models.parts import (  # noqa: F401
    CLASSIFIER,
    DECODER,
    ENCODER,
    GENERATOR,
    LABEL_DISCRIMINATOR,
    LATENT_DISCRIMINATOR,
    OUTPUT_DISCRIMINATOR,
    PRIOR,
)
from dvpf.statistics.ranges import Count, Rate, Share
from dvpf.training.engine.stepper import Step

# Noise of this deviation has a differential entropy of zero.
LATENT_NOISE = math.sqrt(1 / (2 * math.pi * math.e))


@dataclass(frozen=True)
class Task:
    """Class names of the columns to hide and, unless X is reconstructed, of the one to keep."""

    sensitive: dict[str, list[str]]
    utility: str | None = None
    utility_classes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Weights:
    """The scales that the papers leave open."""

    distortion: float = 1.0
    distortion_reduction: Literal["sum", "mean"] = "sum"
    kl: float = 1.0
    bottleneck: float = 0.0
    generator: float = 1.0
    latent_adversary: float = 1.0
    output_adversary: float = 1.0
    close_pairs: float = 0.0
    leakage: dict[str, float] = field(default_factory=dict)
    # The shape of the close-pairs loss.
    pair_cosine: Share = 0.55  # of a row and its second view: about where a face model's hardest genuine pairs lie
    pairs_per_batch: Count = 512
    pair_sharpness: Rate = 20.0  # of the smooth maximum and the smooth step, per unit of cosine
    highest_impostor: Share = 0.5
    pair_margin: float = 0.25  # from the batch's smooth maximum up to a deployed threshold
    # The shape of the neighbour and moment losses.
    vote_sharpness: Rate = 16.0
    vote_jitter: float = 0.3  # of a row's length: the encoder must hide its surroundings, and cannot learn it by heart
    same_person_cosine: Share = 0.5
    mean_gap: float = 100.0  # a linear attacker reads a gap in the means far more easily than one in the covariances


def draw(mean: Tensor, log_variance: Tensor) -> Tensor:
    return torch.addcmul(mean, (log_variance / 2).exp(), torch.randn_like(mean))


@dataclass
class ForwardPass:
    """One batch on its way through the steps. A forward pass is reused until one of its networks is updated."""

    networks: Mapping[str, Any]
    batch: Batch
    task: Task
    weights: Weights
    alpha: float
    beta: float = 0.0
    latent_noise: bool = True
    input_noise: float = 0.0
    trains_encoder: bool = True
    decoders_steer: bool = True  # otherwise they learn from Z, and the encoder learns nothing from them
    own_losses: Mapping[str, "Loss"] = field(default_factory=dict)  # leakage losses that a stage brings
    _passes: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def _shared(self, key: tuple[str, ...], compute: Callable[[], Any]) -> Any:
        if key not in self._passes:
            self._passes[key] = compute()
        return self._passes[key]

    def forget(self, updated: tuple[str, ...]) -> None:
        self._passes = {key: value for key, value in self._passes.items() if not set(key) & set(updated)}

    @property
    def x(self) -> Tensor:
        return self._shared(("x",), lambda: self.networks[ENCODER].prepare(self.batch.x).float())

    @property
    def posterior(self) -> tuple[Tensor, Tensor]:
        def compute() -> list[Tensor]:
            with torch.set_grad_enabled(self.trains_encoder and torch.is_grad_enabled()):
                x = self.x
                noise = self.input_noise
                if noise:  # scaled back, so that the encoder sees the same spread as at release
                    x = (x + noise * torch.randn_like(x)) / math.hypot(1, noise)
                return [part.float() for part in self.networks[ENCODER].posterior(x)]

        return self._shared(("posterior", ENCODER) if self.trains_encoder else ("posterior",), compute)

    @property
    def released(self) -> Tensor:
        """Z as an attacker would get it."""
        samples = self.networks[ENCODER].config.release == "sample"
        return self._shared(("released", ENCODER), lambda: draw(*self.posterior) if samples else self.posterior[0])

    @property
    def z(self) -> Tensor:
        """Z as the decoders get it in training."""
        if not self.latent_noise:
            return self.released
        return self._shared(("z", ENCODER), lambda: self.released + LATENT_NOISE * torch.randn_like(self.released))

    @property
    def decoder_input(self) -> Tensor:
        return self.z if self.decoders_steer else self.z.detach()

    def prior_component(self) -> tuple[Tensor, Tensor]:
        size = self.networks[PRIOR].config.latent_dim
        mean, log_variance = self.networks[PRIOR](torch.randn(len(self.x), size, device=self.x.device))
        return mean.float(), log_variance.float()

    @property
    def prior_z(self) -> Tensor:
        return self._shared(("z", PRIOR), lambda: draw(*self.prior_component()))

    def classes(self, name: str) -> Tensor:
        """A column's classes, -1 where unknown."""
        return self.batch.labels[name].where(self.batch.known[name], -1)

    @property
    def s(self) -> dict[str, Tensor]:
        return {name: self.classes(name) for name in self.task.sensitive}

    @property
    def real_utility(self) -> Tensor:
        if self.task.utility is None:
            return self.x
        known = self.batch.known[self.task.utility]
        return F.one_hot(self.batch.labels[self.task.utility][known], len(self.task.utility_classes)).float()

    @property
    def fake_utility(self) -> Tensor:
        convert = as_data if self.task.utility is None else straight_through
        return self._shared(("fake", PRIOR, DECODER), lambda: convert(self.networks[DECODER](self.prior_z)))

    @contextmanager
    def frozen(self, name: str) -> Iterator[nn.Module]:
        """A network whose weights take no gradient from the calls in this block."""
        trainable = [weights for weights in self.networks[name].parameters() if weights.requires_grad]
        for weights in trainable:
            weights.requires_grad_(False)
        try:
            yield self.networks[name]
        finally:
            for weights in trainable:
                weights.requires_grad_(True)


Loss = Callable[[ForwardPass], Tensor]


def as_data(decoded: Tensor) -> Tensor:
    """Image decoders give logits."""
    return decoded.sigmoid() if decoded.ndim == 4 else decoded


def straight_through(logits: Tensor) -> Tensor:
    """One-hot samples with soft gradients; soft outputs would be trivial to tell from real labels."""
    return F.gumbel_softmax(logits.float(), hard=True)


@dataclass(frozen=True)
class Objective:
    """A paper's model: its steps, and what it uses. Nothing outside `objectives` tests a model's name."""

    steps: Callable[[Task], list[Step]]
    uses_alpha: bool = True
    uses_beta: bool = False
    uses_classifier: bool = False  # it opposes ξ, so it hides only through the recipe's leakage losses
    trains_encoder: bool = True
    needs_sensitive: bool = True
    needs_utility: bool = False
    hides_people: bool = False  # it takes identity as who a row is of, and not as classes to match

    @property
    def weight_names(self) -> list[str]:
        """The weights that it uses, the one that hides S first."""
        return [name for name, is_used in (("alpha", self.uses_alpha), ("beta", self.uses_beta)) if is_used]
