"""The leakage measures that a model can weigh. Each is summed over attributes, and matched inside each source.

They compare rows with one another, so they read the rows of all processes. Only the costly neighbour vote does not.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional as F

from .batch import Batch
from .divergences import F_DIVERGENCES, f_information, whitened_columns
from .forward_pass import ForwardPass, expect_shape, held_fixed

MOMENTS = "moments"  # a further loss, which only the linear funnel's fit can supply
OwnLoss = Callable[[Tensor, Tensor], Tensor]  # of Z, [n, latent_dim], and one attribute's class numbers, [n]


@dataclass(frozen=True)
class Comparison:
    """The rows of one source that have one attribute."""

    name: str
    rows: Tensor
    classes: Tensor  # those present in these rows
    one_hot: Tensor


def comparisons(batch: Batch, names: Iterable[str]) -> Iterator[Comparison]:
    for source in batch.source.unique():
        for name in names:
            rows = ((batch.source == source) & batch.known[name]).nonzero()[:, 0]
            classes, labels = batch.labels[name][rows].unique(return_inverse=True)
            if len(classes) > 1:
                yield Comparison(name, rows, classes, F.one_hot(labels).float())


def _of_all_processes(it: ForwardPass) -> Iterator[Comparison]:
    codes = {name: it.gather(classes) for name, classes in it.s.items()}
    return comparisons(Batch.of(it.batch.x, codes, it.gather(it.batch.source)), it.task.sensitive)


def cross_entropy(log_posterior: Tensor, one_hot: Tensor) -> Tensor:
    """Return H(S) - CE, the classifier's lower bound on I(S;Z): the prediction fidelity of equation 18."""
    return ((log_posterior - one_hot.mean(0).log()) * one_hot).sum(1).mean()


def floored_cross_entropy(log_posterior: Tensor, one_hot: Tensor) -> Tensor:
    """Return that bound cut off at zero, below which there is no information to take away, only ξ to mislead."""
    return cross_entropy(log_posterior, one_hot).clamp_min(0)


def _f_leakage(name: str, log_posterior: Tensor, one_hot: Tensor) -> Tensor:
    return f_information(name, log_posterior.exp(), one_hot.mean(0))


def _kernel_dependence(z: Tensor, targets: Tensor) -> Tensor:
    z = z - z.mean(0)
    lengths = z.square().sum(1)
    distances = (lengths[:, None] + lengths - 2 * z @ z.T) / (2 * lengths.mean()).clamp_min(1e-12)
    wide = (-distances).exp()
    middle = wide.square().square()
    kernel = (wide + middle + middle.square().square()) / 3  # three RBF widths
    return ((kernel @ targets) * targets).sum() / len(z) ** 2


def hsic(z: Tensor, one_hot: Tensor) -> Tensor:
    return _kernel_dependence(z, one_hot - one_hot.mean(0))


def conditional_hsic(z: Tensor, one_hot: Tensor, given: Tensor) -> Tensor:
    """Return the dependence on the part of S that the labels `given` do not predict."""
    groups = F.one_hot(given.unique(return_inverse=True)[1]).float()
    return _kernel_dependence(z, one_hot - groups @ (groups.T @ one_hot / groups.sum(0)[:, None]))


def mmd(z: Tensor, one_hot: Tensor) -> Tensor:
    """Return the mean squared MMD between each class and all rows; unlike HSIC, rare classes count in full."""
    return _kernel_dependence(z, one_hot / one_hot.mean(0) - 1) / one_hot.shape[1]


def whitened_mmd(z: Tensor, one_hot: Tensor) -> Tensor:
    """Return the MMD of whitened Z. Otherwise stretching a harmless direction would drown the rest and lower it."""
    z = z - z.mean(0)
    covariance = z.T @ z / len(z)
    return mmd(whitened_columns(z.T, covariance, ridge=1e-4, least_ridge=1e-12).T, one_hot)


def _transport_cost(a: Tensor, b: Tensor, blur: float = 0.1, iterations: int = 20) -> Tensor:
    cost = (a.square().sum(1)[:, None] + b.square().sum(1) - 2 * a @ b.T) / 2

    def soft_min(values: Tensor) -> Tensor:
        return -blur * ((-values / blur).logsumexp(1) - torch.tensor(values.shape[1]).log())

    with torch.no_grad():  # at the optimum the potentials need no gradient of their own
        f, g = cost.new_zeros(len(a)), cost.new_zeros(len(b))
        for _ in range(iterations):
            f, g = (f + soft_min(cost - g)) / 2, (g + soft_min(cost.T - f)) / 2
    return soft_min(cost - g).mean() + g.mean()


