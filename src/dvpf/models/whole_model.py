"""A model that holds a funnel and the networks that train it, and is saved and loaded as one."""

import copy
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers.dynamic_module_utils import custom_object_save

from .base import fingerprint_of
from .decoders import DecoderConfig
from .designs import check_funnel, designs, funnel_for
from .holder import FunnelHolder
from .leakage import OwnLoss
from .own_parts import is_built_in, name_of, part_from, record_of
from .parts import AUXILIARY, ENCODER, LEAKAGE_LOSS
from .publishable import installed_dvpf
from .release import FunnelBase
from .variational_config import VariationalModelConfig

_UNTRAINED = "untrained_weights"  # in the provenance: their hash


@dataclass(frozen=True)
class AbsentLoss:
    """Stands for a saved model's own leakage loss, which only further training needs."""

    __name__: str

    def __call__(self, z: Tensor, labels: Tensor) -> Tensor:
        raise ValueError(
            f"This model was trained with the leakage loss {self.__name__}, whose code is not saved with it. Give it "
            "again, as in from_pretrained(path, leakage_loss=...)."
        )


class WholeModel(FunnelHolder):
    """Each network is an attribute, named as its subfolder in a run. Only those that the steps use are built."""

    config: Any
    main_input_name = "inputs"

    encoder: FunnelBase  # φ
    utility_decoder: nn.Module  # θ
    sensitive_classifier: nn.Module  # ξ
    generator: nn.Module  # varphi
    prior_generator: nn.Module  # ψ
    latent_discriminator: nn.Module  # η
    output_discriminator: nn.Module  # ω
    label_discriminator: nn.Module  # τ
    leakage_loss: OwnLoss | None

    def __init__(self, config: VariationalModelConfig, *, is_restored: bool = False, **given: Any) -> None:
        """`is_restored` builds the parts that a saved config lists, for their weights to be loaded into."""
        if not isinstance(config, self.config_class):
            raise ValueError(f"{type(self).__name__} takes a {self.config_class.__name__}, not a {name_of(config)}.")
        super().__init__(copy.deepcopy(config))  # training fills it in, and one config may build many models
        self.config.check()
        stored, self.config.parts = (config.parts if is_restored else None) or {}, None
        given = {name: part for name, part in given.items() if part is not None}
        used = self.used_parts()
        self._check_given(given, used)
        if is_built_in(type(self)) and (added := stored.keys() - set(used)):
            raise ValueError(
                f"This model's {min(added)} has no place here. Load it with the class and the steps that saved it."
            )
        self.encoder = self._encoder_from(given.pop(ENCODER, None), stored.get(ENCODER))
        for name, (network, settings) in designs(self.config, self.encoder, used).items():
            if name in given:
                self.add_module(name, given.pop(name))
            elif name in stored:
                self.add_module(name, part_from(stored[name], name))
            else:
                self.add_module(name, network(network.config_class(**settings)))
        self.leakage_loss = given.pop(LEAKAGE_LOSS, None) or self._absent_loss(stored.get(LEAKAGE_LOSS))
        for name, part in given.items():  # the networks that a subclass has added steps for
            self.add_module(name, part)
        if self.encoder.config.provenance is None and self.encoder.device.type != "meta":
            self.encoder.config.provenance = {**self.provenance(), _UNTRAINED: self._encoder_hash()}
        self.post_init()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._auto_class = None  # or saving a user's subclass would copy, and then push, the file that holds it

    def used_parts(self) -> list[str]:
        """Return the names of the parts that this model has a use for."""
        raise NotImplementedError

    def _check_given(self, given: dict[str, Any], used: Collection[str]) -> None:
        for name, part in given.items():
            if name not in used:
                remedy = "Settings go in the config." if name not in AUXILIARY else "None of its steps uses that."
                raise ValueError(f"{type(self).__name__} has no part {name!r}, only {', '.join(used)}. {remedy}")
            if isinstance(part, type) or not (callable(part) if name == LEAKAGE_LOSS else isinstance(part, nn.Module)):
                kind = "a function of Z and the labels" if name == LEAKAGE_LOSS else "an instance of nn.Module"
                raise ValueError(f"{name} must be {kind}, not {part!r}.")

    def check_parts(self) -> None:
        """Refuse what has been assigned since the model was built, if it would be ignored or trained wrongly."""
        check_funnel(self.config, self.funnel)
        parts = self.networks | ({} if self.leakage_loss is None else {LEAKAGE_LOSS: self.leakage_loss})
        checked = parts.keys() if is_built_in(type(self)) else parts.keys() & {LEAKAGE_LOSS}  # a subclass may add some
        self._check_given({name: parts[name] for name in checked}, self.used_parts())
        if self._parameters:
            raise ValueError(
                f"No step can train {min(self._parameters)}. Put it into a module that a step's `trains` names."
            )
        owned = [id(weights) for part in self._modules.values() if part is not None for weights in part.parameters()]
        if len(set(owned)) < len(owned):
            raise ValueError("Two parts share weights, but each has its own objectives. Give each its own layers.")

    def _encoder_from(self, given: nn.Module | None, stored: dict[str, Any] | None) -> FunnelBase:
        if isinstance(given, FunnelBase):
            funnel = given
        elif stored is not None:
            funnel = part_from(stored, ENCODER, **({} if given is None else {ENCODER: given}))
        else:
            funnel = funnel_for(self.config, given)
        check_funnel(self.config, funnel)
        return funnel

    def _absent_loss(self, stored: dict[str, Any] | None) -> OwnLoss | None:
        if stored is None:
            return None
        return AbsentLoss(stored["own"]) if stored.get("is_stateless") else part_from(stored, LEAKAGE_LOSS)

    @property
    def funnel(self) -> FunnelBase:
        """The encoder with its scaling, guards and release noise: what is deployed, audited and exported."""
        if not isinstance(self.encoder, FunnelBase):
            raise ValueError(f"Give your encoder to the constructor, as in {type(self).__name__}(config, encoder=...).")
        return self.encoder

    @property
    def has_untrained_encoder(self) -> bool:
        return (self.funnel.config.provenance or {}).get(_UNTRAINED) == self._encoder_hash()

    def _encoder_hash(self) -> str:
        return fingerprint_of(dict(self.encoder.named_parameters()), settings="")

    @property
    def networks(self) -> dict[str, Any]:
        return dict(self.named_children())

    def name_classes(self, names: dict[str, list[str]]) -> None:
        """Rename the classes of these columns, in the config and in the networks that list them."""
        config = self.config
        for columns in (config.sensitive, config.utility or {}):
            columns |= {column: names[column] for column in columns if column in names}
        for network in self.networks.values():
            own = getattr(network, "config", None)
            if isinstance(own, DecoderConfig) and own.attributes:
                own.attributes = {column: config.task.classes[column] for column in own.attributes}

    def part_records(self) -> dict[str, dict[str, Any]]:
        """Return what builds each part again."""
        records = {name: record_of(part) for name, part in self.networks.items()}
        loss = self.leakage_loss
        if loss is not None and not (isinstance(loss, nn.Module) and loss.state_dict()):
            records[LEAKAGE_LOSS] = {"own": name_of(loss), "is_stateless": True}
        return records

    def replaced_parts(self) -> list[str]:
        """Say where this model departs from the paper's, so that its figures do not go out under that name alone."""
        parts = self.networks | {ENCODER: getattr(self.encoder, "network", self.encoder)}
        parts |= {} if self.leakage_loss is None else {LEAKAGE_LOSS: self.leakage_loss}
        own = {name: part for name, part in parts.items() if name == LEAKAGE_LOSS or not is_built_in(type(part))}
        subclass = [] if is_built_in(type(self)) else [f"the model ({type(self).__name__})"]
        return [*subclass, *(f"{name} ({name_of(part)})" for name, part in own.items())]

    def provenance(self) -> dict[str, Any]:
        """Return what the funnel's config says of the model that trains it."""
        config = self.config
        return {
            "model": config.model_type,
            "other_networks": config.model_type,
            "sensitive": list(config.sensitive) if config.uses_sensitive else [],
            "utility": config.task.utility,
            **{name: getattr(config, name, None) for name in ("alpha", "beta")},
            **({"replaced": replaced} if (replaced := self.replaced_parts()) else {}),
        }

    def _replicate_for_data_parallel(self) -> Any:
        raise ValueError(
            "DataParallel's copies cannot keep each network to its own objectives. To use several GPUs, start the "
            "script with `accelerate launch` or `torchrun`; to use one, set CUDA_VISIBLE_DEVICES=0."
        )

    def _save_code_of_parent(self, folder: Path) -> None:
        """Let a user's subclass load, also without `dvpf`, as the built-in model that it extends."""
        parent = next(filter(is_built_in, type(self).__mro__))
        if type(self)._auto_class is None and type(self.config) is getattr(parent, "config_class", None):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            custom_object_save(object.__new__(parent), folder, config=self.config)

    def describe_parts(self) -> None:
        self.config.parts = self.part_records()

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Save every part in one file of weights, with the config and the code that loads it without `dvpf`."""
        self.config.check()
        self.check_parts()
        self._save_code_of_parent(Path(save_directory))
        return super().save_pretrained(save_directory, *args, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load a saved model, or all the networks of a run's folder. Give your own parts again, by name."""
        source = pretrained_model_name_or_path
        options = {name: value for name, value in kwargs.items() if not callable(value)}
        config = kwargs.get("config")
        stored = cls.config_class.get_config_dict(source, **options)[0] if config is None else config.to_dict()
        if "parts" not in stored and Path(source, "run.json").exists():
            return installed_dvpf("Loading a run's networks as one model").saved_code.model_of_run(
                cls, source, **kwargs
            )
        if stored.get("model_type") != cls.config_class.model_type or not stored.get("parts"):
            raise ValueError(f"{source} holds no saved {cls.__name__}. Load what it holds with AutoModel.")
        for name in kwargs.keys() & stored["parts"].keys():
            if "own" not in stored["parts"][name].get("network", stored["parts"][name]):
                raise ValueError(
                    f"{source} has its {name} already. To replace it, load the model and set model.{name}."
                )
        loaded = super().from_pretrained(source, *args, is_restored=True, **kwargs)
        if (saved_by := (stored.get("architectures") or [cls.__name__])[0]) != cls.__name__ and is_built_in(cls):
            warnings.warn(
                f"{source} was saved by the subclass {saved_by}. As a {cls.__name__} it trains by other losses.",
                stacklevel=2,
            )
        return loaded
