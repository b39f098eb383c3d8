"""Networks that hold modules of the user's.

A saved model holds their weights and not their code, since no code may run from a file. So such a module is given
again when the model is loaded, unless its class is registered with `AutoModel`.
"""

import copy
from typing import Any, Self

from torch import Tensor, nn
from transformers import CONFIG_MAPPING, AutoConfig, AutoModel, PreTrainedModel

from .base import DvpfModel

_OF_A_FOLDER = ("auto_map", "checksum", "custom_pipelines")  # keys that are about a part's own files


class MissingPartError(ValueError):
    pass


def name_of(part: object) -> str:
    return getattr(part, "__name__", type(part).__name__)


def _is_built_by_its_config(part: Any) -> bool:
    """A subclass that keeps its parent's config is not: it would come back as the parent, without a word."""
    if not isinstance(part, PreTrainedModel):
        return False
    registered = built_in_networks().get(part.config.model_type) or AutoModel._model_mapping.get(
        type(part.config), None
    )
    return registered is type(part)


def record_of(part: Any) -> dict[str, Any]:
    """Return what is stored of a part: the config that builds it again, or else only its name."""
    if not _is_built_by_its_config(part):
        return {"own": name_of(part)}
    return {key: value for key, value in part.config.to_diff_dict().items() if key not in _OF_A_FOLDER}


def is_built_in(network: type) -> bool:
    return network.__module__.rpartition(".")[0] == __package__


def built_in_networks(parent: type[DvpfModel] = DvpfModel) -> dict[str, type[DvpfModel]]:
    """Return the classes in these files that can be saved, by model type."""
    networks = {}
    for network in filter(is_built_in, parent.__subclasses__()):
        if "config_class" in vars(network) and (model_type := getattr(network.config_class, "model_type", "")):
            networks[model_type] = network
        networks |= built_in_networks(network)
    return networks


def part_from(record: dict[str, Any], name: str, **inner: nn.Module) -> Any:
    """Build a stored part without its weights, or say that it must be given as the argument `name`."""
    settings = dict(record)
    model_type = settings.pop("model_type", None)
    if network := built_in_networks().get(model_type):
        return network(network.config_class.from_dict(settings), **inner)
    if model_type in CONFIG_MAPPING:
        return AutoModel.from_config(AutoConfig.for_model(model_type, **settings))
    raise MissingPartError(
        f"This model's {name} is a {record.get('own') or model_type}, whose code is not saved with it. Build one and "
        f"give it in Python, as in from_pretrained(path, {name}=...), which loads its weights."
    )


class HoldsOwnParts(DvpfModel):
    """Keeps transformers from resetting the modules that it is given."""

    def _init_weights(self, module: nn.Module) -> None:
        """Each part has initialised itself."""

    def init_weights(self) -> None:
        """A part may be given with trained weights."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy the weights that a module has worked out from others too, as `spectral_norm` does. torch refuses to."""
        for module in self.modules():
            derived = (one for one in vars(module).values() if isinstance(one, Tensor) and not one.is_leaf)
            memo |= {id(one): one.detach().clone() for one in derived}
        copied = memo[id(self)] = object.__new__(type(self))
        copied.__setstate__(copy.deepcopy(vars(self), memo))
        return copied

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        given = [module for part in kwargs.values() if isinstance(part, nn.Module) for module in part.modules()]
        # Loading fills the buffers that are not saved with garbage.
        unsaved = [(one, name, one._buffers[name]) for one in given for name in one._non_persistent_buffers_set]
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        for module, name, buffer in unsaved:
            setattr(module, name, buffer)
        return loaded
