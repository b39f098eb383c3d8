"""What all the networks share: configs that validate themselves, and loading that refuses partial weights.

A saved network also has to load without `dvpf` on older releases of transformers, down to `LOWEST_TRANSFORMERS`.
"""

import difflib
import hashlib
import inspect
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, get_origin

import torch
import transformers
from torch import nn
from transformers import PreTrainedModel

LOWEST_TRANSFORMERS = "4.57"
FORMAT_VERSION = 3  # of a funnel that was fitted to a gallery, which an earlier release would publish
GUARDED_VERSION = 2
_PLAIN_VERSION = 1  # of a network that every release reads rightly: one without an input check or a unit release
_PUSHED_WITH_ITS_FUNNEL = (  # transformers would make the repository public
    "This is one part of a run, and may tell who trained it. Push the funnel with `dvpf push`, and name further "
    "networks with --include."
)
_KEYS_OF_TRANSFORMERS = {
    "architectures",
    "model_type",
    "auto_map",
    "custom_pipelines",
    "name_or_path",
    "torch_dtype",
    "dtype",
    "transformers_version",
    "attn_implementation",
    "experts_implementation",
    "output_attentions",
}
_SIBLING_IMPORT = re.compile(r"^from \.(\w+) import", re.MULTILINE)

if TYPE_CHECKING:
    from transformers import PreTrainedConfig as _Config
else:
    _Config = getattr(transformers, "PreTrainedConfig", None) or transformers.PretrainedConfig


def setting_names(config_class: type) -> list[str]:
    if is_dataclass(config_class):
        return [field.name for field in fields(config_class)]
    own = [parent for parent in config_class.__mro__ if parent not in _Config.__mro__]
    annotations = (entry for parent in own for entry in inspect.get_annotations(parent).items())
    return [name for name, kind in annotations if get_origin(kind) is not ClassVar]


def no_such_setting(owner: str, name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(name, known, 1, cutoff=0.8)
    remedy = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(known)}."
    return f"{owner} has no setting {name!r}. {remedy}"


if TYPE_CHECKING or is_dataclass(_Config):
    ConfigBase = _Config
else:

    class ConfigBase(_Config):
        """Takes its settings from the class's annotations, as the dataclass of later releases does."""

        def __init__(self, **kwargs: Any) -> None:
            settings = {name: kwargs.pop(name, getattr(self, name)) for name in setting_names(type(self))}
            super().__init__(**kwargs)
            vars(self).update(settings)  # only now: transformers has a `temperature` of its own
            self.__post_init__(**kwargs)

        def __post_init__(self, **kwargs: Any) -> None:
            """The constructor has stored the settings already."""


def _name_indirect_imports(module: Path) -> None:
    """Make a saved module import every file that it needs. Older releases copy only its direct imports."""
    source = module.read_text(encoding="utf-8")
    direct = set(_SIBLING_IMPORT.findall(source))
    needed = set(direct)
    unread = list(direct)
    while unread:
        sibling = module.with_name(f"{unread.pop()}.py")
        found = set(_SIBLING_IMPORT.findall(sibling.read_text(encoding="utf-8"))) - needed
        needed |= found
        unread += found
    if lines := [f"from .{name} import __name__ as _\n" for name in sorted(needed - direct)]:
        comment = "\n\n# Older releases of transformers copy only the files that this one names.\n"
        module.write_text(source + comment + "".join(lines), encoding="utf-8")


