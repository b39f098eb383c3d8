"""The forward passes that a model's steps share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.data.batches import Batch
from dvpf.models.parts import DECODER, ENCODER, PRIOR

if TYPE_CHECKING:
    from dvpf.methods.variational.model import VariationalModel

# Noise of this deviation has a differential entropy of zero.
LATENT_NOISE = math.sqrt(1 / (2 * math.pi * math.e))


def draw(mean: Tensor, log_variance: Tensor) -> Tensor:
    return torch.addcmul(mean, (log_variance / 2).exp(), torch.randn_like(mean))


@dataclass
class ForwardPass:
    """One batch on its way through the steps. A forward pass is reused until one of its networks is updated."""

    model: "VariationalModel"
    batch: Batch
    alpha: float
    _passes: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def _shared(self, key: tuple[str, ...], compute: Callable[[], Any]) -> Any:
        if key not in self._passes:
            self._passes[key] = compute()
        return self._passes[key]

    def forget(self, updated: tuple[str, ...]) -> None:
        self._passes = {key: value for key, value in self._passes.items() if not set(key) & set(updated)}

    @property
    def x(self) -> Tensor:
        """X as the encoder scales it."""
        return self._shared(("x",), lambda: self.model.encoder.prepare(self.batch.x).float())

    @property
    def posterior(self) -> tuple[Tensor, Tensor]:
        """The mean and log variance of Z given X."""

        def compute() -> list[Tensor]:
            with torch.set_grad_enabled(self.model.trains_encoder and torch.is_grad_enabled()):
                x = self.x
                noise = self.model.config.input_noise
                if noise:  # scaled back, so that the encoder sees the same spread as at release
                    x = (x + noise * torch.randn_like(x)) / math.hypot(1, noise)
                return [part.float() for part in self.model.encoder.posterior(x)]

        return self._shared(("posterior", ENCODER) if self.model.trains_encoder else ("posterior",), compute)

    @property
    def released(self) -> Tensor:
        """Z as an attacker would get it."""
        samples = self.model.encoder.config.release == "sample"
        return self._shared(("released", ENCODER), lambda: draw(*self.posterior) if samples else self.posterior[0])

    @property
    def z(self) -> Tensor:
        """Z as the decoders get it in training."""
        if not self.model.config.latent_noise:
            return self.released
        return self._shared(("z", ENCODER), lambda: self.released + LATENT_NOISE * torch.randn_like(self.released))

    @property
    def decoder_input(self) -> Tensor:
        """Z for the decoders. Where the close pairs are the utility, the encoder learns nothing from the decoders."""
        return self.z.detach() if self.model.weights.close_pairs else self.z

    def prior_component(self) -> tuple[Tensor, Tensor]:
        size = self.model.prior_generator.config.latent_dim
        mean, log_variance = self.model.prior_generator(torch.randn(len(self.x), size, device=self.x.device))
        return mean.float(), log_variance.float()

    @property
    def prior_z(self) -> Tensor:
        return self._shared(("z", PRIOR), lambda: draw(*self.prior_component()))

    def classes(self, name: str) -> Tensor:
        """Return a column's classes, -1 where unknown."""
        return self.batch.labels[name].where(self.batch.known[name], -1)

    @property
    def s(self) -> dict[str, Tensor]:
        return {name: self.classes(name) for name in self.model.task.sensitive}

    @property
    def real_utility(self) -> Tensor:
        """What θ is to give: X, or the label U."""
        if self.model.task.utility is None:
            return self.x
        known = self.batch.known[self.model.task.utility]
        return F.one_hot(
            self.batch.labels[self.model.task.utility][known], len(self.model.task.utility_classes)
        ).float()

    @property
    def fake_utility(self) -> Tensor:
        """What θ gives for the prior's Z."""
        convert = as_data if self.model.task.utility is None else straight_through
        return self._shared(("fake", PRIOR, DECODER), lambda: convert(self.model.utility_decoder(self.prior_z)))


def as_data(decoded: Tensor) -> Tensor:
    """Return a decoder's output on X's scale. Image decoders give logits."""
    return decoded.sigmoid() if decoded.ndim == 4 else decoded


def straight_through(logits: Tensor) -> Tensor:
    """Draw one-hot samples with soft gradients; soft outputs would be trivial to tell from real labels."""
    return F.gumbel_softmax(logits.float(), hard=True)
