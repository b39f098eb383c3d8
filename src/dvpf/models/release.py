"""How any funnel turns its Gaussian into the vector that leaves it.

With epsilon and delta that is the analytic Gaussian mechanism (Balle and Wang, 2018), made safe for floating point.
"""

import json
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from .base import fingerprint_of, setting_names
from .measured import MeasuredConfig, MeasuredModel
from .publishable import Publishable, installed_dvpf

Seed = int | np.random.Generator | None
FOREIGN_ROWS = (
    "They are unlike the rows that trained it, as those of another face model or on another scale are. Different "
    "people would match, and little would be hidden. Embed and scale them as in training."
)
INPUT_CHECK = "input_check."  # how the names of its weights begin
_LEAST_LENGTH = 1e-12  # torch does not normalise a shorter row
_STEPS_PER_DEVIATION = 2**16  # a power of two, so that each step of the grid holds a whole number of floats
_WITHIN_ROUNDING = 1 - 2**-16  # a length that was worked out in float32 may be a little short


def _log_normal_cdf(x: float) -> float:
    if x > -30:
        return math.log(math.erfc(-x / math.sqrt(2)) / 2)
    return -(x**2) / 2 - math.log(-x * math.sqrt(2 * math.pi)) + math.log1p(-(x**-2) + 3 * x**-4)  # erfc underflows


def _delta(epsilon: float, sigma: float) -> float:
    """Return the least delta that noise of deviation `sigma` gives at sensitivity 1."""
    first, second = (_log_normal_cdf(half / sigma - epsilon * sigma) for half in (0.5, -0.5))
    return math.exp(first) * -math.expm1(min(epsilon + second - first, 0))


@lru_cache
def noise_multiplier(epsilon: float, delta: float) -> float:
    """Return the least deviation of the noise per unit of L2 sensitivity."""
    low, high = 1e-9, 1e9
    for _ in range(80):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _delta(epsilon, middle) > delta else (low, middle)
    return high


def clip_and_add_noise(z: Tensor, normal: Tensor, clip_norm: float, deviation: float) -> Tensor:
    """Clip each row to length `clip_norm`, and add `deviation` times the standard `normal` numbers.

    The last bits of a sum of two floats show which summands it can have had (Mironov, 2012). So, as in Google's
    differential privacy library, the row and the noise are each rounded to a grid and added as whole numbers.
    """
    step = deviation / _STEPS_PER_DEVIATION
    z = z.float().nan_to_num(0.0, 0.0, 0.0)  # the guarantee has to hold for an input that overflows, too
    clipped = z * (_WITHIN_ROUNDING * clip_norm / z.norm(dim=1, keepdim=True).clamp_min(clip_norm))
    signal = clipped.sign() * (clipped.abs() / step).floor()  # towards zero, so that it stays clipped
    noise = (normal.float() * _STEPS_PER_DEVIATION + 0.5).floor()
    return (signal + noise) * step


def secure_normal(shape: tuple[int, ...]) -> np.ndarray:
    """Draw standard normal numbers from the system's cryptographic generator, by Box and Muller's transform."""
    coarse, fine, turn = np.frombuffer(os.urandom(24 * math.prod(shape)), np.uint64).reshape(3, *shape) / 2.0**64
    radius = np.sqrt(-2 * np.log(coarse + (fine + 2.0**-64) / 2.0**64))  # 128 bits reach beyond 13 deviations
    return np.asarray(radius * np.cos(2 * np.pi * turn))


@dataclass
class FunnelOutput(ModelOutput):
    """Holds only `z`: the mean beside a sample would leak what the noise hides."""

    z: Tensor | None = None


def as_tensor(x: Any) -> Tensor:
    """Convert any array, nested lists, or a data frame of numbers or with an `embedding` column."""
    if isinstance(x, Tensor):
        return x
    array = np.asarray(x["embedding"] if "embedding" in getattr(x, "columns", ()) else x)
    if array.dtype == object:
        array = np.array(array.tolist())
    # torch takes neither negative strides nor a foreign byte order, and a copy has neither.
    return torch.from_numpy(array.astype(np.uint8 if array.dtype == np.uint8 else np.float32, order="C"))


