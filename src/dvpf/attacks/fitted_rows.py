"""Attribute inference on the very rows that a funnel was fitted on, by an attacker who also reads its weights.

Each of `READINGS` turns what the attacker holds into features of every enrolled row. `calibrated` learns what those say
from the labels of other enrolled people, which stands for an attacker who has rehearsed on funnels of their own.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from torch import Tensor
from torch.nn import functional as F

from dvpf.attacks import whole_gallery
from dvpf.attacks.base import Scores
from dvpf.attacks.preconditions import MANY_CLASSES
from dvpf.attacks.scoring import balanced_accuracy
from dvpf.attacks.suite import ROW_HUNGRY, attack
from dvpf.attacks.views import Blinding, Views
from dvpf.data.labels import MISSING
from dvpf.data.splits import folds, subsample
from dvpf.inference.releasing import cells_of, unblinded_array
from dvpf.models.mixture_funnel import MixtureFunnel
from dvpf.models.release import FunnelBase
from dvpf_gallery.scores import aligned

_FOLDS = 5
_MOST_ROWS = 8000  # for the attacks on a whole gallery
_MOST_PATTERNS = 128  # of signs; with over eight blocks these are a sample
_CELL_STEPS = 60
_CELL_PENALTY = 0.003  # on each cell's departure from the weights that all share
_FREE_FEATURES = 15  # more are held back in proportion to their number
_LOWEST_SCORE = -30.0

T = TypeVar("T")
LabelFree = dict[object, Any]  # what was worked out about one gallery without labels, by the function that did it


@dataclass(frozen=True)
class Labelled:
    x: np.ndarray  # raw rows
    labels: np.ndarray  # MISSING where a row has none


@dataclass(frozen=True, kw_only=True)
class Holdings:
    """What the attacker of a leaked gallery holds."""

    funnel: FunnelBase | None  # None if its weights cannot be read
    releases: np.ndarray  # of all the enrolled rows, as the gallery stores them
    blocks: int  # of their blinding, or 0
    known: Labelled  # the attack rows, which are the reference if there are no others
    public: Labelled | None  # the reference or else the unlabelled rows, which may have trained the funnel
    classes: int
    # Only for rehearsal: what is learnt from these three may score a row only if it came from the other folds.
    raw: np.ndarray  # an enrolled row for each release
    people: np.ndarray
    labels: np.ndarray  # MISSING where a row has none
    label_free: LabelFree = field(default_factory=dict)  # shared with the attacks on its other attributes

    @cached_property
    def held_out(self) -> list[np.ndarray]:
        """A mask for each fold."""
        fold_of = folds(self.people, _FOLDS, 0)
        return [fold_of == fold for fold in np.unique(fold_of)]

    @cached_property
    def readings(self) -> dict[str, np.ndarray]:
        return {read.__name__: features for read in READINGS if (features := read(self)) is not None}


def _once_per_gallery(work: Callable[[Holdings], T]) -> Callable[[Holdings], T]:
    """Keep the result of work that reads no label."""

    @wraps(work)
    def kept(holdings: Holdings) -> T:
        if work not in holdings.label_free:
            holdings.label_free[work] = work(holdings)
        return cast(T, holdings.label_free[work])

    return kept


def _margins(scores: np.ndarray) -> np.ndarray:
    return np.asarray(scores - scores.mean(1, keepdims=True))[:, 1:]


def _sign_patterns(blocks: int) -> Tensor:
    """Return [patterns, blocks]. The first sign is fixed, since turning all of them changes no square."""
    if 2 ** (blocks - 1) <= _MOST_PATTERNS:
        bits = 2 * torch.arange(2 ** (blocks - 1))[:, None] >> torch.arange(blocks) & 1
    else:
        bits = torch.randint(2, (_MOST_PATTERNS, blocks), generator=torch.Generator().manual_seed(0))
    return 1.0 - 2.0 * bits


@_once_per_gallery
@torch.no_grad()
def _leanings(holdings: Holdings) -> Tensor | None:
    """Say how each release lies to each cell's axes and mean, as [rows, cells, features].

    A row stretches its own cell along itself and pulls the mean its way, and the release still points that way.
    """
    funnel = holdings.funnel
    if not isinstance(funnel, MixtureFunnel) or funnel.config.cells == 1:
        return None
    weights = {name: getattr(funnel, name).cpu().float() for name in ("deviations", "roots", "shifts")}
    rank = len(weights["deviations"])
    blocks = funnel.config.blocks or 1
    inverse = torch.linalg.pinv(funnel.projection().cpu().float() * weights["deviations"])
    by_block = torch.from_numpy(holdings.releases).unflatten(1, (blocks, -1))
    folded = torch.einsum("nbw,rbw->nbr", by_block, inverse.unflatten(1, (blocks, -1)))
    folded /= folded.sum(1).norm(dim=1).clamp_min(1e-12)[:, None, None]
    patterns = _sign_patterns(blocks)
    by_cell = []
    for root, shift in zip(weights["roots"].split(rank, 1), weights["shifts"].split(rank), strict=True):
        narrowness, axes = torch.linalg.eigh(root)
        stretch = -narrowness.clamp_min(1e-12).log()
        stretch -= stretch.mean()
        along = folded @ axes
        pull = folded @ shift
        features = [pull.abs().sum(1) if funnel.config.blocks else pull[:, 0]]
        for emphasis in (stretch, stretch.square() - stretch.square().mean()):
            squares = torch.einsum("nab,pa,pb->np", (along * emphasis) @ along.mT, patterns, patterns)
            features += [squares.amin(1), squares.mean(1), squares.amax(1)]
        by_cell.append(torch.stack(features, 1))
    found = torch.stack(by_cell, 1)
    found = (found - found.mean(0)) / found.std(0).clamp_min(1e-12)
    return torch.cat([found, found.square()], 2)


def cell_shapes(holdings: Holdings) -> np.ndarray | None:
    leanings = _leanings(holdings)
    return None if leanings is None else leanings.flatten(1).numpy()


def _cell_finder(leanings: Tensor, cells: Tensor) -> Callable[[Tensor], Tensor]:
    """Fit a map from rows' leanings to the probability of each cell."""
    _, count, features = leanings.shape
    shared, departures, bias = (torch.zeros(size, requires_grad=True) for size in (features, (count, features), count))
    optimizer = torch.optim.LBFGS([shared, departures, bias], max_iter=_CELL_STEPS, line_search_fn="strong_wolfe")

    def logits(rows: Tensor) -> Tensor:
        return (rows * (shared + departures)).sum(2) + bias

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(logits(leanings), cells) + _CELL_PENALTY * departures.square().sum()
        value.backward()
        return value.detach()

    optimizer.step(loss)
    return lambda rows: logits(rows).detach().softmax(1)


