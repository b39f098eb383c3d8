"""Where a funnel comes from before it is fitted: nowhere, a backbone, or an earlier run."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from dvpf.data.stamps import BackboneRecord
from dvpf.errors import DvpfError
from dvpf.faces.backbones import load_trainable_backbone
from dvpf.inference.releasing import as_input_of
from dvpf.models import NETWORKS
from dvpf.models.backbone import Backbone
from dvpf.models.funnel import Funnel
from dvpf.models.image_funnel import ImageFunnel
from dvpf.models.release import FunnelBase
from dvpf.training.config import FitConfig
from dvpf.training.gathering import Sources
from dvpf.training.request import Request
from dvpf.training.run_folder import read_training_rows
from dvpf.training.training_data import TrainingData


def _set_dropout(funnel: FunnelBase, rate: float) -> None:
    funnel.config.dropout = rate
    for module in funnel.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate


@dataclass(frozen=True, kw_only=True)
class Initialisation:
    earlier: FunnelBase | None = None
    earlier_folder: Path | None = None
    backbone: Backbone | None = None  # to fine-tune
    backbone_record: BackboneRecord | None = None
    image_size: tuple[int, int] | None = None

    def earlier_rows(self) -> np.ndarray | None:
        """Return the fingerprints of the rows that trained the earlier run, if it has kept them."""
        return None if self.earlier_folder is None else read_training_rows(self.earlier_folder)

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