def noise_source(seed: Seed) -> np.random.Generator | None:
    """Return the `seed` to give to several calls, so that they do not repeat one another's noise."""
    return None if seed is None else np.random.default_rng(seed)


def are_mostly_foreign(accepted: int, refused: int) -> bool:
    """Say whether no row may be released. If most are refused, the others only slipped through, and would leak."""
    return refused > accepted


class ReleaseConfig(MeasuredConfig):
    latent_dim: int = 128
    release: str = "sample"  # or "mean"
    unit_release: bool = False  # Z is scaled to length 1, since its own length tells the training rows from others
    decoder_scale: float = 1.0  # gives a release the length at which the run's decoders learnt to read it
    # With epsilon and delta, the release is clipped to clip_norm and noised for local differential privacy.
    epsilon: float | None = None
    delta: float | None = None
    clip_norm: float = 1.0
    provenance: dict[str, Any] | None = None  # how it was trained, and behind which backbone
    population: dict[str, Any] | None = None  # a summary of the training rows, to notice rows unlike them
    trained_on: dict[str, Any] | None = None  # counts of the training rows, people and classes, for the card
    enrolled: dict[str, int] | None = None  # counts of the `rows` and `people` of a gallery that it was fitted on
    blocks = 0  # no setting: only a blinded funnel has any

    def check(self) -> None:
        super().check()
        self.require_sizes("latent_dim")
        self.require(self.release in ("sample", "mean"), "release", "'sample' or 'mean'")
        self.require(0 < self.clip_norm < math.inf, "clip_norm", "above zero")
        if self.epsilon is not None or self.delta is not None:
            self.require(self.epsilon is not None and 0 < self.epsilon < math.inf, "epsilon", "above zero, with delta")
            self.require(self.delta is not None and 0 < self.delta < 1, "delta", "between 0 and 1, with epsilon")
        self.check_blocks()

    @classmethod
    def _unknown(cls, keys: Iterable[str]) -> list[str]:
        return super()._unknown(key for key in keys if key != "blocks")  # `check_blocks` refuses it, also in a file

    def check_blocks(self) -> None:
        self.require(self.blocks == 0, "blocks", "0, since this funnel does not blind its release")

    @property
    def privacy_noise(self) -> float:
        """Deviation of the added noise. Two clipped vectors lie at most twice the clip norm apart."""
        if self.epsilon is None or self.delta is None:
            return 0.0
        return 2 * self.clip_norm * noise_multiplier(self.epsilon, self.delta)

    @property
    def noise_dim(self) -> int:
        """Standard normal numbers that one release uses up; 0 for a deterministic funnel."""
        return self.latent_dim * ((self.release == "sample") + (self.epsilon is not None))


