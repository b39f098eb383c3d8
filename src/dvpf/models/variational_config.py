"""The settings that the papers' models share."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar, Self

from .base import DvpfConfig, no_such_setting
from .batch import Task
from .leakage import LEAKAGE_LOSSES, MOMENTS, NEED_CLASSIFIER
from .release import FunnelBase
from .weights import Weights, is_number

Classes = dict[str, Any]  # for each column, the number of its classes or their names
Sizes = list[int] | tuple[int, ...]

_USUAL_LATENT_DIM = 128
_LINEAR_SHARE = 1 / 3
_MAIN_WEIGHTS = ("distortion", "distortion_reduction", "latent_adversary", "output_adversary")
_OPTIONAL_WEIGHTS = ("kl", "bottleneck", "generator", "leakage")
_STORED_BY_TRANSFORMERS = (
    "model_type",
    "architectures",
    "auto_map",
    "custom_pipelines",
    "transformers_version",
    "dtype",
)


def _class_names(classes: int | list[str]) -> list[str]:
    return [str(name) for name in (range(classes) if isinstance(classes, int) else classes)]


def _are_classes(columns: object) -> bool:
    def is_valid(classes: object) -> bool:
        if isinstance(classes, list | tuple):
            return 1 < len(set(map(str, classes))) == len(classes)
        return isinstance(classes, int) and classes > 1

    return isinstance(columns, dict) and all(isinstance(name, str) and is_valid(one) for name, one in columns.items())


class VariationalModelConfig(DvpfConfig):
    """The base of the configs of DisPF, GenPF, VIB and CLUB.

    A setting that is left at None takes the value with which `dvpf train --recipe paper` runs on this kind of input.

    Args:
        input_dim: The width of the input vectors. It is 512 unless `image_size` is given.
        image_size: The height and width of input images, in place of `input_dim`.
        latent_dim: The width of Z. For DisPF and GenPF on vectors it is 128, or `input_dim` if that is less.
        sensitive: The columns to hide, each with its number of classes or their names: `{"gender": 2}`.
        utility: A column to keep, given in the same way. Without one, the decoder reconstructs X.
        release: Whether the funnel releases a "sample" of Z or its "mean".
        weights: The scales of the loss terms, and under "leakage" the leakage losses. Those left out keep their values.
        steps: The numbers of the algorithm's steps that run; all by default.
        latent_noise: Whether the decoders get Z with added noise of variance 1/(2πe).
        input_noise: The deviation of training noise on the scaled vectors.
        learned_prior: Whether ψ is trained. Otherwise the prior is N(0, I).
        start: "principal" starts Z at X's widest directions once the scaling is fitted, and "random" does not.
        rank: How many of X's widest directions the networks read; all by default.
        initial_log_variance: The log variance of Z before training.
        dropout: The dropout in the hidden layers.
        encoder_hidden: The encoder's hidden widths. `[]` is linear.
        decoder_hidden: Those of the decoder and the generator.
        classifier_hidden: Those of the sensitive classifier.
        discriminator_hidden: Those of the discriminators and the prior generator.
        channels: The widths of the image encoder's convolutions.
        decoder_channels: Those of the other image networks.
    """

    ignores_stored_keys = False
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["losses", "accuracies"]  # they are not given for each row
    own_weights: ClassVar[tuple[str, ...]] = _OPTIONAL_WEIGHTS  # those of the optional ones that this model reads
    weight_names: ClassVar[tuple[str, ...]] = ()  # the settings that set the trade-off, the one that hides S first
    step_count: ClassVar[int] = 6
    uses_sensitive: ClassVar[bool] = True
    needs_utility: ClassVar[bool] = False
    hides_people: ClassVar[bool] = False  # it takes identity as who a row is of, and not as classes to match
    opposes_classifier: ClassVar[bool] = False  # if so, it hides only through its leakage losses

    input_dim: Any = None
    image_size: Sizes | None = None
    latent_dim: Any = None
    sensitive: Any = None
    utility: Classes | None = None
    release: str = "sample"
    weights: Any = None
    steps: Sizes | None = None
    latent_noise: bool | None = None
    input_noise: float = 0.0
    learned_prior: bool | None = None
    start: str | None = None
    rank: int | None = None
    initial_log_variance: Any = None
    dropout: Any = None
    encoder_hidden: Sizes = (256,)
    decoder_hidden: Sizes = (256,)
    classifier_hidden: Sizes = (256,)
    discriminator_hidden: Sizes = (128,)
    channels: Sizes = (64, 128)
    decoder_channels: Sizes = (16, 32)
    parts: dict[str, dict[str, Any]] | None = None  # what a saved model was made of

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._auto_class = None  # or saving a user's subclass would copy, and then push, the file that holds it

    @classmethod
    def paper_settings(cls, takes_images: bool, has_utility: bool) -> dict[str, Any]:
        """Return the values that the papers leave open. Good ones depend on the model and on its input."""
        return {
            "start": "random" if takes_images or has_utility else "principal",
            "latent_noise": True,
            "learned_prior": True,
            "initial_log_variance": -4.0,
            "dropout": 0.1,
            "weights": {},
        }

    def __post_init__(self, **kwargs: Any) -> None:
        if self.input_dim is None and self.image_size is None:
            self.input_dim = 512
        if self.sensitive is None:
            self.sensitive = {"sensitive": 2} if self.uses_sensitive else {}
        if self.utility is None and self.needs_utility:
            self.utility = {"label": 2}
        defaults = self.paper_settings(self.image_size is not None, bool(self.utility))
        self.require(self.weights is None or isinstance(self.weights, Mapping), "weights", "a dict")
        usual = {name: asdict(Weights())[name] for name in (*_MAIN_WEIGHTS, *self.own_weights)}
        self.weights = usual | defaults.pop("weights") | dict(self.weights or {})
        for name, value in defaults.items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        if self.latent_dim is None:
            is_narrow = is_number(self.input_dim, 1, _USUAL_LATENT_DIM)
            self.latent_dim = self.input_dim if is_narrow else _USUAL_LATENT_DIM
        super().__post_init__(**kwargs)

    @classmethod
    def weight_settings(cls) -> list[str]:
        """Return the keys that `weights` may have."""
        return [name for name in vars(Weights()) if name not in _OPTIONAL_WEIGHTS or name in cls.own_weights]

    @classmethod
    def for_funnel(cls, funnel: FunnelBase, settings: Mapping[str, Any]) -> Self:
        """Return the config of a model around this funnel, with those of a recipe's settings that the model has."""
        own = {name: settings[name] for name in cls.own_settings() if name in settings}
        own["weights"] = {name: value for name, value in own["weights"].items() if name in cls.weight_settings()}
        own["steps"] = own["steps"] and [number for number in own["steps"] if number <= cls.step_count]
        own["start"] = "principal" if own["start"] == "principal" else "random"
        for name in ("input_dim", "rank", "image_size", "latent_dim", "release"):
            own[name] = getattr(funnel.config, name, None)
        return cls(**own)

    def _check_input(self) -> None:
        if self.image_size is None:
            self.require(is_number(self.input_dim, 1) and isinstance(self.input_dim, int), "input_dim", "a width")
            self.require(self.rank is None or self.rank in range(1, self.input_dim + 1), "rank", "from 1 to input_dim")
            return
        self.require_sizes("image_size")
        self.require(
            isinstance(self.image_size, list | tuple) and len(self.image_size) == 2, "image_size", "(height, width)"
        )
        for name in ("input_dim", "rank", "input_noise"):
            self.require(not getattr(self, name), name, "left out with image_size")
        self.require(self.start == "random", "start", "'random' with image_size")

    def _check_labels(self) -> None:
        form = "a dict from a column to its number of classes (2 or more) or their names, such as {'gender': 2}"
        may_be_empty = self.hides_people or not self.uses_sensitive
        self.require(_are_classes(self.sensitive) and (may_be_empty or bool(self.sensitive)), "sensitive", form)
        if self.utility is not None:
            self.require(_are_classes(self.utility), "utility", form)
            self.require(len(self.utility) == 1, "utility", "one column")
            self.require(not self.utility.keys() & self.sensitive.keys(), "utility", "no sensitive column")

    def _check_weights(self) -> None:
        for name in self.weights.keys() - set(self.weight_settings()):
            raise ValueError(no_such_setting(f"{type(self).__name__}.weights", name, self.weight_settings()))
        try:
            Weights(**self.weights).check()
        except ValueError as error:
            raise ValueError(f"{type(self).__name__}.weights: {error}.") from None
        usable = [name for name in LEAKAGE_LOSSES if self.opposes_classifier or name not in NEED_CLASSIFIER]
        for name, weight in self.weights.get("leakage", {}).items():
            if weight and name not in (*usable, MOMENTS):
                raise ValueError(no_such_setting(f"{type(self).__name__}.weights['leakage']", name, usable))

    def check(self) -> None:
        self._check_input()
        self._check_labels()
        self._check_weights()
        self.require(is_number(self.latent_dim, 1) and isinstance(self.latent_dim, int), "latent_dim", "a width")
        for name in (name for name in self.own_settings() if name.endswith(("_hidden", "channels"))):
            self.require(isinstance(getattr(self, name), list | tuple), name, "a list of widths")
            self.require_sizes(name)
        for name in ("latent_noise", "learned_prior"):
            self.require(isinstance(getattr(self, name), bool), name, "True or False")
        for name in ("input_noise", *self.weight_names):
            self.require(is_number(getattr(self, name)), name, "a number of 0 or more")
        self.require(self.release in ("sample", "mean"), "release", "'sample' or 'mean'")
        self.require(self.start in ("random", "principal"), "start", "'random' or 'principal'")
        self.require(is_number(self.dropout, 0, 1), "dropout", "at least 0 and below 1")
        self.require(is_number(self.initial_log_variance, -100, 100), "initial_log_variance", "a number")
        if self.steps is not None:
            are_known = isinstance(self.steps, list | tuple) and set(self.steps) <= set(range(1, self.step_count + 1))
            self.require(are_known and 1 in self.steps, "steps", f"some of 1 to {self.step_count}, and include 1")

    @property
    def task(self) -> Task:
        sensitive = {name: _class_names(classes) for name, classes in self.sensitive.items()}
        if not self.utility:
            return Task(sensitive)
        [(utility, classes)] = self.utility.items()
        return Task(sensitive, utility, _class_names(classes))

    @property
    def starts_at_principal_directions(self) -> bool:
        return self.start == "principal"

    def alpha_at(self, progress: float) -> float:
        """Return α when this share of training is done. A model without a leakage term has none."""
        return 0.0

    def settings(self) -> dict[str, Any]:
        """Return the model's own settings, without those that every config of transformers has."""
        return {name: getattr(self, name) for name in self.own_settings()}

    def to_json_string(self, *args: Any, **kwargs: Any) -> str:
        """Leave out what a `Trainer` has added, which would be refused, and keep the order of columns and losses."""
        stored = json.loads(super().to_json_string(*args, **kwargs))
        kept = {
            name: stored[name] for name in (*_STORED_BY_TRANSFORMERS, "format_version", "checksum") if name in stored
        }
        return json.dumps(kept | self.settings(), indent=2, default=float) + "\n"


