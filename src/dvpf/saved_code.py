"""What saved code asks of an installed dvpf. It outlives the release that saved it, so these names never change."""

from typing import Any

import numpy as np
import torch

from dvpf.data.labels import read_identities
from dvpf.data.readers import Data, read_joined, training_splits
from dvpf.data.screening import is_unit, not_failed, row_lengths
from dvpf.data.splits import groups_of
from dvpf.data.table import fingerprints_of
from dvpf.errors import DvpfError, refusing
from dvpf.faces.backbones import BackboneLike
from dvpf.faces.joining import backbone_for
from dvpf.inference.evidence import Sample, add_input_check
from dvpf.inference.loading import own_copy
from dvpf.inference.releasing import as_input_of
from dvpf.models.funnel_with_backbone import FunnelWithBackbone, FunnelWithBackboneConfig
from dvpf.models.own_funnel import OwnFunnel
from dvpf.models.own_parts import record_of
from dvpf.statistics.moments import Principal
from dvpf.training.config import RankSettings
from dvpf.training.run_folder import UNSAVED_TRAINING_ROWS
from dvpf.training.run_models import model_of_run
from dvpf.training.scaling import scale_model

__all__ = ["fit_scaling", "model_of_run", "with_backbone"]


def fit_scaling(model: Any, rows: Data) -> None:
    """Fit a model's scaling, and its funnel's input check, to the rows that are about to train it."""
    funnel = model.funnel
    if funnel.takes_images:
        return
    if funnel.is_scaled:
        raise DvpfError("This model's scaling is fitted already, and its weights rely on that. Build a new model.")
    if (table := read_joined(training_splits(rows, None)[0], None)) is None:
        raise DvpfError("fit_scaling needs the training rows.")
    table = as_input_of(funnel, table)
    table = table.select(not_failed(table))
    chunks, shape = (torch.tensor(chunk) for chunk in table.chunks()), (len(table), *table.shape)
    scale_model(model, Principal.fit(chunks, shape, table.name, RankSettings().noise_floor))
    every_row = np.arange(len(table))
    sample = Sample.of(table, every_row, groups_of(read_identities([table]), len(table)))
    funnel.config.normalizes_input = bool(is_unit(row_lengths(sample.x)).all())
    add_input_check(funnel, sample)
    funnel.config.provenance = {"backbone": table.stamp.get("backbone"), **(funnel.config.provenance or {})}
    fingerprints = fingerprints_of(table)
    UNSAVED_TRAINING_ROWS[funnel] = (np.unique(fingerprints), False)


def with_backbone(funnel: Any, backbone: BackboneLike) -> FunnelWithBackbone:
    """Join copies of a funnel and its backbone, in float32 and evaluation mode, on the funnel's device."""
    own = own_copy(funnel).float()
    if own.takes_images:
        raise DvpfError("This funnel takes images already, so it has no use for a backbone. Call it as it is.")
    network, embedder = backbone_for(own, backbone)
    config = FunnelWithBackboneConfig(
        funnel=record_of(own),
        trunk=network.config.settings(),
        backbone_name=embedder.record["name"],
        crop_share=embedder.crop_share,
        expects_faces=embedder.is_for_faces,
        mirror=bool(embedder.record.get("mirror")),
        unit_embeddings=embedder.gives_unit_vectors,
    )
    problem = f"A {type(own).__name__} could not be loaded again behind a backbone"
    with refusing(problem, "Register it with AutoConfig and AutoModel.", ValueError, RuntimeError):
        model = FunnelWithBackbone(config, own.network if isinstance(own, OwnFunnel) else None)
        model.funnel.load_state_dict(own.state_dict())
    model.funnel.name_or_path = funnel.name_or_path  # where a push finds the attached audit
    model.backbone.load_state_dict(network.state_dict())
    model.config.backbone_hash = model.backbone_hash()
    return model.to(funnel.device).eval()
