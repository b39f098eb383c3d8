"""Information in bits, measured on held-out rows. Every figure says what kind of number it is."""

import math
import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional as F

from dvpf.attacks.base import Scores
from dvpf.attacks.preconditions import MANY_CLASSES
from dvpf.audit.measurements import Figure
from dvpf.data.splits import folds
from dvpf.models.divergences import F_DIVERGENCES, f_information, gaussian_kl

BITS_PER_NAT = 1 / math.log(2)
LOWER_BOUND = "estimate of a lower bound"
PLUG_IN = "estimate from the attackers' posterior; may err either way"
LOWER_BOUND_ESTIMATORS = {"classifier_bound": "classifier bound", "mine_mlp": "MINE (MLP)", "mine_cnn": "MINE (CNN)"}
_ORDER = 2


def figure(value: float, kind: str, unit: str = "bits") -> Figure:
    return Figure(value=value, unit=unit, kind=kind)


def entropy(labels: np.ndarray) -> float:
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-(shares * np.log2(shares)).sum()) + 0.0


def _centred(scores: np.ndarray) -> np.ndarray:
    return scores - scores.mean(1, keepdims=True)


def _tempered(scores: Scores, present: np.ndarray, y: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Calibrate by the one softmax temperature that fits the other rows best, for too many classes to regress."""
    logits = torch.from_numpy(_centred(scores.get("mlp", next(iter(scores.values())))[:, present]))
    logits = logits / logits.std().clamp_min(1e-12)
    temperatures = [0.0, *np.geomspace(0.01, 10, 16)]
    best = min(temperatures, key=lambda t: float(F.cross_entropy(t * logits[~held], torch.from_numpy(y[~held]))))
    return (best * logits[held]).softmax(1).numpy()


def _regressed(scores: Scores, present: np.ndarray, y: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Calibrate by a logistic regression on all attackers' scores for the other rows."""
    features = np.concatenate([_centred(values[:, present]) for values in scores.values()], 1)
    features = (features - features.mean(0)) / features.std(0).clip(1e-12)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")
        model = LogisticRegression(C=0.3, max_iter=200).fit(features[~held], y[~held])
    posterior = np.zeros((held.sum(), len(present)))
    posterior[:, model.classes_] = model.predict_proba(features[held])
    return posterior


def held_out_posterior(scores: Scores, truth: np.ndarray, groups: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return q(s|z) over the classes present, and the rows' classes. Each is calibrated on other people's rows."""
    present, y = np.unique(truth, return_inverse=True)
    prior = np.bincount(y) / len(y)
    posterior = np.tile(prior, (len(y), 1))
    calibrated = _regressed if len(present) <= MANY_CLASSES else _tempered
    fold_of = folds(groups, 4, 0, y)
    for held in (fold_of == fold for fold in np.unique(fold_of)):
        if len(np.unique(y[~held])) > 1:
            posterior[held] = calibrated(scores, present, y, held)
    return torch.from_numpy(0.999 * posterior + 0.001 * prior), torch.from_numpy(y)


def classifier_bound(posterior: Tensor, y: Tensor) -> float:
    """Return H(S) minus the posterior's cross-entropy."""
    cross_entropy = -float(posterior[torch.arange(len(y)), y].log2().mean())
    return max(entropy(y.numpy()) - cross_entropy, 0.0)


def renyi_information(posterior: Tensor, prior: Tensor, order: float) -> float:
    """Return the Rényi divergence of the joint distribution from the product of its marginals."""
    return float((prior * (posterior / prior) ** order).sum(1).mean().log2()) / (order - 1)


def arimoto_information(posterior: Tensor, prior: Tensor, order: float) -> float:
    norms = torch.linalg.vector_norm(posterior, order, dim=1).mean() / torch.linalg.vector_norm(prior, order)
    return float(norms.log2()) * order / (order - 1)


def posterior_information(scores: Scores, truth: np.ndarray, groups: np.ndarray) -> dict[str, Figure]:
    posterior, y = held_out_posterior(scores, truth, groups)
    prior = posterior.mean(0)
    ceiling = entropy(truth)
    figures = {
        "entropy": figure(ceiling, "estimate from class counts"),
        "classifier_bound": figure(classifier_bound(posterior, y), LOWER_BOUND),
        "renyi_2": figure(max(renyi_information(posterior, prior, _ORDER), 0), PLUG_IN),
        "arimoto_2": figure(max(arimoto_information(posterior, prior, _ORDER), 0), PLUG_IN),
    }
    for name in F_DIVERGENCES:
        value = max(float(f_information(name, posterior, prior)), 0)
        if name == "kl":
            figures["f_kl"] = figure(min(value * BITS_PER_NAT, ceiling), PLUG_IN)
        else:
            figures[f"f_{name}"] = figure(value, PLUG_IN, unit="")
    return figures


def complexity_bound(known: tuple[Tensor, Tensor], held_out: tuple[Tensor, Tensor]) -> float:
    """Bound I(X;Z) by E KL(p(z|x) ‖ q), with a Gaussian q fitted to the known rows' (mean, log-variance)."""
    mean, log_variance = (part.double() for part in known)
    spread = (mean.var(0, correction=0) + log_variance.exp().mean(0)).log()
    return float(gaussian_kl(held_out[0].double(), held_out[1].double(), mean.mean(0), spread).mean()) * BITS_PER_NAT
