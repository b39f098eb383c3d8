"""Keep a label and hide who: maximise I(U;Z) - α·I(X;Z|U).

Whatever Z tells of a person beyond the label is at most I(X;Z|U). The bound names nobody, so it holds for any number
of people, and for those who were not in training.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.models.divergences import gaussian_kl
from dvpf.training.engine.stepper import Step
from dvpf.training.objectives.leakage import leakage
from dvpf.training.objectives.steps import DECODER, ENCODER, ForwardPass, Objective


def _funnel(it: ForwardPass) -> Tensor:
    name = str(it.task.utility)
    known = it.batch.known[name]
    labels = it.batch.labels[name][known]
    mean, log_variance = (part[known] for part in it.posterior)
    counts = labels.bincount(minlength=len(it.task.utility_classes)).clamp_min(1)
    share = F.normalize(1 / counts[labels], p=1, dim=0)  # every class counts alike, or a rare one would be given up
    error = F.cross_entropy(it.networks[DECODER](it.z[known]).float(), labels, reduction="none")
    centers = mean.new_zeros(len(counts), mean.shape[1]).index_add(0, labels, mean) / counts[:, None]
    beyond_label = gaussian_kl(mean, log_variance, centers[labels], torch.zeros_like(mean))
    hidden = it.weights.bottleneck * share @ beyond_label + leakage(it)
    return it.weights.distortion * share @ error + it.alpha * hidden


OBJECTIVE = Objective(lambda task: [Step("funnel", (ENCODER, DECODER), _funnel)], needs_utility=True, hides_people=True)
