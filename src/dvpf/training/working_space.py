"""Settle the space in which a fit from statistics works, and how it will tell what Z's width costs."""

import hashlib
import math
from dataclasses import replace

import numpy as np

from dvpf.attacks.preconditions import STRAY_TRAINING_ROWS
from dvpf.data.stamps import row_fingerprints
from dvpf.errors import warn
from dvpf.progress import say
from dvpf.training.genuine_pairs import RealPairs, SimulatedPairs, TmrEvaluator
from dvpf.training.recipe import Recipe
from dvpf.training.training_data import TrainingData

_REMEDY = "Give rows with identities as --verification to measure it."


def narrowed(data: TrainingData, recipe: Recipe) -> TrainingData:
    """Without the narrowest directions, so that each cell has enough rows for each direction that is left."""
    sizes = recipe.sizes
    if sizes.working_ranks is None or recipe.trains_encoder:
        return replace(data, working_rank=None)
    supported = data.independent_rows / (sizes.rows_per_cell_and_dimension * sizes.cells_to_fill)
    rank = int(np.clip(supported, *sizes.working_ranks))
    if recipe.latent_dim is not None and recipe.latent_dim >= rank:
        rank = math.ceil(recipe.latent_dim / recipe.width.roomy_share)
    return replace(data, working_rank=rank)


def stratified_as_far_as_cells_allow(data: TrainingData, recipe: Recipe) -> TrainingData:
    """A blinded fit must model every row, so it gives up an attribute's cells before it gives up a rare stratum."""
    names = tuple(data.task.sensitive)
    cells = data.independent_rows / (recipe.sizes.rows_per_cell_and_dimension * data.rank)
    most = np.clip(cells, recipe.sizes.least_cells, recipe.sizes.most_cells)
    while names and replace(data, stratifying=names).strata > most:
        names = names[:-1]
    for name in list(data.task.sensitive)[len(names) :]:
        say(f"The rows fill too few cells to give each class of {name} its own, so its labels only check the funnel.")
    return replace(data, stratifying=names)


def _verified_by(data: TrainingData, verification: TmrEvaluator) -> TrainingData:
    return replace(data, validation=data.validation and replace(data.validation, verification=verification))


def with_given_sightings(data: TrainingData, sightings: RealPairs) -> TrainingData:
    """These rows choose the width, so a resumed run must have the same, and an audit must know them."""
    fingerprints = row_fingerprints(sightings.x)
    repeated = np.isin(fingerprints, data.fingerprints).mean()
    if repeated > STRAY_TRAINING_ROWS:
        warn(f"{repeated:.0%} of the --verification rows are also in the training data, so their TMR may mislead.")
    digest = hashlib.sha256(data.digest.encode() + fingerprints.tobytes() + sightings.people.tobytes())
    data = replace(data, digest=digest.hexdigest()[:16], fingerprints=np.union1d(data.fingerprints, fingerprints))
    return _verified_by(data, TmrEvaluator.measured(sightings))


def with_best_sightings(data: TrainingData, recipe: Recipe) -> TrainingData:
    """Real ones if there are any, and otherwise made-up ones, unless the rows do not seem to be of people."""
    validation = data.validation
    if validation is None:
        warn(f"Verification was not measured, since there are too few rows to hold any out. {_REMEDY}")
        return data
    if validation.verification is not None:
        return data
    if validation.identities is not None:
        sightings = RealPairs.among(validation.x, validation.identities)
        if sightings.genuine_pairs >= recipe.attackers.least_genuine_pairs:
            return _verified_by(data, TmrEvaluator.measured(sightings))
    cause = "Verification was not measured, since the held-out rows have too few pairs of one person"
    if validation.identities is None:
        cause = "Verification was not measured, since the rows have no identities"
    rank = data.all_directions.basis.shape[1]
    width = recipe.width
    cosine = float(np.interp(rank, width.ranks, width.sighting_cosines))
    if data.strata >= recipe.sizes.many_strata:
        cosine -= width.cosine_lost_to_many_strata
    made_up = SimulatedPairs.of(validation.x, validation.training_rows.x.numpy(), cosine, width)
    estimate = TmrEvaluator.estimated(made_up, data.principal)
    has_topics = not recipe.blinds and validation.has_topics(rank)
    if has_topics or estimate.raw_tmr < recipe.width.least_raw_tmr:
        warn(f"{cause}. They are too unlike a face model's for an estimate. {_REMEDY}")
        return data
    warn(f"{cause}. The TMR is an estimate from made-up second sightings, and can be several points off. {_REMEDY}")
    return _verified_by(data, estimate)


def can_measure_width(data: TrainingData, recipe: Recipe) -> bool:
    verification = data.validation.verification if data.validation else None
    return verification is not None and verification.raw_tmr >= recipe.width.least_raw_tmr


def at_a_share(recipe: Recipe, fallback: Recipe) -> Recipe:
    """The recipe for rows whose width cannot be measured. `fallback` is the same request, read as a share."""
    width = recipe.width
    if recipe.start != "mixture":  # only that method has a recipe of its own for a share
        return replace(recipe, latent_share=width.fallback_share)
    sizes = replace(fallback.sizes, working_ranks=(width.fallback_rank, width.fallback_rank))
    return replace(fallback, latent_share=width.fallback_share, sizes=sizes, width=width)
