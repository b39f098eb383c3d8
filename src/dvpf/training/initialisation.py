"""Where a funnel comes from before any stage has run: nowhere, a backbone, or an earlier run."""

import copy
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from dvpf.data.stamps import BackboneRecord, Stamp
from dvpf.data.table import Table
from dvpf.errors import DvpfError
from dvpf.faces.backbones import load_trainable_backbone
from dvpf.inference.releasing import as_input_of
from dvpf.models import NETWORKS
from dvpf.models.backbone import Backbone
from dvpf.models.funnel import Funnel
from dvpf.models.image_funnel import ImageFunnel
from dvpf.models.release import FunnelBase
from dvpf.training.recipe import Recipe
from dvpf.training.request import Request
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

    def identifiers(self) -> dict[str, str | int | None]:
        """What a resumed run must have in common with its start."""
        record = self.backbone_record
        return {
            "init_from": None if self.earlier is None else self.earlier.fingerprint(),
            "backbone": (record.get("fingerprint") or record.get("name")) if record else None,
            "backbone_layer": None if self.backbone is None else self.backbone.config.last_layer,
        }

    def funnel(self, recipe: Recipe, data: TrainingData) -> FunnelBase:
        if self.earlier is not None:
            funnel = copy.deepcopy(self.earlier)
            funnel.config.update({"release": recipe.release, "epsilon": None, "delta": None})
            _set_dropout(funnel, recipe.dropout)
            return funnel
        architecture: Any = ImageFunnel if data.has_images else Funnel
        if recipe.architecture is not None:
            architecture = NETWORKS[recipe.architecture]
        funnel = architecture.from_settings(
            {
                **{name: value for name, value in vars(recipe).items() if name != "format_version"},
                "hidden_sizes": recipe.encoder_hidden,
                "input_dim": data.table.shape[0],
                "rank": None if data.has_images else data.rank,
                "image_size": list(data.table.shape[1:]) or [1, 1],
                "trunk": self.backbone.config.settings() if self.backbone else None,
            }
        )
        if funnel.takes_images != data.has_images:
            raise DvpfError(f"The architecture {recipe.architecture} does not take this kind of input. Choose another.")
        if self.backbone is not None:
            funnel.set_backbone(self.backbone)
        nn.init.constant_(funnel.log_variance, recipe.initial_log_variance)
        return funnel


def find_initialisation(
    request: Request, recipe: Recipe, earlier: FunnelBase | None, table: Table, stamp: Stamp
) -> Initialisation:
    """`table` is the first source, and `stamp` what all the sources say of their making."""
    record, source = stamp.get("backbone"), request.backbone
    if earlier is not None:
        return Initialisation(
            earlier=earlier,
            earlier_folder=Path(request.init_from or "").expanduser(),
            backbone_record=(earlier.config.provenance or {}).get("backbone") or record,
            image_size=as_input_of(earlier, table).image_size,
        )
    backbone, size = None, recipe.image_size
    if source is not None and table.images is not None:
        backbone, record = load_trainable_backbone(source, request.backbone_layer, recipe.image_size)
        size = list(backbone.config.image_size)
    elif source is not None and record is None:
        record = {"name": Path(source).name if Path(source).exists() else os.fspath(source), "fingerprint": None}
    return Initialisation(backbone=backbone, backbone_record=record, image_size=(size[0], size[1]) if size else None)


def continuing(recipe: Recipe, earlier: FunnelBase, latent_dim: int | None) -> Recipe:
    """The recipe with the sizes of the earlier funnel, and with alpha going on from where that one ended."""
    size, reached = earlier.config.latent_dim, (earlier.config.provenance or {}).get("alpha")
    if latent_dim not in (None, size):
        raise DvpfError(f"--init-from has a latent size of {size}. Drop --latent-dim, or train from scratch.")
    blocks = earlier.config.blocks
    if recipe.blinds and not blocks:
        raise DvpfError("--init-from is not a blinded funnel, and its fold was fitted for another aim. Drop it.")
    if blocks and (not recipe.blinds or recipe.blinding.blocks not in (None, blocks)):
        raise DvpfError(f"--init-from is blinded with {blocks} blocks. Drop --blocks and --recipe, or --init-from.")
    if "moments" in recipe.weights.leakage and earlier.linear_map() is None:
        raise DvpfError("--init-from is not linear, as this recipe needs. Give that run's recipe.yaml as --recipe.")
    if not recipe.trains_encoder and earlier.projection() is None:
        raise DvpfError(
            "--init-from has hidden layers, which a mixture does not. Give that run's recipe.yaml as --recipe."
        )
    alpha_start = recipe.alpha_start if reached is None or recipe.alpha_start is None else reached
    return replace(recipe, latent_dim=size, encoder_hidden=list(earlier.config.hidden_sizes), alpha_start=alpha_start)
