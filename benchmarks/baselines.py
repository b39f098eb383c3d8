"""Other ways to hide an attribute. Each is fitted on (x, s) and returned as a linear funnel, to be audited like any."""

import numpy as np
import torch
from concept_erasure import LeaceEraser
from scipy.linalg import null_space
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import RidgeClassifier

from dvpf.models.funnel import Funnel, FunnelConfig
from dvpf.models.leakage import mmd
from dvpf.statistics.moments import Principal
from dvpf.training.config import RankSettings

_IVE_ROWS = 6000
_IVE_ROUNDS = 8
_MMD_STEPS = 800
_MMD_BATCH = 1024


def as_funnel(matrix: np.ndarray, offset: np.ndarray | float = 0.0, deviation: float = 0.0) -> Funnel:
    """z = x @ matrix + offset, with Gaussian noise of that deviation."""
    release = "sample" if deviation else "mean"
    funnel = Funnel(FunnelConfig(input_dim=len(matrix), latent_dim=matrix.shape[1], hidden_sizes=[], release=release))
    funnel.requires_grad_(False).set_projection(torch.tensor(matrix.T))
    funnel.linear.bias.add_(torch.tensor(offset))
    funnel.log_variance.fill_(2 * np.log(deviation or 1))
    return funnel.eval()


def noise(x: np.ndarray, decibels: float) -> Funnel:
    return as_funnel(np.eye(x.shape[1]), deviation=float(np.sqrt(x.var(0).mean())) * 10 ** (-decibels / 20))


def leace(x: np.ndarray, s: np.ndarray) -> Funnel:
    eraser = LeaceEraser.fit(torch.from_numpy(x), torch.nn.functional.one_hot(torch.from_numpy(s)).float())
    offset = eraser(torch.zeros(1, x.shape[1]))[0]
    return as_funnel((eraser(torch.eye(x.shape[1])) - offset).numpy(), offset.numpy())


def inlp(x: np.ndarray, s: np.ndarray, rounds: int, seed: int) -> Funnel:
    """Iterative nullspace projection (Ravfogel et al., 2020), each round on a fresh half of the rows."""
    rng, basis = np.random.default_rng(seed), np.eye(x.shape[1], dtype=np.float32)
    for _ in range(rounds):
        rows = rng.permutation(len(x))[: len(x) // 2]
        weights = (
            RidgeClassifier(alpha=float(x.var(0).sum()), class_weight="balanced").fit(x[rows] @ basis, s[rows]).coef_
        )
        basis = basis @ null_space(np.atleast_2d(weights))
    return as_funnel(basis)


def ive(x: np.ndarray, s: np.ndarray, kept: int, seed: int) -> Funnel:
    """Incremental variable elimination (Terhörst et al., 2019): drop the coordinates that trees use most."""
    columns, rows = np.arange(x.shape[1]), np.random.default_rng(seed).permutation(len(x))[:_IVE_ROWS]
    for size in np.geomspace(x.shape[1], kept, _IVE_ROUNDS + 1)[1:].round().astype(int):
        trees = ExtraTreesClassifier(30, min_samples_leaf=10, random_state=seed).fit(x[np.ix_(rows, columns)], s[rows])
        columns = columns[np.argsort(trees.feature_importances_)[:size]]
    return as_funnel(np.eye(x.shape[1])[:, columns])


def mmd_projection(x: np.ndarray, s: np.ndarray, width: int, seed: int) -> Funnel:
    """LEOPARD's method: after the class means are projected out, an orthogonal projection trained on the MMD."""
    generator = torch.Generator().manual_seed(seed)
    principal = Principal.fit([torch.from_numpy(x)], x.shape, "the rows", RankSettings.noise_floor)
    rows, one_hot = (torch.from_numpy(x) - principal.center) @ principal.basis, torch.eye(s.max() + 1)[s]
    means = (one_hot / one_hot.sum(0)).T @ rows
    frame = torch.tensor(null_space((means[1:] - means[0]).numpy()), dtype=torch.float32)
    free = torch.linalg.qr(torch.randn(frame.shape[1], width, generator=generator))[0].requires_grad_()
    optimizer, rows = torch.optim.Adam([free], 0.01), rows @ frame
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _MMD_STEPS)
    for _ in range(_MMD_STEPS):
        batch = torch.randperm(len(rows), generator=generator)[:_MMD_BATCH]
        optimizer.zero_grad()
        mmd(rows[batch] @ torch.linalg.qr(free)[0], one_hot[batch]).backward()
        optimizer.step()
        decay.step()
    matrix = principal.basis @ frame @ torch.linalg.qr(free.detach())[0]
    return as_funnel(matrix.numpy(), (-principal.center @ matrix).numpy())
