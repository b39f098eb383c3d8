"""Project onto the subspace in which the classes have the same means and covariances."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from dvpf.errors import listing, warn
from dvpf.methods.linear.projection import moment_projection
from dvpf.methods.mixture.config import ProjectionSettings
from dvpf.models.release import FunnelBase
from dvpf.progress import status
from dvpf.statistics.moments import ClassMoments, MomentFitter
from dvpf.training.stages.base import Run
from dvpf.training.training_data import TrainingData


def class_moments(funnel: FunnelBase, data: TrainingData, settings: ProjectionSettings) -> ClassMoments:
    """Per-class means and covariances of the scaled input. Only the commonest classes are matched."""
    most = int(np.clip(settings.most_class_numbers // funnel.prepared_shape[0] ** 2, 2, settings.most_classes))
    if crowded := [name for name, counts in data.counts.items() if len(counts) > most]:
        warn(f"The projection matches only the {most} commonest classes of {listing(crowded)}. Merge rare ones.")
    overall = MomentFitter()
    fitters: dict[tuple[str, int], dict[int, MomentFitter]] = defaultdict(lambda: defaultdict(MomentFitter))
    for batch in data.batches():
        x = funnel.before_projection(funnel.prepare(batch.x))
        overall.update(x)
        for name, counts in data.counts.items():
            for origin in batch.source.unique().tolist():
                inside = batch.known[name] & (batch.source == origin)
                for label in np.argsort(-counts, kind="stable")[:most].tolist():
                    fitters[name, origin][label].update(x[inside & (batch.labels[name] == label)])
    present = ([fitter for fitter in classes.values() if fitter.count > 1] for classes in fitters.values())
    compared = [classes for classes in present if len(classes) > 1]
    return ClassMoments.of(overall.covariance, compared, settings.class_prior_rows)


@dataclass(frozen=True)
class MomentProjection:
    settings: ProjectionSettings

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        with status("Matching the classes' moments"):
            moments = class_moments(funnel, data, self.settings)
            funnel.set_projection(moment_projection(moments, funnel.config.latent_dim, self.settings))
        return funnel
