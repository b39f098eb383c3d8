"""Settle the directions in which a fit works, and the pairs on which it will tell what Z's width costs."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dvpf.errors import warn
from dvpf.methods.mixture.config import CellsConfig
from dvpf.training.genuine_pairs import SimulatedPairs, TmrEvaluator
from dvpf.training.training_data import TrainingData

_REMEDY = "Give rows with identities as --verification to measure it."

Config = TypeVar("Config", bound=CellsConfig)


def _narrowed(config: CellsConfig, data: TrainingData) -> TrainingData:
    """Return the data without its narrowest directions, so that each cell has enough rows for those that are left."""
    sizes = config.sizes
    if sizes.working_ranks is None:
        return data
    supported = data.independent_rows / (sizes.rows_per_cell_and_dimension * sizes.cells_to_fill)
    rank = int(np.clip(supported, *sizes.working_ranks))
    if config.latent_dim is not None and config.latent_dim >= rank:
        rank = math.ceil(config.latent_dim / config.width.roomy_share)
    return replace(data, working_rank=rank)


def _evaluator(config: CellsConfig, data: TrainingData, checks_for_topics: bool) -> TmrEvaluator | None:
    """Return an evaluator on real pairs, or else on simulated ones, unless the rows do not seem to be of people."""
    validation, width = data.validation, config.width
    if validation is None:
        warn(f"Verification was not measured, since there are too few rows to hold any out. {_REMEDY}")
        return None
    if (pairs := validation.real_pairs()) is not None:
        return validation.evaluator or TmrEvaluator.measured(pairs)
    cause = "Verification was not measured, since the held-out rows have too few pairs of one person"
    if validation.identities is None:
        cause = "Verification was not measured, since the rows have no identities"
    rank = data.all_directions.basis.shape[1]
    mean_cosine = float(np.interp(rank, width.ranks, width.sighting_cosines))
    if data.strata >= config.sizes.many_strata:
        mean_cosine -= width.cosine_lost_to_many_strata
    cosine, others = (mean_cosine, width.sighting_deviation), validation.training_rows.x.numpy()
    simulated = SimulatedPairs.of(validation.x, others, width.sightings, cosine, width.tail_deviations)
    estimate = TmrEvaluator.estimated(simulated, data.principal)
    if (checks_for_topics and validation.has_topics(rank)) or estimate.raw_tmr < width.least_raw_tmr:
        warn(f"{cause}. They are too unlike a face model's for an estimate. {_REMEDY}")
        return None
    warn(f"{cause}. The TMR is an estimate from made-up second sightings, and can be several points off. {_REMEDY}")
    return estimate


def settle_working_space(
    config: Config, data: TrainingData, *, is_new: bool, checks_for_topics: bool
) -> tuple[Config, TrainingData]:
    """Narrow the data and give it a TMR to measure. A new funnel whose rows do not verify gets a share of the rank."""
    data = _narrowed(config, data)
    if not config.measures_width:
        return config, data
    evaluator = _evaluator(config, data, checks_for_topics)
    if evaluator is not None:
        data = data.verified_by(evaluator)
    if is_new and (evaluator is None or evaluator.raw_tmr < config.width.least_raw_tmr):
        config = config.at_a_share()
        data = _narrowed(config, data)
    return config, data
