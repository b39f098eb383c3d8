"""From a request, its method and its rows to a plan. Whatever can be refused is refused before anything is written."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from accelerate import Accelerator
from torch import nn

from dvpf.attacks.preconditions import unreadable_labels
from dvpf.data.stamps import BackboneRecord
from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn
from dvpf.faces.backbones import load_trainable_backbone
from dvpf.inference.input_checks import screen
from dvpf.inference.registration import NETWORKS
from dvpf.inference.releasing import as_input_of, method_of
from dvpf.models.backbone import Backbone
from dvpf.models.funnel import Funnel
from dvpf.models.image_funnel import ImageFunnel
from dvpf.models.release import FunnelBase
from dvpf.runtime import say
from dvpf.training.config import FitConfig
from dvpf.training.gathering import Sources, gather
from dvpf.training.recipes import Settings
from dvpf.training.request import Request
from dvpf.training.run import Run
from dvpf.training.run_folder import knows_all_training_rows, read_training_rows
from dvpf.training.scaling import scale_funnel
from dvpf.training.self_labelling import self_labelled
from dvpf.training.training_data import TrainingData

Config = TypeVar("Config", bound=FitConfig)


def _set_dropout(funnel: FunnelBase, rate: float) -> None:
    funnel.config.dropout = rate
    for module in funnel.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate


@dataclass(frozen=True, kw_only=True)
class Initialisation:
    """Where a funnel comes from before it is fitted: nowhere, a backbone, or an earlier run."""

    earlier: FunnelBase | None = None
    earlier_folder: Path | None = None
    backbone: Backbone | None = None  # to fine-tune
    backbone_record: BackboneRecord | None = None
    image_size: tuple[int, int] | None = None

    def earlier_rows(self) -> np.ndarray | None:
        """Return the fingerprints of the rows that trained the earlier run, if it has kept them."""
        return None if self.earlier_folder is None else read_training_rows(self.earlier_folder)

    def knows_earlier_rows(self) -> bool:
        return self.earlier_folder is None or knows_all_training_rows(self.earlier_folder)

    def identifiers(self) -> dict[str, str | int | None]:
        """Return what a resumed run must have in common with its start."""
        record = self.backbone_record
        return {
            "init_from": None if self.earlier is None else self.earlier.fingerprint(),
            "backbone": (record.get("fingerprint") or record.get("name")) if record else None,
            "backbone_layer": None if self.backbone is None else self.backbone.config.last_layer,
        }

    def funnel(self, config: FitConfig, data: TrainingData) -> FunnelBase:
        """Return the funnel that a method's fit is given: a copy of the earlier one, or a new one."""
        if self.earlier is not None:
            funnel = copy.deepcopy(self.earlier)
            funnel.config.update({"release": config.release, "epsilon": None, "delta": None})
            _set_dropout(funnel, config.dropout)
            if not funnel.is_scaled and config.epochs != 0:
                scale_funnel(funnel, data.principal, may_be_trained=True)
            return funnel.to(data.device)
        architecture: Any = ImageFunnel if data.has_images else Funnel
        if config.architecture is not None:
            architecture = NETWORKS[config.architecture]
        funnel = architecture.from_settings(
            {
                **vars(config),
                "latent_dim": config.usual_width(data),
                "hidden_sizes": list(config.encoder_hidden),
                "channels": list(config.channels),
                "input_dim": data.table.shape[0],
                "rank": None if data.has_images else data.rank,
                "image_size": list(data.table.shape[1:]) or [1, 1],
                "trunk": self.backbone.config.settings() if self.backbone else None,
            }
        )
        if funnel.takes_images != data.has_images:
            raise DvpfError(f"The architecture {config.architecture} does not take this kind of input. Choose another.")
        if self.backbone is not None:
            funnel.set_backbone(self.backbone)
        nn.init.constant_(funnel.log_variance, config.initial_log_variance)
        return funnel.to(data.device)


def find_initialisation(
    request: Request, config: FitConfig, earlier: FunnelBase | None, sources: Sources
) -> Initialisation:
    record = sources.checked_stamp().get("backbone")
    table, source = sources.labelled[0], request.backbone
    if earlier is not None:
        return Initialisation(
            earlier=earlier,
            earlier_folder=Path(request.init_from or "").expanduser(),
            backbone_record=(earlier.config.provenance or {}).get("backbone") or record,
            image_size=as_input_of(earlier, table).image_size,
        )
    backbone, size = None, config.image_size
    if source is not None and table.images is not None:
        backbone, record = load_trainable_backbone(source, request.backbone_layer, config.image_size)
        size = tuple(backbone.config.image_size)
    elif source is not None and record is None:
        record = {"name": Path(source).name if Path(source).exists() else os.fspath(source), "fingerprint": None}
    return Initialisation(backbone=backbone, backbone_record=record, image_size=size)


@dataclass(frozen=True)
class Method(Generic[Config]):
    """All that training knows of a method.

    Attributes:
        config_class: Its settings, with their defaults and checks.
        fit: Fits a new or an earlier funnel on the run's data, and returns that funnel or another.
        settle: Returns the config and the data with whatever follows from the plan's rows. It runs before anything
            is written, so it is the place to refuse rows.
    """

    config_class: type[Config]
    fit: Callable[[Config, FunnelBase, Run], FunnelBase]
    settle: Callable[[Config, "Plan"], tuple[Config, TrainingData]] = lambda config, plan: (config, plan.data)


