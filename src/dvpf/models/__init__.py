"""Every network, as a `PreTrainedModel`.

These files are copied beside a saved network so that it loads without `dvpf`. They must stay flat and import
one another only as `from .sibling import Name`. A new file is found and registered by itself.
"""

import importlib
import pkgutil

from transformers import AutoConfig, AutoModel

from .base import DvpfModel

NETWORKS: dict[str, type[DvpfModel]] = {}  # by model type


def _register(network: type[DvpfModel]) -> None:
    """Register this class, if it can be saved, and every class derived from it."""
    if "config_class" in vars(network) and (model_type := getattr(network.config_class, "model_type", "")):
        NETWORKS[model_type] = network
        AutoConfig.register(model_type, network.config_class, exist_ok=True)
        AutoModel.register(network.config_class, network, exist_ok=True)
        network.config_class.register_for_auto_class()
        network.register_for_auto_class("AutoModel")
    for derived in network.__subclasses__():
        _register(derived)


for _module in pkgutil.iter_modules(__path__):
    if _module.name != "pipeline":  # it holds no network, and transformers' pipelines are slow to import
        importlib.import_module(f".{_module.name}", __name__)
_register(DvpfModel)
