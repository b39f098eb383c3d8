"""Attackers that fit boosted trees or a small network. Each weighs the classes equally."""

import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor, nn
from torch.nn import functional as F

from dvpf.attacks.base import MANY_CLASSES, Problem, attacker, both_sides
from dvpf.attacks.probes import fit_probe, private_seed
from dvpf.attacks.views import View


@attacker(most_classes=MANY_CLASSES)
def boosted_trees(problem: Problem) -> Tensor:
    views = problem.views
    y = problem.y
    # Trees split along axes, so they get the given ones unless most of those are redundant.
    known, query = views.native if views.white[0].shape[1] > views.known.shape[1] / 2 else views.white
    model = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=60,
        max_leaf_nodes=15,
        max_bins=32,
        class_weight="balanced",
        early_stopping=bool(torch.bincount(y).min() >= 50),
        random_state=0,
    )
    return both_sides(model.fit(known.cpu().numpy(), problem.labels).decision_function(query.cpu().numpy()))


def _mlp(view: View, problem: Problem) -> Tensor:
    known, query = view
    y = problem.y
    weight = 1 / torch.bincount(y).float()
    with private_seed(0):
        net = nn.Sequential(nn.Linear(known.shape[1], 512), nn.GELU(), nn.Dropout(0.3), nn.Linear(512, len(weight)))
        fit_probe(
            net.to(known.device),
            problem.groups,
            lambda rows: F.cross_entropy(net(known[rows]), y[rows], weight),
            lambda rows: float(((net(known[rows]).argmax(1) == y[rows]) * weight[y[rows]]).sum()),
        )
    return net(query).log_softmax(1)


@attacker()
def mlp(problem: Problem) -> Tensor:
    return _mlp(problem.views.plain, problem)


@attacker()
def whitened_mlp(problem: Problem) -> Tensor:
    return _mlp(problem.views.white, problem)