@dataclass(frozen=True)
class Choice:
    """The method that a request has resolved to."""

    method: Method[Any]
    config: FitConfig
    stated: Settings  # by the recipe and the flags, as against the defaults
    recipe_name: str  # a built-in recipe's, or "custom"


def _data_name(table: Table) -> str:
    """Return a name that may be published. An absolute path may name a user, so it gives only its last part."""
    path = Path(table.name)
    return str(table.stamp.get("dataset") or (path.name if path.is_absolute() else "/".join(path.parts[-2:])))


@dataclass(frozen=True)
class Plan:
    """Everything that a fit needs, checked and settled."""

    request: Request
    choice: Choice
    config: FitConfig  # as the rows have settled it
    sources: Sources
    data: TrainingData
    initialisation: Initialisation
    accelerator: Accelerator

    @property
    def earlier(self) -> FunnelBase | None:
        return self.initialisation.earlier

    @property
    def learns_nothing(self) -> bool:
        """Whether it only passes an earlier run's encoder on, as when it adds noise to that."""
        return self.earlier is not None and self.config.epochs == 0

    @property
    def may_hide_little(self) -> bool:
        """Whether the user chose this point of the trade-off, so that it is saved whatever it leaks."""
        if self.request.is_search or "latent_dim" in self.request.flags or self.learns_nothing:
            return True
        return self.choice.config.is_chosen_on_purpose(self.request)

    @property
    def privacy(self) -> tuple[float, float] | None:
        """Epsilon and delta, as given or else as the earlier funnel has them."""
        for source in (self.request, self.request if self.earlier is None else self.earlier.config):
            if source.epsilon is not None and source.delta is not None:
                return float(source.epsilon), float(source.delta)
        return None

    @property
    def trained_as(self) -> str:
        if self.earlier is not None and self.learns_nothing:
            return method_of(self.earlier) or self.config.model
        return self.config.trained_as

    def method_sentence(self) -> str:
        if self.learns_nothing:
            return f"Method: the encoder of --init-from ({self.trained_as}), unchanged."
        return f"Method: {self.config.describe()}"

    def announce(self) -> None:
        """Say what runs, and where. A launcher that starts fewer processes than it was asked for does not."""
        count, device = self.accelerator.num_processes, self.accelerator.device.type
        say(self.method_sentence())
        say(f"Running in {count} {'process' if count == 1 else 'processes'} on {device}.")

    def provenance(self) -> dict[str, Any]:
        """Return what the funnel's config says of its training."""
        config, request = self.config, self.request
        provenance = {
            "model": self.trained_as,
            "other_networks": config.model,
            "data": [_data_name(table) for table in self.sources.labelled],
            "sensitive": request.sensitive if config.uses_sensitive else [],
            "utility": request.utility,
            "recipe": self.choice.recipe_name,
            "backbone": self.initialisation.backbone_record,
            "alpha": None,
            "beta": None,
            **{name: getattr(config, name) for name in config.weight_names},
        }
        if config.replaced_parts:
            provenance["replaced"] = list(config.replaced_parts)
        if self.sources.unlabelled:
            provenance["unlabelled"] = [_data_name(table) for table in self.sources.unlabelled]
        if request.license is not None:
            provenance["license"] = request.license
        return provenance


def _check_enrolled(request: Request, config: FitConfig, sources: Sources, earlier: FunnelBase | None) -> None:
    is_refitted = earlier is None or config.epochs != 0
    if not sources.enrolled:
        if earlier is not None and earlier.config.enrolled and config.takes_enrolled and is_refitted:
            raise DvpfError("--init-from was fitted to a gallery's people. Give them as --enrolled again.")
    elif not config.takes_enrolled or not is_refitted:
        raise DvpfError(
            "--enrolled is for a fit of the default or the blinded funnel on vectors. Leave out --utility, --model, "
            "--recipe or --epochs 0, and run `dvpf embed` on any images first."
        )
    elif request.max_leakage is not None:
        raise DvpfError(
            "--max-leakage would judge the rows of --data, and say nothing of the enrolled people. Leave it out, and "
            "gate the funnel with `dvpf audit --reference --fail-above`."
        )


def make_plan(
    request: Request,
    choice: Choice,
    sources: Sources,
    initialisation: Initialisation,
    accelerator: Accelerator,
    spool: Callable[[], Path],
) -> Plan:
    """Gather and check the rows, and let the method settle its config on them. `spool` makes a folder for shards."""
    config, earlier = choice.config, initialisation.earlier
    _check_enrolled(request, config, sources, earlier)
    if earlier is not None:
        width = earlier.config.latent_dim
        if request.flags.get("latent_dim", width) != width:
            raise DvpfError(f"--init-from has a latent size of {width}. Drop --latent-dim, or train from scratch.")
        config = config.continued_from(earlier)
    data = gather(sources, request, config, initialisation.image_size, spool)
    if earlier is not None:
        screen(earlier, data.table)
    for message in unreadable_labels(data.sample.raw) if data.sample else ():
        warn(message)
    if data.gaps:
        data = self_labelled(data, config.attackers)
    plan = Plan(request, choice, config, sources, data, initialisation, accelerator)
    config, data = choice.method.settle(config, plan)
    if (request.is_search or sources.verification) and data.validation is None:
        flags = "--max-leakage and --min-tmr need" if request.is_search else "--verification needs"
        raise DvpfError(f"{flags} more validation rows than this. Give them with --validation.")
    data.warn_if_thin()
    return replace(plan, config=config, data=data)
