"""Privacy funnels for embeddings. Importing this package registers its networks with the Auto classes.

The names below are the public interface; the submodules may change between releases. Each is imported on first use.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from dvpf import runtime as _runtime  # noqa: F401  (first: it must run before torch loads)

if TYPE_CHECKING:
    from dvpf import saved_code as saved_code
    from dvpf.audit.metrics import load_metric, metric_path
    from dvpf.commands.apply import apply
    from dvpf.commands.audit import audit
    from dvpf.commands.compare import compare
    from dvpf.commands.compare_audits import compare_audits
    from dvpf.commands.dataset import dataset, load_dataset
    from dvpf.commands.demo import demo
    from dvpf.commands.embed import embed
    from dvpf.commands.export import export
    from dvpf.commands.generate import generate
    from dvpf.commands.push import push
    from dvpf.commands.search import search
    from dvpf.commands.sweep import sweep
    from dvpf.commands.train import train
    from dvpf.commands.verify import verify
    from dvpf.errors import DvpfError, DvpfWarning
    from dvpf.estimator import FunnelTransformer
    from dvpf.models.club import CLUBConfig, CLUBModel
    from dvpf.models.decoders import (
        FilmGenerator,
        FilmGeneratorConfig,
        SensitiveClassifier,
        SensitiveClassifierConfig,
        UtilityDecoder,
        UtilityDecoderConfig,
    )
    from dvpf.models.discriminators import (
        LabelDiscriminator,
        LabelDiscriminatorConfig,
        LatentDiscriminator,
        LatentDiscriminatorConfig,
        OutputDiscriminator,
        OutputDiscriminatorConfig,
    )
    from dvpf.models.dispf import DisPFConfig, DisPFModel
    from dvpf.models.forward_pass import ForwardPass
    from dvpf.models.funnel import Funnel, FunnelConfig
    from dvpf.models.funnel_with_backbone import FunnelWithBackbone, FunnelWithBackboneConfig
    from dvpf.models.genpf import GenPFConfig, GenPFModel
    from dvpf.models.image_funnel import ImageFunnel, ImageFunnelConfig
    from dvpf.models.prior import PriorGenerator, PriorGeneratorConfig
    from dvpf.models.variational import Step
    from dvpf.models.vib import VIBConfig, VIBModel
    from dvpf.training.trainer import FunnelTrainer
    from dvpf.training.training_arguments import FunnelTrainingArguments
    from dvpf_gallery import __version__ as __version__

__all__ = [
    "CLUBConfig",
    "CLUBModel",
    "DisPFConfig",
    "DisPFModel",
    "DvpfError",
    "DvpfWarning",
    "FilmGenerator",
    "FilmGeneratorConfig",
    "ForwardPass",
    "Funnel",
    "FunnelConfig",
    "FunnelTrainer",
    "FunnelTrainingArguments",
    "FunnelTransformer",
    "FunnelWithBackbone",
    "FunnelWithBackboneConfig",
    "GenPFConfig",
    "GenPFModel",
    "ImageFunnel",
    "ImageFunnelConfig",
    "LabelDiscriminator",
    "LabelDiscriminatorConfig",
    "LatentDiscriminator",
    "LatentDiscriminatorConfig",
    "OutputDiscriminator",
    "OutputDiscriminatorConfig",
    "PriorGenerator",
    "PriorGeneratorConfig",
    "SensitiveClassifier",
    "SensitiveClassifierConfig",
    "Step",
    "UtilityDecoder",
    "UtilityDecoderConfig",
    "VIBConfig",
    "VIBModel",
    "apply",
    "audit",
    "compare",
    "compare_audits",
    "dataset",
    "demo",
    "embed",
    "export",
    "generate",
    "load_dataset",
    "load_metric",
    "metric_path",
    "push",
    "search",
    "sweep",
    "train",
    "verify",
]

_NAMES_BY_MODULE = {
    "dvpf.audit.metrics": ("load_metric", "metric_path"),
    "dvpf.commands.apply": ("apply",),
    "dvpf.commands.audit": ("audit",),
    "dvpf.commands.compare": ("compare",),
    "dvpf.commands.compare_audits": ("compare_audits",),
    "dvpf.commands.dataset": ("dataset", "load_dataset"),
    "dvpf.commands.demo": ("demo",),
    "dvpf.commands.embed": ("embed",),
    "dvpf.commands.export": ("export",),
    "dvpf.commands.generate": ("generate",),
    "dvpf.commands.push": ("push",),
    "dvpf.commands.search": ("search",),
    "dvpf.commands.sweep": ("sweep",),
    "dvpf.commands.train": ("train",),
    "dvpf.commands.verify": ("verify",),
    "dvpf.errors": ("DvpfError", "DvpfWarning"),
    "dvpf.estimator": ("FunnelTransformer",),
    "dvpf.models.club": ("CLUBConfig", "CLUBModel"),
    "dvpf.models.decoders": (
        "FilmGenerator",
        "FilmGeneratorConfig",
        "SensitiveClassifier",
        "SensitiveClassifierConfig",
        "UtilityDecoder",
        "UtilityDecoderConfig",
    ),
    "dvpf.models.discriminators": (
        "LabelDiscriminator",
        "LabelDiscriminatorConfig",
        "LatentDiscriminator",
        "LatentDiscriminatorConfig",
        "OutputDiscriminator",
        "OutputDiscriminatorConfig",
    ),
    "dvpf.models.dispf": ("DisPFConfig", "DisPFModel"),
    "dvpf.models.forward_pass": ("ForwardPass",),
    "dvpf.models.funnel": ("Funnel", "FunnelConfig"),
    "dvpf.models.funnel_with_backbone": ("FunnelWithBackbone", "FunnelWithBackboneConfig"),
    "dvpf.models.genpf": ("GenPFConfig", "GenPFModel"),
    "dvpf.models.image_funnel": ("ImageFunnel", "ImageFunnelConfig"),
    "dvpf.models.prior": ("PriorGenerator", "PriorGeneratorConfig"),
    "dvpf.models.variational": ("Step",),
    "dvpf.models.vib": ("VIBConfig", "VIBModel"),
    "dvpf.training.trainer": ("FunnelTrainer",),
    "dvpf.training.training_arguments": ("FunnelTrainingArguments",),
    "dvpf_gallery": ("__version__",),
}

if not TYPE_CHECKING:  # a type checker would take any name for one of ours

    def __getattr__(name: str) -> object:
        if name == "saved_code":
            return importlib.import_module("dvpf.saved_code")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(module), name))
        raise AttributeError(f"module 'dvpf' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# A subpackage's first import binds its name here, and `audit` must name the function.
importlib.import_module("dvpf.audit")
globals().pop("audit", None)

# This takes seconds, so the `dvpf` program leaves it to the commands that load a network.
if not getattr(sys.modules.get("dvpf_cli"), "is_running", False):
    importlib.import_module("dvpf.inference.registration")