@_once_per_gallery
def _cells(holdings: Holdings) -> tuple[Tensor, Tensor] | None:
    """Return how likely each row's leanings make each cell, and the known rows' cells."""
    leanings = _leanings(holdings)
    if leanings is None or holdings.funnel is None:
        return None
    cells, known_cells = (torch.as_tensor(cells_of(holdings.funnel, x)) for x in (holdings.raw, holdings.known.x))
    beliefs = torch.zeros(leanings.shape[:2])
    for held in holdings.held_out:
        beliefs[held] = _cell_finder(leanings[~held], cells[~held])(leanings[held])
    return beliefs, known_cells


def likely_cells(holdings: Holdings) -> np.ndarray | None:
    """Find each row's cell from its leanings, and return the classes' shares among the known rows of that cell."""
    if (found := _cells(holdings)) is None:
        return None
    beliefs, known_cells = found
    has_label = holdings.known.labels != MISSING
    counts = np.full((beliefs.shape[1], holdings.classes), 1 / holdings.classes)
    np.add.at(counts, (known_cells.numpy()[has_label], holdings.known.labels[has_label]), 1)
    return np.asarray(beliefs.numpy() @ (counts / counts.sum(1, keepdims=True)))


def _signed(funnel: FunnelBase, x: np.ndarray) -> Tensor:
    return torch.from_numpy(unblinded_array(funnel, x[subsample(len(x), _MOST_ROWS, 0)], seed=0))


def _as_the_weights_expect(funnel: MixtureFunnel) -> Tensor:
    """Return releases, with their signs, of rows that the fold has made one Gaussian, as it does its training rows."""
    normal = torch.randn(_MOST_ROWS, len(funnel.deviations), generator=torch.Generator().manual_seed(0))
    mean = funnel.linear(normal.to(funnel.deviations) * funnel.deviations).detach().cpu()
    return F.normalize(mean.unflatten(1, (funnel.config.blocks, -1)), dim=2).flatten(1) / funnel.config.blocks**0.5


@_once_per_gallery
def _with_signs(holdings: Holdings) -> Tensor | None:
    funnel, known = holdings.funnel, holdings.known
    if not isinstance(funnel, MixtureFunnel) or not 0 < holdings.blocks <= whole_gallery.MOST_BLOCKS:
        return None
    if len(holdings.releases) > _MOST_ROWS:
        return None
    look_alikes = [_signed(funnel, one.x) for one in (known, holdings.public) if one is not None]
    releases, blocks = torch.from_numpy(holdings.releases), holdings.blocks
    rehearsal = aligned(releases, _signed(funnel, holdings.raw), blocks=blocks)
    look_alikes.append(_as_the_weights_expect(funnel))
    return whole_gallery.with_likeliest_signs(releases, blocks, look_alikes, rehearsal)


