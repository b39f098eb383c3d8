"""How any funnel turns its Gaussian into the vector that leaves it."""

import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from .base import DvpfModel, LayeredConfig, fingerprint_of
from .gaussian_mechanism import noise_multiplier
from .portable import setting_names


@dataclass
class FunnelOutput(ModelOutput):
    """Only `z`: the mean beside a sample would leak what the noise hides."""

    z: Tensor | None = None


def _as_tensor(x: Any) -> Tensor:
    """From a tensor, any array, nested lists, or a data frame of numbers or with an `embedding` column."""
    if isinstance(x, Tensor):
        return x
    array = np.asarray(x["embedding"] if "embedding" in getattr(x, "columns", ()) else x)
    if array.dtype == object:
        array = np.array(array.tolist())
    # torch takes neither negative strides nor a foreign byte order, and a copy has neither.
    return torch.from_numpy(array.astype(np.uint8 if array.dtype == np.uint8 else np.float32, order="C"))


class ReleaseConfig(LayeredConfig):
    latent_dim: int = 128
    release: str = "sample"  # or "mean"
    # With epsilon and delta, the release is clipped to clip_norm and noised for local differential privacy.
    epsilon: float | None = None
    delta: float | None = None
    clip_norm: float = 1.0
    provenance: dict[str, Any] | None = None  # how it was trained, and behind which backbone
    population: dict[str, Any] | None = None  # a summary of the training rows, to notice rows unlike them
    trained_on: dict[str, Any] | None = None  # counts of the training rows, people and classes, for the card
    thresholds: dict[str, float] | None = None  # audited thresholds of its score, by false match rate
    impostors: dict | None = None  # how different people scored in its fit, with the fingerprint that it had then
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


