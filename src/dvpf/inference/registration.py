"""Register every network in `dvpf.models` with the Auto classes, and the pipeline with `transformers`."""

import importlib
import pkgutil

from transformers import AutoConfig, AutoModel
from transformers.pipelines import PIPELINE_REGISTRY

from dvpf import models
from dvpf.models.own_parts import built_in_networks
from dvpf.models.pipeline import FunnelPipeline

for _module in pkgutil.iter_modules(models.__path__):
    importlib.import_module(f"dvpf.models.{_module.name}")

NETWORKS = built_in_networks()  # by model type
for _model_type, _network in NETWORKS.items():
    AutoConfig.register(_model_type, _network.config_class, exist_ok=True)
    AutoModel.register(_network.config_class, _network, exist_ok=True)
    _network.config_class.register_for_auto_class()
    _network.register_for_auto_class("AutoModel")
PIPELINE_REGISTRY.register_pipeline("privacy-funnel", FunnelPipeline, pt_model=AutoModel)