class FunnelBase(Publishable, MeasuredModel):
    """All that fitting, release, export and the audit know about a funnel."""

    log_variance: nn.Parameter

    @classmethod
    def from_settings(cls, settings: dict[str, object], **parts: nn.Module) -> Self:
        """Make a new funnel from those of the settings that its config has."""
        known = setting_names(cls.config_class)
        return cls(cls.config_class(**{name: value for name, value in settings.items() if name in known}), **parts)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one row as the user has it: (width,), or (3, height, width) for images."""
        raise NotImplementedError

    @property
    def prepared_shape(self) -> tuple[int, ...]:
        """The shape of one row after `prepare`."""
        return self.input_shape

    @property
    def takes_images(self) -> bool:
        return len(self.input_shape) == 3

    def example_input(self, rows: int, generator: torch.Generator | None = None) -> Tensor:
        """Draw random rows that the funnel accepts."""
        raise NotImplementedError

    def typical_length(self) -> float | None:
        """The root mean square length of the vectors that it was scaled for; None if their length does not matter."""
        return None

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """The weights that came from a backbone, which are tuned more gently than the rest."""
        return []

    def parameter_groups(self, rate: float, pretrained_rate: float) -> list[tuple[list[nn.Parameter], float]]:
        """The trainable weights, each group with its learning rate."""
        pretrained = set(self.pretrained_parameters())
        trainable = [weights for weights in self.parameters() if weights.requires_grad]
        return [
            ([weights for weights in trainable if weights not in pretrained], rate),
            ([weights for weights in trainable if weights in pretrained], pretrained_rate),
        ]

    def linear_map(self) -> Tensor | None:
        """The matrix [latent_dim, prepared width] that gives Z's mean; None if the mean is not linear."""
        return None

    def before_projection(self, prepared: Tensor) -> Tensor:
        """What `projection` is applied to."""
        return prepared

    def projection(self) -> Tensor | None:
        """The last matrix, [latent_dim, prepared width]; None if Z's mean is not made by one."""
        return self.linear_map()

    @property
    def is_scaled(self) -> bool:
        """Whether the input's scaling has been fitted. Images need none."""
        return True

    def set_scaling(self, center: Tensor, basis: Tensor) -> None:
        """Prepare vectors as (x - center) @ basis from now on."""
        raise NotImplementedError

    def set_projection(self, projection: Tensor, center: Tensor | None = None) -> None:
        """Make Z's mean exactly this projection, [latent_dim, prepared width], of what lies around `center`."""
        raise NotImplementedError

    def set_backbone(self, backbone: Any) -> None:
        """Take over a pretrained backbone's weights."""
        raise NotImplementedError

    def prepare(self, x: Tensor) -> Tensor:
        """X as the user has it -> X as the networks see and reconstruct it."""
        raise NotImplementedError

    def restore(self, decoded: Tensor) -> Tensor:
        """A decoder's output -> X as the user has it."""
        raise NotImplementedError

    def posterior(self, prepared: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and log-variance of Z, [n, latent_dim] each."""
        raise NotImplementedError

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.posterior(self.prepare(x))

    def _is_usable(self, x: Tensor) -> Tensor:
        """Say which rows are no failed embeddings. Those are zeros or NaN, and would all match one another."""
        lengths = x.flatten(1).float().norm(dim=1)
        is_finite = lengths < torch.inf  # false for NaN too
        return is_finite if self.takes_images else is_finite & (lengths > _LEAST_LENGTH)

    def _passes_check(self, x: Tensor) -> Tensor:
        return torch.ones(x.shape[0], dtype=torch.bool, device=x.device)

    def accepts(self, x: Any) -> Tensor:
        """Say whether each row is released: it is no failed embedding, and it passes the input check, if there is one.

        That check is for rows of another face model or scale, on which different people match and little is hidden.
        """
        x = as_tensor(x).to(self.device)
        if x.ndim == len(self.input_shape):
            return self.accepts(x[None])[0]
        return self._is_usable(x) & self._passes_check(x)

    def screen(self, x: Any) -> Tensor:
        """Say which rows are accepted, or raise a ValueError if most are of another face model or scale."""
        x = as_tensor(x).to(self.device)
        x = x[None] if x.ndim == len(self.input_shape) else x
        is_accepted = self.accepts(x)
        usable, accepted = int(self._is_usable(x).sum()), int(is_accepted.sum())
        if are_mostly_foreign(accepted, usable - accepted):
            raise ValueError(f"This funnel refuses {usable - accepted:,} of these {usable:,} rows. {FOREIGN_ROWS}")
        return is_accepted

    def draw_noise(self, rows: int, seed: Seed = None) -> Tensor:
        # Not torch's generator: set_seed reaches that, and its 32 bits of seed can be searched.
        shape = (rows, self.config.noise_dim)
        normal = secure_normal(shape) if seed is None else np.random.default_rng(seed).standard_normal(shape)
        return torch.from_numpy(normal).float().to(self.device)  # in this order: some devices have no float64

    def before_blinding(self, mean: Tensor, log_variance: Tensor, noise: Tensor | None) -> Tensor:
        """Return Z with all its noise. Blinding comes last, so it keeps any guarantee that the noise gives."""
        config = self.config
        if config.noise_dim and noise is None:
            raise ValueError("This funnel is random, so it needs noise.")
        z = mean
        if noise is not None and config.release == "sample":
            z = z + (log_variance / 2).exp() * noise[:, : config.latent_dim]
        if config.unit_release:
            z = nn.functional.normalize(z, dim=1)
        if noise is not None and config.epsilon is not None:
            z = clip_and_add_noise(z, noise[:, -config.latent_dim :], config.clip_norm, config.privacy_noise)
        return z

    def blind(self, z: Tensor) -> Tensor:
        """Drop each block's sign. A funnel without blocks leaves Z as it is."""
        return z

    def sample(self, mean: Tensor, log_variance: Tensor, seed: Seed = None, noise: Tensor | None = None) -> Tensor:
        """Return Z before blinding. In training mode its noise follows `set_seed`, unless it carries a guarantee."""
        config = self.config
        if noise is None and config.noise_dim:
            is_repeatable = self.training and seed is None and config.epsilon is None
            noise = torch.randn_like(mean) if is_repeatable else self.draw_noise(len(mean), seed)
        return self.before_blinding(mean, log_variance, None if noise is None else noise.to(self.device))

    def gradients_for(self, x: Any) -> torch.set_grad_enabled:
        """Keep gradients as other models do. Outside training, an array or a table has no use for them."""
        return torch.set_grad_enabled(torch.is_grad_enabled() and (self.training or isinstance(x, Tensor)))

    def unguarded(self, x: Any, seed: Seed = None, noise: Tensor | None = None, normalize: bool = False) -> Tensor:
        """Return Z before blinding, for every row. It is for made-up rows, and for rows that were screened."""
        with self.gradients_for(x):
            z = self.sample(*self.encode(as_tensor(x).to(self.device)), seed, noise)
            return nn.functional.normalize(z, dim=1) if normalize else z

    def guard(self, z: Tensor, is_accepted: Tensor) -> Tensor:
        """Put NaN, which matches nothing, into the rows of Z that are not accepted."""
        return torch.where(is_accepted[:, None], z, torch.nan)

    def releasable(self, x: Tensor) -> Tensor:
        """Say which rows a forward pass releases."""
        if self.training and torch.is_grad_enabled():  # it may be tuned on rows that it does not accept yet
            return self._is_usable(x)
        return self.accepts(x) if torch.compiler.is_compiling() else self.screen(x)  # a graph cannot raise

    def unblinded(self, x: Any, seed: Seed = None, noise: Tensor | None = None, normalize: bool = False) -> Tensor:
        """Return Z before blinding, as anyone who holds the funnel can. It is for attackers, not for release."""
        with self.gradients_for(x):
            x = as_tensor(x).to(self.device)
            if x.ndim == len(self.input_shape):
                return self.unblinded(x[None], seed, noise, normalize)[0]
            return self.guard(self.unguarded(x, seed, noise, normalize), self.releasable(x))

    def forward(
        self,
        x: Any,
        seed: Seed = None,
        noise: Tensor | None = None,
        normalize: bool = False,
        return_dict: bool | None = None,
    ) -> Any:
        """Release one vector per row, or one for a single row. `normalize` scales each to length 1.

        A row that the funnel does not accept gives NaN. If most are of another face model, it raises a ValueError.
        Pass `seed` or `noise` only in tests: whoever knows it can subtract it.
        """
        output = FunnelOutput(z=self.blind(self.unblinded(x, seed, noise, normalize)))
        return output.to_tuple() if return_dict is False else output

    def _hash(self) -> str:
        config = self.config
        private = [float(v) for v in (config.epsilon, config.delta, config.clip_norm)] if config.epsilon else None
        settings = json.dumps([config.release, private])
        # Settings that change the output count only where they are set, so older funnels keep their fingerprints.
        own = config.own_settings()  # transformers 4 gives every config a temperature
        for name in ("normalizes_input", "temperature", "blocks", "unit_blocks", "unit_release"):
            if name in own and (value := getattr(config, name)):
                settings += f"{name}={float(value)}"
        weights = {name: value for name, value in self.state_dict().items() if not name.startswith(INPUT_CHECK)}
        return fingerprint_of(weights, settings)

    def with_backbone(self, backbone: Any) -> Any:
        """Return one model from pictures to Z, which holds copies of this funnel and its backbone. It needs `dvpf`.

        Args:
            backbone: The one that embedded the training rows: a timm name or module, a face checkpoint, or a saved
                or loaded backbone.

        Returns:
            A `FunnelWithBackbone`.

        Example:
            >>> funnel.with_backbone("timm/resnet18.a1_in1k")("ada.jpg").z
        """
        return installed_dvpf("Opening a backbone").saved_code.with_backbone(self, backbone)
