"""Every network, and the papers' models that hold them, each as a `PreTrainedModel`.

These files are copied beside a saved network so that it loads without `dvpf`. They must stay flat and import
one another only as `from .sibling import Name`. A new file is found and registered by itself.
"""

import importlib
import pkgutil

from transformers import AutoConfig, AutoModel
from transformers.pipelines import PIPELINE_REGISTRY

from .own_parts import built_in_networks
from .pipeline import FunnelPipeline

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{_module.name}", __name__)

NETWORKS = built_in_networks()  # by model type
for _model_type, _network in NETWORKS.items():
    AutoConfig.register(_model_type, _network.config_class, exist_ok=True)
    AutoModel.register(_network.config_class, _network, exist_ok=True)
    _network.config_class.register_for_auto_class()
    _network.register_for_auto_class("AutoModel")
PIPELINE_REGISTRY.register_pipeline("privacy-funnel", FunnelPipeline, pt_model=AutoModel)