def sinkhorn(z: Tensor, one_hot: Tensor) -> Tensor:
    """Return the mean Sinkhorn divergence between each class and the others."""
    z = z - z.mean(0)
    z = z / z.square().sum(1).mean().clamp_min(1e-12).sqrt()
    sides = [(z[inside], z[~inside]) for inside in one_hot.T.bool()[: 1 if one_hot.shape[1] == 2 else None]]
    return torch.stack(
        [_transport_cost(a, b) - (_transport_cost(a, a) + _transport_cost(b, b)) / 2 for a, b in sides]
    ).mean()


def neighbour_votes(it: ForwardPass, x: Tensor, z: Tensor) -> Tensor:
    """Return how far a sharply weighted vote of the other rows in `z` agrees with each row's class."""
    x, z = F.normalize(x - x.mean(0)), F.normalize(z - z.mean(0))
    asking = it.weights.vote_sharpness * F.normalize(
        z + it.weights.vote_jitter * torch.randn_like(z) / z.shape[1] ** 0.5
    )
    total = z.new_zeros(())
    # The votes' weights are the costly part, so attributes that the same rows have share them.
    for _, alike in groupby(comparisons(it.batch, it.task.sensitive), lambda group: group.rows.tolist()):
        groups = list(alike)
        rows = groups[0].rows
        # Rows of one person must stay close, so they get no vote.
        same_person = x[rows] @ x[rows].T > it.weights.same_person_cosine
        weights = (asking[rows] @ z[rows].T).masked_fill(same_person, -1e4).softmax(1)
        targets = [group.one_hot / group.one_hot.mean(0) - 1 for group in groups]
        votes = (weights @ torch.cat(targets, 1)).split([own.shape[1] for own in targets], 1)
        for own_votes, own in zip(votes, targets, strict=True):
            agreement = (own_votes * own).sum() / own.square().sum() * (own.shape[1] - 1) ** 0.5
            # A small source counts for less: the encoder would learn its rows by heart and hide nothing on new ones.
            total = total + agreement * (len(rows) / len(z)) ** 2
    return total


def _through_classifier(measure: Callable[[Tensor, Tensor], Tensor], it: ForwardPass) -> Tensor:
    """Return a measure of ξ's posterior, which trains the encoder alone."""
    z, classifier = it.z, it.model.sensitive_classifier
    with held_fixed([classifier]):
        own = it.by_attribute(classifier(z))
    logits = {name: it.gather(values.float()) for name, values in own.items()}
    parts = (measure(logits[g.name][g.rows][:, g.classes].log_softmax(1), g.one_hot) for g in _of_all_processes(it))
    return sum(parts, it.x.new_zeros(()))


def _between_classes(measure: Callable[[Tensor, Tensor], Tensor], it: ForwardPass) -> Tensor:
    z = it.gather(it.released)
    return sum((measure(z[g.rows], g.one_hot) for g in _of_all_processes(it)), it.x.new_zeros(()))


def _beyond_utility(it: ForwardPass) -> Tensor:
    """Return what Z tells of S beyond U. Asked to remove U's share too, the encoder would write S in to offset it."""
    z, given = (
        it.gather(it.released),
        it.gather(it.batch.codes(it.task.utility) if it.task.utility else it.batch.source),
    )
    parts = (conditional_hsic(z[g.rows], g.one_hot, given[g.rows]) for g in _of_all_processes(it))
    return sum(parts, it.x.new_zeros(()))


def own_leakage(loss: OwnLoss, it: ForwardPass, released: Tensor) -> Tensor:
    """Return the user's loss, which is given only rows whose class is known, of two classes or more."""
    z, total = it.gather(released), it.x.new_zeros(())
    for group in _of_all_processes(it):
        value = loss(z[group.rows], group.classes[group.one_hot.argmax(1)])
        expect_shape("leakage_loss", value, ())
        total = total + value
    return total


NEED_CLASSIFIER: dict[str, Callable[[ForwardPass], Tensor]] = {
    "cross_entropy": partial(_through_classifier, cross_entropy),
    "floored_cross_entropy": partial(_through_classifier, floored_cross_entropy),
    **{name: partial(_through_classifier, partial(_f_leakage, name)) for name in F_DIVERGENCES},
}
LEAKAGE_LOSSES: dict[str, Callable[[ForwardPass], Tensor]] = {
    **NEED_CLASSIFIER,
    "hsic": partial(_between_classes, hsic),
    "conditional_hsic": _beyond_utility,
    "mmd": partial(_between_classes, mmd),
    "whitened_mmd": partial(_between_classes, whitened_mmd),
    "sinkhorn": partial(_between_classes, sinkhorn),
    "neighbours": lambda it: neighbour_votes(it, it.x.flatten(1), it.released),
}
