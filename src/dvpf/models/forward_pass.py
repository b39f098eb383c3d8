"""One batch on its way through a model's steps: the forward passes that they share, and the terms that they record."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .batch import Batch, Task
from .parts import DECODER, ENCODER, PRIOR
from .weights import Weights

# Noise of this deviation has a differential entropy of zero.
LATENT_NOISE = math.sqrt(1 / (2 * math.pi * math.e))

Gather = Callable[[Tensor], Tensor]


def of_one_process(rows: Tensor) -> Tensor:
    return rows


def draw(mean: Tensor, log_variance: Tensor) -> Tensor:
    return torch.addcmul(mean, (log_variance / 2).exp(), torch.randn_like(mean))


@dataclass
class ForwardPass:
    """What a loss term is given: one batch, and what the networks make of it.

    Each value is computed when it is first read, and reused until one of its networks is updated.

    Attributes:
        batch: The rows as they were given, with their labels.
        alpha: The leakage's weight at this update.
        weights: The config's `weights`, as attributes.
        gather: Joins all processes' rows of a tensor, for a loss that compares rows with one another.
        terms: The loss terms that were recorded so far, unweighted.
        accuracies: How often each classifier and discriminator was right on this batch.
    """

    model: Any
    batch: Batch
    task: Task
    alpha: float
    weights: Weights
    gather: Gather = of_one_process
    terms: dict[str, Tensor] = field(default_factory=dict)
    accuracies: dict[str, Tensor] = field(default_factory=dict)
    _passes: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def record(self, name: str, term: Tensor) -> Tensor:
        """Log an unweighted loss term under this name, and return it."""
        self.terms[name] = term
        return term

    def _shared(self, key: tuple[str, ...], compute: Callable[[], Any]) -> Any:
        if key not in self._passes:
            self._passes[key] = compute()
        return self._passes[key]

    def forget(self, updated: tuple[str, ...]) -> None:
        """Drop whatever was computed with these networks."""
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
                noise = self.model.config.input_noise if self.model.training else 0
                if noise:  # scaled back, so that the encoder sees the same spread as at release
                    x = (x + noise * torch.randn_like(x)) / math.hypot(1, noise)
                return [part.float() for part in self.model.encoder.posterior(x)]

        return self._shared(("posterior", ENCODER) if self.model.trains_encoder else ("posterior",), compute)

    @property
    def released(self) -> Tensor:
        """Z as an attacker would get it."""

        def compute() -> Tensor:
            return draw(*self.posterior) if self.model.encoder.config.release == "sample" else self.posterior[0]

        return self._shared(("released", ENCODER), compute)

    @property
    def z(self) -> Tensor:
        """Z as the decoders get it in training."""

        def compute() -> Tensor:
            z = self.released
            return z + LATENT_NOISE * torch.randn_like(z) if self.model.config.latent_noise else z

        return self._shared(("z", ENCODER), compute)

    @property
    def decoder_input(self) -> Tensor:
        """Z for the decoders. Where the close pairs are the utility, the encoder learns nothing from the decoders."""
        return self.z.detach() if self.weights.close_pairs else self.z

    def prior_component(self) -> tuple[Tensor, Tensor]:
        """Draw one Gaussian of the prior for each row, and return its mean and log variance."""
        noise = torch.randn(len(self.x), self.model.config.latent_dim, device=self.x.device)
        mean, log_variance = self.model.prior_generator(noise)
        return mean.float(), log_variance.float()

    @property
    def prior_z(self) -> Tensor:
        """A sample of the prior for each row."""
        return self._shared(("z", PRIOR), lambda: draw(*self.prior_component()))

    @property
    def s(self) -> dict[str, Tensor]:
        """The class numbers of each sensitive attribute, -1 where unknown."""
        return {name: self.batch.codes(name) for name in self.task.sensitive}

    @property
    def real_utility(self) -> Tensor:
        """What θ is to give: X, or the label U."""
        if self.task.utility is None:
            return self.x
        labels = self.batch.labels[self.task.utility][self.batch.known[self.task.utility]]
        return F.one_hot(labels, len(self.task.utility_classes)).float()

    @property
    def fake_utility(self) -> Tensor:
        """What θ gives for the prior's Z."""
        convert = as_data if self.task.utility is None else straight_through
        return self._shared(("fake", PRIOR, DECODER), lambda: convert(self.model.utility_decoder(self.prior_z)))

    def by_attribute(self, logits: Tensor | dict[str, Tensor]) -> dict[str, Tensor]:
        """Return ξ's logits for each attribute. A classifier of the user's may give them side by side."""
        if not isinstance(logits, Tensor):
            return logits
        counts = [len(classes) for classes in self.task.sensitive.values()]
        expect_shape("sensitive_classifier", logits, (len(logits), sum(counts)))
        return dict(zip(self.task.sensitive, logits.split(counts, 1), strict=True))


@contextmanager
def held_fixed(networks: list[nn.Module]) -> Iterator[None]:
    """What is computed inside sends no gradient to these networks' weights."""
    held = [weights for network in networks for weights in network.parameters() if weights.requires_grad]
    for weights in held:
        weights.requires_grad_(False)
    try:
        yield
    finally:
        for weights in held:
            weights.requires_grad_(True)


def expect_shape(part: str, output: object, shape: tuple[int, ...]) -> None:
    """Refuse a replaced part's output that torch would broadcast into a wrong loss."""
    if not isinstance(output, Tensor) or output.shape != shape:
        found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise ValueError(f"The {part} must give a tensor of shape {list(shape)}, not {found}.")


def as_data(decoded: Tensor) -> Tensor:
    """Return a decoder's output on X's scale. Image decoders give logits."""
    return decoded.sigmoid() if decoded.ndim == 4 else decoded


def straight_through(logits: Tensor) -> Tensor:
    """Draw one-hot samples with soft gradients; soft outputs would be trivial to tell from real labels."""
    return F.gumbel_softmax(logits.float(), hard=True)
