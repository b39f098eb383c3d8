"""The settings of the alternating steps, and of the methods that train their encoder by them.

The papers leave scales open, and good ones depend on the model and the input. So each built-in recipe has a table
beside this file, whose cases override the defaults here.
"""

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from accelerate import Accelerator
from pydantic import Field

from dvpf.arguments import Count, Rate, Share, Weight
from dvpf.errors import DvpfError, listing, warn
from dvpf.methods.variational.unlink import Unlink
from dvpf.models.batch import Task
from dvpf.models.club import CLUBModel
from dvpf.models.dispf import DisPFModel
from dvpf.models.genpf import GenPFModel
from dvpf.models.leakage import LEAKAGE_LOSSES, MOMENTS, NEED_CLASSIFIER
from dvpf.models.release import FunnelBase
from dvpf.models.variational import VariationalModel
from dvpf.models.vib import VIBModel
from dvpf.models.weights import Weights
from dvpf.training.config import Channels, FitConfig, own_method
from dvpf.training.recipes import Settings, Situation, merged, read_recipe_file, settings_in
from dvpf.training.request import Request
from dvpf.training.training_arguments import updates_per_epoch
from dvpf.training.training_data import TrainingData

MODELS: dict[str, type[VariationalModel]] = {
    "dispf": DisPFModel,
    "genpf": GenPFModel,
    "vib": VIBModel,
    "club": CLUBModel,
    "unlink": Unlink,
}


@dataclass(frozen=True, kw_only=True)
class StepsConfig(FitConfig):
    """The base of each method that runs a model's steps, whether or not they train its encoder."""

    models: ClassVar[dict[str, type[VariationalModel]]] = MODELS

    iterations: Count = 2000  # updates, unless epochs are given
    batch_size: Annotated[int, Field(ge=2)] = 256
    learning_rate: Rate = 1e-3
    encoder_learning_rate: Rate | None = None
    backbone_learning_rate: Rate = 1e-4
    last_rate_share: Annotated[Weight, Field(le=1)] = 0.05
    adam_betas: tuple[Share, Share] = (0.8, 0.99)
    warmup_share: Share = 0.0  # of the updates, in which the encoder is frozen
    adversarial_every: Count = 1  # updates, for the steps after the first

    alpha_start: Weight | None = 0.0  # None keeps alpha constant
    alpha_increment: Annotated[Weight, Field(le=1)] = 0.5
    alpha_steepness: Rate = 12.0
    beta: Weight = 0.01
    steps: tuple[Annotated[int, Field(ge=1, le=6)], ...] | None = None  # counted as in the papers; None for all
    latent_noise: bool = True
    input_noise: Weight = 0.0
    learned_prior: bool = True
    decoder_hidden: tuple[Count, ...] = (256,)
    classifier_hidden: tuple[Count, ...] = (256,)
    discriminator_hidden: tuple[Count, ...] = (128,)
    decoder_channels: Channels = (16, 32)
    weights: Weights = field(default_factory=Weights)

    @property
    def model_class(self) -> type[VariationalModel]:
        return self.models[self.model]

    @property
    def weight_names(self) -> tuple[str, ...]:
        return self.model_class.config_class.weight_names

    @property
    def uses_sensitive(self) -> bool:
        return self.model_class.config_class.uses_sensitive

    @property
    def hides_people(self) -> bool:
        return self.model_class.config_class.hides_people

    def epochs_on(self, data: TrainingData, accelerator: Accelerator) -> int:
        """Return `epochs`, or else as many as give `iterations` updates."""
        if self.epochs is not None:
            return self.epochs
        return math.ceil(self.iterations / updates_per_epoch(data.source, self.batch_size, accelerator))

    def model_around(self, funnel: FunnelBase, task: Task) -> VariationalModel:
        """Return the model that these settings describe, with the funnel as its encoder."""
        settings = asdict(self) | {"sensitive": task.sensitive, "utility": task.kept}
        model = self.model_class(self.model_class.config_class.for_funnel(funnel, settings), encoder=funnel)
        model.trains_encoder = self.trains_encoder
        return model

    def check_settings(self, situation: Situation) -> None:
        if self.model == "mixture" and (self.trains_encoder or situation.has_utility):
            raise ValueError(
                "--model mixture is for vectors without --utility, and needs start: mixture, as the default recipe has"
            )
        if self.model not in self.models:
            raise ValueError(f"model must be one of {listing(dict.fromkeys(['mixture', *MODELS]))}, not {self.model!r}")
        self.check_losses()
        super().check_settings(situation)
        if situation.input != "vectors" and (self.start != "random" or self.weights.close_pairs):
            raise ValueError("images need start: random and close_pairs: 0")
        if self.model_class.config_class.needs_utility and not situation.has_utility:
            raise ValueError(f"--model {self.model} keeps a label, so name its column with --utility")
        if situation.input != "vectors" and self.input_noise:
            raise ValueError("input_noise is for vectors")
        if self.steps is not None and 1 not in self.steps:
            raise ValueError("steps must include 1")

    def check_losses(self) -> None:
        self.weights.check()
        losses = {name for name, weight in self.weights.leakage.items() if weight}
        if losses - {*LEAKAGE_LOSSES, MOMENTS}:
            raise ValueError(f"leakage losses must be among {listing([*LEAKAGE_LOSSES, MOMENTS], 20)}")
        unfit = losses & NEED_CLASSIFIER.keys()
        if unfit and "alpha" in self.weight_names and not self.model_class.config_class.opposes_classifier:
            raise ValueError(f"{listing(sorted(unfit))} needs the classifier of dispf or club")
        if MOMENTS in losses and (self.encoder_hidden or self.start != "projection"):
            raise ValueError("the moments loss needs vectors, start: projection and encoder_hidden: []")

    def check_request(self, request: Request) -> None:
        super().check_request(request)
        if request.sensitive and not self.uses_sensitive and request.max_leakage is None:
            warn(
                f"--model {self.model} does not use --sensitive in training. "
                "To act on a known attribute, use --model club."
            )
        if self.hides_people and request.person is None:
            raise DvpfError(
                f"--model {self.model} hides who a row is of. Give --sensitive identity, or name the people's column "
                "with both --sensitive and --identity."
            )

    def continued_from(self, earlier: FunnelBase) -> Self:
        """Return the config for going on from an earlier funnel, with alpha rising from where that run ended."""
        reached = (earlier.config.provenance or {}).get("alpha")
        config = super().continued_from(earlier)
        return config if reached is None or self.alpha_start is None else replace(config, alpha_start=reached)