class DvpfConfig(ConfigBase):
    ignores_stored_keys: ClassVar[bool] = True  # earlier releases saved whatever key they were given

    format_version: int = _PLAIN_VERSION
    checksum: str | None = None  # of the weights as they were saved, after their number type

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This model has format {self.format_version}; this dvpf reads up to {FORMAT_VERSION}. Upgrade dvpf."
            )
        for key in self._unknown(kwargs):
            raise ValueError(no_such_setting(type(self).__name__, key, self.own_settings()))
        if __package__ == "dvpf.models":  # dvpf registers its pipeline, so the folder's copy need not be trusted
            kwargs.pop("custom_pipelines", None)
        super().__post_init__(**kwargs)
        self.check()

    @classmethod
    def own_settings(cls) -> list[str]:
        """Return the names of the settings, without those that every config has."""
        inherited = setting_names(DvpfConfig)
        return [name for name in setting_names(cls) if name not in inherited]

    @classmethod
    def _unknown(cls, keys: Iterable[str]) -> list[str]:
        known = {*setting_names(cls), *_KEYS_OF_TRANSFORMERS}
        return [key for key in keys if key not in known and not key.startswith("_")]

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Read a stored config. Of its unknown keys only near misses are refused, since transformers adds some too."""
        unknown = cls._unknown(config_dict) if cls.ignores_stored_keys else []
        ignored = [key for key in unknown if not difflib.get_close_matches(key, setting_names(cls), 1, cutoff=0.8)]
        return super().from_dict({key: value for key, value in config_dict.items() if key not in ignored}, **kwargs)

    def push_to_hub(self, *args: Any, **kwargs: Any) -> str:
        raise ValueError(_PUSHED_WITH_ITS_FUNNEL)

    def check(self) -> None:
        """Raise a ValueError that names the first setting out of range."""

    def require(self, holds: bool, name: str, expectation: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {name} must be {expectation}, not {getattr(self, name)!r}.")

    def require_sizes(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            sizes = value if isinstance(value, list | tuple) else [value]
            self.require(all(isinstance(size, int) and size > 0 for size in sizes), name, "whole and above zero")


class LayeredConfig(DvpfConfig):
    hidden_sizes: list[int] | tuple[int, ...] = (256,)
    dropout: float = 0.0

    def check(self) -> None:
        self.require_sizes("hidden_sizes")
        self.require(0 <= self.dropout < 1, "dropout", "at least 0 and below 1")


def _hash(tensors: dict[str, torch.Tensor], settings: str, with_names: bool, as_float32: bool) -> str:
    digest = hashlib.sha256(settings.encode())
    for name, tensor in sorted(tensors.items()):
        values = (tensor.float() if as_float32 else tensor).detach().cpu()
        digest.update(name.encode() if with_names else b"")
        digest.update(values.contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def weights_under(prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def checksum_of(tensors: dict[str, torch.Tensor]) -> str:
    """Hash the bytes as they are stored, to notice damage."""
    return _hash(tensors, "", with_names=True, as_float32=False)[:32]


def fingerprint_of(tensors: dict[str, torch.Tensor], settings: str, with_names: bool = True) -> str:
    """Hash the values, whatever their number type, with the `settings` that also shape the network's output."""
    return _hash(tensors, settings, with_names, as_float32=True)[:16]


class DvpfModel(PreTrainedModel):
    config_class: Any
    main_input_name = "x"

    def _init_weights(self, module: nn.Module) -> None:
        # PyTorch's own defaults; transformers' 0.02 starves networks that have no normalisation.
        if not list(module.children()) and callable(reset := getattr(module, "reset_parameters", None)):
            reset()

    def post_init(self) -> None:
        self._frozen = [name for name, weights in self.named_parameters() if not weights.requires_grad]
        super().post_init()

    def number_types(self) -> str:
        return ",".join(sorted({str(weights.dtype) for weights in self.state_dict().values()}))

    def push_to_hub(self, *args: Any, **kwargs: Any) -> str:
        raise ValueError(_PUSHED_WITH_ITS_FUNNEL)

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("push_to_hub"):
            raise ValueError(_PUSHED_WITH_ITS_FUNNEL)
        self.config.checksum = f"{self.number_types()}:{checksum_of(kwargs.get('state_dict') or self.state_dict())}"
        Path(save_directory).mkdir(0o700, parents=True, exist_ok=True)  # weights tell who trained them
        saved = super().save_pretrained(save_directory, *args, **kwargs)
        for weights in Path(save_directory).glob("model*.safetensors"):
            with suppress(OSError):  # some file systems have no modes
                weights.chmod(0o600)
        named = (getattr(self.config, "auto_map", None) or {}).get("AutoModel", "")
        if (module := Path(save_directory, f"{named.partition('.')[0]}.py")).exists():
            _name_indirect_imports(module)
        return saved

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        name = pretrained_model_name_or_path
        wants_report = kwargs.pop("output_loading_info", False)
        loaded: Any = super().from_pretrained(
            name, *args, output_loading_info=True, **{**kwargs, "use_safetensors": True}
        )
        model, report = loaded
        # transformers only warns, and would hand over a network with random weights.
        if wrong := sorted({*report["missing_keys"], *report["unexpected_keys"], *map(str, report["mismatched_keys"])}):
            raise ValueError(f"The weights in {name} do not fit its config ({', '.join(wrong[:4])}). Copy it again.")
        # Weights loaded as another number type, or left off the machine's memory, cannot be compared.
        kind, _, saved = (model.config.checksum or "").partition(":")
        is_comparable = kind == model.number_types() and not any(w.is_meta for w in model.state_dict().values())
        if is_comparable and saved != checksum_of(model.state_dict()):
            raise ValueError(f"The weights in {name} are damaged: they do not match their checksum. Copy it again.")
        for key in model._frozen:  # loading thaws every weight
            model.get_parameter(key).requires_grad_(False)
        model.config.check()  # keyword overrides are set after the config has checked itself
        return (model, report) if wants_report else model
