"""The unlinking funnel, which keeps a label and hides who a row is of."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.models import parts
from dvpf.models.divergences import gaussian_kl
from dvpf.models.forward_pass import ForwardPass
from dvpf.models.variational import Step, VariationalModel
from dvpf.models.variational_config import LeakageConfig


class UnlinkConfig(LeakageConfig):
    needs_utility = True
    hides_people = True


class Unlink(VariationalModel):
    """Maximises I(U;Z) - α·I(X;Z|U).

    Whatever Z tells of a person beyond the label is at most I(X;Z|U). The bound names nobody, so it holds for any
    number of people, and for those who were not in training.
    """

    config_class = UnlinkConfig
    title = "unlinking funnel"
    is_from_a_paper = False

    def algorithm(self) -> list[Step]:
        return [Step("funnel", (parts.ENCODER, parts.DECODER), self.funnel_loss)]

    def funnel_loss(self, it: ForwardPass) -> Tensor:
        """Return the cross-entropy of U, plus α times the KL from Z to a unit Gaussian at its class's centre."""
        name = str(it.task.utility)
        known = it.batch.known[name]
        labels = it.batch.labels[name][known]
        mean, log_variance = (part[known] for part in it.posterior)
        counts = labels.bincount(minlength=len(it.task.utility_classes)).clamp_min(1)
        share = F.normalize(1 / counts[labels], p=1, dim=0)  # every class counts alike, or a rare one would be given up
        error = F.cross_entropy(self.utility_decoder(it.z[known]).float(), labels, reduction="none")
        centers = mean.new_zeros(len(counts), mean.shape[1]).index_add(0, labels, mean) / counts[:, None]
        beyond_label = gaussian_kl(mean, log_variance, centers[labels], torch.zeros_like(mean))
        it.record("distortion", share @ error)
        it.record("kl_beyond_label", share @ beyond_label)
        hidden = it.weights.bottleneck * share @ beyond_label + self.weighted_leakage(it)
        return it.weights.distortion * share @ error + it.alpha * hidden
