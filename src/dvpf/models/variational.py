"""The base of the papers' models: their steps, the loss terms that they share, and `forward`.

Equation numbers are those of the Deep Privacy Funnel paper, arXiv:2404.02696v1.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from .batch import Batch
from .designs import check_funnel
from .divergences import gaussian_kl
from .forward_pass import ForwardPass, Gather, held_fixed, of_one_process
from .leakage import LEAKAGE_LOSSES, own_leakage
from .losses import close_pairs, label_loss, reconstruction_error
from .model_inputs import ShowsNeededLabels, as_batch
from .parts import CLASSIFIER, DECODER, ENCODER, LEAKAGE_LOSS, PRIOR
from .publishable import installed_dvpf
from .release import Seed, as_tensor
from .variational_config import VariationalModelConfig
from .weights import Weights
from .whole_model import WholeModel

_UNSCALED = (
    "This model is being trained on rows whose scaling was never fitted, so its noise may drown them. "
    "Call model.fit_scaling(rows) first."
)


@dataclass
class VariationalOutput(ModelOutput):
    """What a model returns.

    Attributes:
        loss: The steps' losses, summed so that each network gets the gradient of its own objectives alone.
        losses: The loss terms by name, unweighted.
        z: The funnel's release.
        mean: The mean of Z. It is no release: it shows what the noise hides.
        log_variance: The log variance of Z.
        accuracies: How often each classifier and discriminator was right on this batch.
    """

    loss: Tensor | None = None
    losses: dict[str, Tensor] | None = None
    z: Tensor | None = None
    mean: Tensor | None = None
    log_variance: Tensor | None = None
    accuracies: dict[str, Tensor] | None = None


@dataclass(frozen=True)
class Step:
    """One step of an algorithm.

    Attributes:
        name: Its name in the logs.
        trains: The names of the networks that it updates.
        objective: Returns the weighted loss that they descend, given a `ForwardPass`.
    """

    name: str
    trains: tuple[str, ...]
    objective: Callable[[ForwardPass], Tensor] = field(repr=False)
    model: Any = field(default=None, repr=False)  # `steps` sets it

    @property
    def parameters(self) -> list[nn.Parameter]:
        """The weights that this step updates."""
        networks = (self.model.get_submodule(name) for name in self.trains)
        return [weights for network in networks for weights in network.parameters() if weights.requires_grad]

    def loss(self, inputs: Any, sensitive_labels: Any = None, labels: Any = None, alpha: float | None = None) -> Tensor:
        """Return the step's loss for the arguments of the model's `forward`. Only `parameters` get its gradient."""
        x = as_tensor(inputs).to(self.model.device)
        return self.run(self.model.begin(as_batch(self.model.config, x, sensitive_labels, labels), alpha))

    def run(self, it: ForwardPass) -> Tensor:
        """Return the objective of a new pass, with the other networks held fixed."""
        with held_fixed([network for name, network in self.model.networks.items() if name not in self.trains]):
            loss = self.objective(it)
        if ENCODER in self.trains and loss.requires_grad:
            loss.register_hook(lambda _: self.model.note_training())
        return loss


class VariationalModel(WholeModel):
    """A funnel with the networks that train it. A subclass gives `algorithm`, and may replace any term's method."""

    config_class: Any = VariationalModelConfig
    title: ClassVar[str]
    is_from_a_paper: ClassVar[bool] = True

    trains_encoder = True  # false where the other networks are trained behind a finished funnel
    leakage_losses = LEAKAGE_LOSSES

    def algorithm(self) -> list[Step]:
        """Return all the model's steps, in the paper's order."""
        raise NotImplementedError

    def _chosen_steps(self) -> list[Step]:
        numbers = self.config.steps
        return [step for number, step in enumerate(self.algorithm(), 1) if numbers is None or number in numbers]

    def used_parts(self) -> list[str]:
        # The first step needs only the networks that it trains; the others read one another's.
        steps = self.algorithm() if len(self._chosen_steps()) > 1 else self._chosen_steps()
        own_loss = [LEAKAGE_LOSS] if "leakage" in self.config.weights else []
        return list(dict.fromkeys([ENCODER, *(name for step in steps for name in step.trains), PRIOR, *own_loss]))

    def steps(self) -> list[Step]:
        """Return the steps that the config asks for, in order. A leakage loss with weights adds one that trains it."""
        self.check_parts()
        if self.dtype != torch.float32:
            raise ValueError(
                "The losses need float32 weights. Call model.float(); to save memory, use mixed precision."
            )
        steps = self._chosen_steps()
        if isinstance(self.leakage_loss, nn.Module) and list(self.leakage_loss.parameters()):
            steps.append(Step("leakage_critic", (LEAKAGE_LOSS,), self.leakage_critic_loss))
        return [replace(step, model=self) for step in steps]

    def begin(self, batch: Batch, alpha: float | None = None, gather: Gather = of_one_process) -> ForwardPass:
        config = self.config
        alpha = getattr(config, "alpha", 0.0) if alpha is None else alpha
        return ForwardPass(self, batch, config.task, alpha, Weights(**config.weights), gather)

    def note_training(self) -> None:
        """Keep the funnel's card true to the settings and parts that train it, in whoever's loop."""
        config = self.funnel.config
        config.provenance = {**(config.provenance or {}), "replaced": [], **self.provenance()}
        if not self.funnel.is_scaled:
            warnings.warn(_UNSCALED, stacklevel=1)

    def fit_scaling(self, rows: Any) -> None:
        """Centre and scale the input as these rows need, and have the funnel refuse rows of another face model.

        `FunnelTrainer` does this by itself. It takes whatever `dvpf.train` takes as data, and images need none.
        """
        installed_dvpf("Fitting the scaling").saved_code.fit_scaling(self, rows)

    @ShowsNeededLabels
    def forward(
        self,
        inputs: Any,
        sensitive_labels: Any = None,
        labels: Any = None,
        alpha: float | None = None,
        seed: Seed = None,
        return_dict: bool | None = None,
    ) -> Any:
        """Release Z and, given labels, compute the loss.

        Args:
            inputs: Vectors [n, input_dim], or RGB images [n, 3, height, width] as uint8 or floats from 0 to 1.
            sensitive_labels: The classes to hide, as numbers or names. Several columns are a dict, or [n, columns].
            labels: The classes to keep, if the config has a `utility`.
            alpha: The leakage's weight for this call, in place of the config's.
            seed: Seeds the release's noise. Give it only in tests.
            return_dict: False gives a tuple.

        Returns:
            A `VariationalOutput`.
        """
        funnel = self.funnel
        output: dict[str, Any] = {}
        check_funnel(self.config, funnel)
        x = as_tensor(inputs).to(self.device)
        if sensitive_labels is not None or labels is not None:
            batch = as_batch(self.config, x, sensitive_labels, labels)
            passes = {step: self.begin(batch, alpha) for step in self.steps()}
            output = {
                "loss": torch.stack([step.run(it) for step, it in passes.items()]).sum(),
                "losses": {name: term for it in passes.values() for name, term in it.terms.items()},
                "accuracies": {name: share for it in passes.values() for name, share in it.accuracies.items()},
            }
        with funnel.gradients_for(inputs):
            mean, log_variance = funnel.encode(x)
            is_accepted = funnel.releasable(x)
            z = funnel.blind(funnel.sample(mean, log_variance, seed))
            z, mean, log_variance = (funnel.guard(part, is_accepted) for part in (z, mean, log_variance))
        result = VariationalOutput(z=z, mean=mean, log_variance=log_variance, **output)
        return result.to_tuple() if return_dict is False else result

    # The terms that several models share. Each is unweighted, and is logged under its method's name.

    def distortion(self, it: ForwardPass) -> Tensor:
        """Return θ's error: dis(X, θ(Z)), the reconstruction fidelity of equation 20, or its cross-entropy on U."""
        decoded = self.utility_decoder(it.decoder_input)
        if it.task.utility is None:
            return reconstruction_error(it, DECODER, decoded)
        return label_loss(it, DECODER, it.task.utility, decoded)

    def kl(self, it: ForwardPass) -> Tensor:
        """Return the KL of equations 15 and 23 to one sampled component of the prior, an upper bound on I(X;Z)."""
        with torch.no_grad():
            component = it.prior_component()
        return gaussian_kl(*it.posterior, *component).mean()

    def sensitive_cross_entropy(self, it: ForwardPass) -> Tensor:
        """Return ξ's cross-entropy, the H(S|Z) of equation 18. It trains ξ alone, or ξ would learn to be wrong."""
        logits = it.by_attribute(self.sensitive_classifier(it.z.detach()))
        return torch.stack([label_loss(it, CLASSIFIER, name, logits[name]) for name in it.task.sensitive]).sum()

    def leakage(self, it: ForwardPass, measure: str) -> Tensor:
        """Return one measure of I(S;Z). The paper's is "cross_entropy": H(S) - H(S|Z) of equation 18, with ξ fixed."""
        if self.leakage_loss is not None:
            return own_leakage(self.leakage_loss, it, it.released)
        if measure not in self.leakage_losses:
            raise ValueError(f"Only `dvpf train --recipe linear` has the loss {measure!r}. Take it out of the weights.")
        return self.leakage_losses[measure](it)

    # Weighted sums of them, which the steps use.

    def weighted_utility(self, it: ForwardPass) -> Tensor:
        weights = it.weights
        pairs = weights.close_pairs * it.record("close_pairs", close_pairs(it)) if weights.close_pairs else 0
        return pairs + weights.distortion * it.record("distortion", self.distortion(it))

    def weighted_leakage(self, it: ForwardPass) -> Tensor:
        """Return the sum of the config's leakage losses, or the user's own in their place."""
        named = it.weights.leakage if self.leakage_loss is None else {"own": 1.0}
        if not named and self.config.opposes_classifier and self.trains_encoder:
            raise ValueError("The config's weights name no leakage loss, so nothing would be hidden. Name one.")
        measures = {measure: weight for measure, weight in named.items() if weight}
        total = it.x.new_zeros(())
        # They are small differences between large sums, which half precision would drown.
        with torch.autocast(it.x.device.type, enabled=False):
            for measure, weight in measures.items():
                name = "leakage" if len(measures) == 1 else f"leakage_{measure}"
                total = total + weight * it.record(name, self.leakage(it, measure))
        return total

    def leakage_critic_loss(self, it: ForwardPass) -> Tensor:
        """Return the loss of a leakage loss that has weights. Like ξ, it learns to find what the encoder hides."""
        assert self.leakage_loss is not None
        with torch.autocast(it.x.device.type, enabled=False):
            return -own_leakage(self.leakage_loss, it, it.released.detach())