@dataclass(frozen=True, kw_only=True)
class VariationalConfig(StepsConfig):
    recipes: ClassVar[tuple[str, ...]] = ("paper", "redraw", "variational")
    starts: ClassVar[tuple[str, ...]] = ("random", "principal")
    title = "linear projection"  # which a model is once the close pairs, and not its decoder, set its utility
    projects = False
    trains_encoder = True

    start: str = "random"
    model: str = "dispf"
    release: Literal["sample", "mean"] = "sample"
    select: Literal["last", "attackers"] = "last"
    encoder_hidden: tuple[Count, ...] = (256,)

    @classmethod
    def preset(cls, recipe: str, situation: Situation, stated: Settings) -> Settings:
        table = read_recipe_file(Path(__file__).with_name(f"{recipe}.yaml"))
        base = cls.preset(table["extends"], situation, stated) if "extends" in table else {}
        if recipe == "paper":  # the models' own defaults are the papers'
            model = MODELS.get(situation.model or cls.model, VariationalModel)
            base = model.config_class.paper_settings(situation.input != "vectors", situation.has_utility)
        return merged(base, settings_in(table, situation))

    @property
    def trained_as(self) -> str:
        """A paper's name, only if the paper's utility trained the encoder."""
        return "projection" if self.weights.close_pairs else self.model

    def describe(self) -> str:
        title = self.model_class.title
        if self.weights.close_pairs or not self.model_class.is_from_a_paper:
            return own_method(self.title if self.weights.close_pairs else title)
        added = [name for name, weight in self.weights.leakage.items() if weight and name != "cross_entropy"]
        added += ["bottleneck"] if self.weights.bottleneck else []
        if not added:
            return f"the paper's {title}."
        return f"{title}, with losses that the paper lacks ({', '.join(added)}). --recipe paper leaves those out."

    def is_chosen_on_purpose(self, request: Request) -> bool:
        """Whether the user has set a weight, or named a paper's model, which is studied at weak settings too."""
        if self.projects:
            return super().is_chosen_on_purpose(request)
        is_studied = request.recipe != "default" or "model" in request.flags or "epochs" in request.flags
        return (self.model_class.is_from_a_paper and is_studied) or "alpha" in request.flags or "beta" in request.flags

    def check_settings(self, situation: Situation) -> None:
        super().check_settings(situation)
        if self.model_class.config_class.opposes_classifier and not self.weights.leakage:
            raise ValueError(
                "weights.leakage names no loss, so nothing would be hidden; add one, or 'extends: default'"
            )