class FunnelBase(DvpfModel):
    """All that fitting, release, export and the audit know about a funnel."""

    log_variance: nn.Parameter

    @classmethod
    def from_settings(cls, settings: dict[str, object]) -> Self:
        """A new funnel. It takes those of the offered settings that its config has."""
        known = setting_names(cls.config_class)
        return cls(cls.config_class(**{name: value for name, value in settings.items() if name in known}))

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one row as the user has it: (width,), or (3, height, width) for images."""
        raise NotImplementedError

    @property
    def prepared_shape(self) -> tuple[int, ...]:
        """Of one row after `prepare`."""
        return self.input_shape

    @property
    def takes_images(self) -> bool:
        return len(self.input_shape) == 3

    def example_input(self, rows: int, generator: torch.Generator) -> Tensor:
        """Random rows on the scale of real input."""
        raise NotImplementedError

    def typical_length(self) -> float | None:
        """The root mean square length of the vectors that it was scaled for; None if their length does not matter."""
        return None

    def center_length(self) -> float | None:
        """How far the mean of those vectors lies from the origin; None if it takes no vectors."""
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

    def cells_of(self, x: Tensor) -> Tensor | None:
        """The cell to which the funnel sends each row, for an attacker to use; None if it has no cells."""
        return None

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

    def accepts(self, x: Any) -> Tensor:
        """Whether each row is like the training rows: of the same face model, and on the same scale.

        On other rows different people match and little is hidden. A funnel without an input check accepts all.
        """
        x = _as_tensor(x).to(self.device)
        return self._passes_check(x[None])[0] if x.ndim == len(self.input_shape) else self._passes_check(x)

    def _passes_check(self, x: Tensor) -> Tensor:
        return torch.ones(x.shape[0], dtype=torch.bool, device=x.device)

    def draw_noise(self, rows: int, seed: int | np.random.Generator | None = None) -> Tensor:
        # Not torch's generator: set_seed reaches that, and its 32 bits of seed can be searched.
        normal = np.random.default_rng(seed).standard_normal((rows, self.config.noise_dim))
        return torch.from_numpy(normal).float().to(self.device)  # in this order: some devices have no float64

    def before_blinding(self, mean: Tensor, log_variance: Tensor, noise: Tensor | None) -> Tensor:
        """Z with all its noise. Blinding comes last, so it keeps any guarantee that the noise gives."""
        config = self.config
        z = mean
        if not config.noise_dim:
            return z
        if noise is None:
            raise ValueError("This funnel is random, so it needs noise.")
        if config.release == "sample":
            z = z + (log_variance / 2).exp() * noise[:, : config.latent_dim]
        if config.epsilon is not None:
            z = z.float().nan_to_num(0.0, 0.0, 0.0)  # the guarantee has to hold for an input that overflows, too
            z = z * (config.clip_norm / z.norm(dim=1, keepdim=True).clamp_min(config.clip_norm))
            z = z + config.privacy_noise * noise[:, -config.latent_dim :]
        return z

    def blind(self, z: Tensor) -> Tensor:
        """Drop each block's sign. A funnel without blocks leaves Z as it is."""
        return z

    def release(self, mean: Tensor, log_variance: Tensor, noise: Tensor | None) -> Tensor:
        return self.blind(self.before_blinding(mean, log_variance, noise))

    def unblinded(
        self,
        x: Any,
        seed: int | np.random.Generator | None = None,
        noise: Tensor | None = None,
        normalize: bool = False,
    ) -> Tensor:
        """Z before blinding, as anyone who holds the funnel can compute it. It is for attackers, not for release."""
        x = _as_tensor(x).to(self.device)
        noise = None if noise is None else noise.to(self.device)
        is_single = x.ndim == len(self.input_shape)
        # Outside training, only a caller whose input takes gradients has a use for them.
        with torch.set_grad_enabled(torch.is_grad_enabled() and (self.training or x.requires_grad)):
            mean, log_variance = self.encode(x[None] if is_single else x)
            z = self.before_blinding(mean, log_variance, self.draw_noise(len(mean), seed) if noise is None else noise)
            z = nn.functional.normalize(z, dim=1) if normalize else z
        return z[0] if is_single else z

    def forward(
        self,
        x: Any,
        seed: int | np.random.Generator | None = None,
        noise: Tensor | None = None,
        normalize: bool = False,
    ) -> FunnelOutput:
        """Release one vector per row, or one for a single row. `normalize` scales each to length 1.

        Pass `seed` or `noise` only in tests: whoever knows it can subtract it.
        """
        return FunnelOutput(z=self.blind(self.unblinded(x, seed, noise, normalize)))

    def threshold(self, fmr: float | str = 1e-3) -> float:
        """The score above which two releases match, at a false match rate that an attached audit measured."""
        thresholds = {float(rate): value for rate, value in (self.config.thresholds or {}).items()}
        if float(fmr) not in thresholds:
            known = f" It has them for {', '.join(self.config.thresholds)}." if thresholds else ""
            raise ValueError(
                f"This funnel has no threshold for a false match rate of {float(fmr):g}.{known} Run `dvpf audit "
                "--attach` with enough rows that have identities, and load the funnel again."
            )
        return float(thresholds[float(fmr)])

    def fingerprint(self) -> str:
        """Equal for two funnels only if their vectors can be compared."""
        config = self.config
        private = [float(v) for v in (config.epsilon, config.delta, config.clip_norm)] if config.epsilon else None
        settings = json.dumps([config.release, private])
        # Settings that change the output count only where they are set, so older funnels keep their fingerprints.
        for name in ("normalizes_input", "temperature", "blocks", "unit_blocks"):
            if value := getattr(config, name, None):
                settings += f"{name}={float(value)}"
        weights = {name: value for name, value in self.state_dict().items() if not name.startswith("input_check.")}
        return fingerprint_of(weights, settings)

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        # Copied and not imported: importing transformers' pipelines would slow every command down.
        pipeline = Path(__file__).with_name("pipeline.py")
        copy = Path(save_directory, "pipeline.py")
        self.config.custom_pipelines = None
        if pipeline.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(pipeline, copy)
            self.config.custom_pipelines = {"privacy-funnel": {"impl": "pipeline.FunnelPipeline", "pt": ["AutoModel"]}}
        else:
            del self.config.custom_pipelines
        return super().save_pretrained(save_directory, *args, **kwargs)
