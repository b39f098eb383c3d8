"""Every network, as a `PreTrainedModel`.

These files are copied beside a saved funnel so that it loads without `dvpf`. They must stay flat and import
one another only as `from .sibling import Name`.
"""

from transformers import AutoConfig, AutoModel

from .backbone import Backbone
from .base import DvpfModel
from .decoders import FilmGenerator, SensitiveClassifier, UtilityDecoder
from .discriminators import LabelDiscriminator, LatentDiscriminator, OutputDiscriminator
from .funnel import Funnel
from .image_funnel import ImageFunnel
from .prior import PriorGenerator

NETWORKS: list[type[DvpfModel]] = [
    Funnel,
    ImageFunnel,
    Backbone,
    UtilityDecoder,
    SensitiveClassifier,
    FilmGenerator,
    PriorGenerator,
    LatentDiscriminator,
    OutputDiscriminator,
    LabelDiscriminator,
]

for _network in NETWORKS:
    AutoConfig.register(_network.config_class.model_type, _network.config_class, exist_ok=True)
    AutoModel.register(_network.config_class, _network, exist_ok=True)

for _network in (Funnel, ImageFunnel):
    _network.config_class.register_for_auto_class()
    _network.register_for_auto_class("AutoModel")
