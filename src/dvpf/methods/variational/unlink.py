"""The unlinking funnel, which keeps a label and hides who a row is of."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.methods.variational.forward_pass import ForwardPass
from dvpf.methods.variational.model import VariationalModel
from dvpf.models import parts
from dvpf.models.divergences import gaussian_kl
from dvpf.training.loop import Step


class Unlink(VariationalModel):
    """Maximises I(U;Z) - α·I(X;Z|U).

    Whatever Z tells of a person beyond the label is at most I(X;Z|U). The bound names nobody, so it holds for any
    number of people, and for those who were not in training.
    """

    title = "unlinking funnel"
    is_from_a_paper = False
    needs_utility = True
    hides_people = True

    def algorithm(self) -> list[Step]:
        return [Step("funnel", (parts.ENCODER, parts.DECODER), self.funnel_loss)]

    def funnel_loss(self, it: ForwardPass) -> Tensor:
        """Return the cross-entropy of U, plus α times the KL from Z to a unit Gaussian at its class's centre."""
        name = str(self.task.utility)
        known = it.batch.known[name]
        labels = it.batch.labels[name][known]
        mean, log_variance = (part[known] for part in it.posterior)
        counts = labels.bincount(minlength=len(self.task.utility_classes)).clamp_min(1)
        share = F.normalize(1 / counts[labels], p=1, dim=0)  # every class counts alike, or a rare one would be given up
        error = F.cross_entropy(self.utility_decoder(it.z[known]).float(), labels, reduction="none")
        centers = mean.new_zeros(len(counts), mean.shape[1]).index_add(0, labels, mean) / counts[:, None]
        beyond_label = gaussian_kl(mean, log_variance, centers[labels], torch.zeros_like(mean))
        hidden = self.weights.bottleneck * share @ beyond_label + self.leakage(it)
        return self.weights.distortion * share @ error + it.alpha * hidden