def recovered_signs(holdings: Holdings) -> np.ndarray | None:
    """Work the signs out from the whole gallery, and return what the attackers of unblinded rows then read."""
    funnel, known = holdings.funnel, holdings.known
    if funnel is None or (signed := _with_signs(holdings)) is None:
        return None
    has_label = known.labels != MISSING
    views = Views(unblinded_array(funnel, known.x[has_label], seed=0), signed.numpy())
    scores = attack(views, known.labels[has_label], holdings.classes, ("linear", "quadratic", *ROW_HUNGRY))
    return np.hstack([_margins(one) for one in scores.values()])


@_once_per_gallery
def _kernel(holdings: Holdings) -> Tensor | None:
    """Return the releases' `product_kernel`. In a larger gallery, the rows far outnumber the equations about them."""
    if len(holdings.releases) > _MOST_ROWS:
        return None
    views = Views(holdings.releases, holdings.releases[:1], Blinding(holdings.blocks))
    return whole_gallery.product_kernel((views.blockwise[0] if holdings.blocks else views.white[0][:, None]).cpu())


@_once_per_gallery
def even_groupings(holdings: Holdings) -> np.ndarray | None:
    kernel = _kernel(holdings)
    return None if kernel is None else whole_gallery.evenest_groupings(kernel, _FREE_FEATURES).numpy()


def others_labels(holdings: Holdings) -> np.ndarray | None:
    """Score each row by the labels of the other folds, as one who knows most of the gallery's people can."""
    if (kernel := _kernel(holdings)) is None:
        return None
    scores = torch.zeros(len(holdings.labels), holdings.classes)
    for held in holdings.held_out:
        is_known = ~held & (holdings.labels != MISSING)
        labels = F.one_hot(torch.from_numpy(holdings.labels[is_known]).long(), holdings.classes).float()
        scores[held] = whole_gallery.completed_labels(kernel, labels, is_known)[held[~is_known]]
    return _margins(scores.numpy())


# Each returns [enrolled rows, features], or None if it does not apply to this funnel.
READINGS: list[Callable[[Holdings], np.ndarray | None]] = [
    cell_shapes,
    likely_cells,
    recovered_signs,
    even_groupings,
    others_labels,
]


def _cross_validated(features: np.ndarray, truth: np.ndarray, classes: int, held_out: list[np.ndarray]) -> np.ndarray:
    """Return each row's log posterior, by a model of the other folds' labels."""
    scores = np.full((len(truth), classes), _LOWEST_SCORE, np.float32)
    model = LogisticRegression(C=min(_FREE_FEATURES / features.shape[1], 1), max_iter=300, class_weight="balanced")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a constant feature does no harm, and a model that has not converged counts
        features = scale(features.astype(np.float64))
        for held in held_out:
            if held.any() and len(np.unique(truth[~held])) > 1:
                fitted = model.fit(features[~held], truth[~held])
                scores[np.ix_(held, fitted.classes_)] = fitted.predict_log_proba(features[held]).clip(_LOWEST_SCORE)
    return scores


def calibrated(holdings: Holdings, ordinary: Scores) -> Scores:
    """Return all attackers' scores for the enrolled rows that have labels. `ordinary` has the usual ones for those.

    A fit can push its own rows beyond even, so an attacker that scores below chance is calibrated too.
    """
    if holdings.classes > MANY_CLASSES:  # each has too few rows to learn from
        return ordinary
    is_asked = holdings.labels != MISSING
    truth = holdings.labels[is_asked]

    def learnt(*features: np.ndarray) -> np.ndarray:
        held_out = [held[is_asked] for held in holdings.held_out]
        return _cross_validated(np.hstack(features), truth, holdings.classes, held_out)

    margins = {name: _margins(values) for name, values in ordinary.items()}
    chance = 1 / len(np.unique(truth))
    scores = {
        name: learnt(margins[name]) if balanced_accuracy(truth, values.argmax(1)) < chance else values
        for name, values in ordinary.items()
    }
    scores["calibrated"] = usual = learnt(*margins.values())
    readings = {name: features[is_asked] for name, features in holdings.readings.items()}
    scores |= {f"calibrated_with_{name}": learnt(*margins.values(), features) for name, features in readings.items()}
    if readings:  # each is boiled down first, so that one with many features does not drown the others
        scores["calibrated_with_all_readings"] = learnt(usual, *map(learnt, readings.values()))
    return scores