class LeakageConfig(VariationalModelConfig):
    """The base of the configs of models that are told S, and weigh its leakage by α.

    Args:
        alpha: The weight of the leakage. A larger one hides more and keeps less.
        alpha_start: The value from which `FunnelTrainer` raises α. None keeps α constant.
        alpha_increment: The share of the way that α has gone after a third of training.
        alpha_steepness: The steepness of the logistic curve that α follows from there.
    """

    weight_names: ClassVar[tuple[str, ...]] = ("alpha",)

    alpha: float = 1.0
    alpha_start: float | None = 0.0
    alpha_increment: float = 0.5
    alpha_steepness: float = 12.0

    def check(self) -> None:
        super().check()
        self.require(self.alpha_start is None or is_number(self.alpha_start), "alpha_start", "None, or 0 or more")
        self.require(is_number(self.alpha_increment) and self.alpha_increment <= 1, "alpha_increment", "from 0 to 1")
        self.require(is_number(self.alpha_steepness) and self.alpha_steepness > 0, "alpha_steepness", "above zero")

    def alpha_at(self, progress: float) -> float:
        """Return α when this share of training is done, by the schedule of the paper's appendix C.2.

        It rises linearly over the first third, and then logistically to `alpha` at progress 1.
        """
        increment, steepness = self.alpha_increment, self.alpha_steepness
        if progress <= _LINEAR_SHARE:
            share = increment * progress / _LINEAR_SHARE
        else:
            whole_rise = math.tanh(steepness * (1 - _LINEAR_SHARE) / 2)
            share = increment + (1 - increment) * (math.tanh(steepness * (progress - _LINEAR_SHARE) / 2) / whole_rise)
        start = self.alpha if self.alpha_start is None else min(self.alpha_start, self.alpha)
        return start + (self.alpha - start) * share
