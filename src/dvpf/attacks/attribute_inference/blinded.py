"""Attackers of blinded vectors.

Those that need only the blocks read what no sign changes. Their kernel is the mean of exp(sharpness * cosine) over
every choice of signs. That is the product over the blocks of cosh(sharpness * a_b · b_b), so it costs no more with many
blocks than with few. The releases' own score keeps only the best choice, and reads less.

Those that need the signs learn from unblinded rows, as anyone who holds the funnel can, and then undo the blinding.
A pattern is one sign, 1 or -1, for each block. Given some blinded rows, each kind of evidence returns a function from
patterns, [rows or 1, patterns, blocks], to each class's log density there, [rows, patterns, classes]. The attackers sum
over the patterns: all of them where they are few, and otherwise a sample of the likely ones.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.attacks.attribute_inference.classifiers import MOST_CLASSES
from dvpf.attacks.base import AttackInput, attacker
from dvpf.attacks.blocks import joined
from dvpf.attacks.cells import Clustering
from dvpf.attacks.views import Views
from dvpf.data.splits import subsample
from dvpf.data.table import with_spans
from dvpf.statistics.moments import ROUNDING_NOISE, Axes, shrunk_covariance

_SHARPNESS = 2.2  # times the root of the width, since strangers' cosines shrink with that
_HIGHEST_SHARPNESS = 80.0  # beyond this, float32 overflows
_NUMBERS_IN_CACHE = 2**20
_NUMBERS_ON_A_DEVICE = 2**26
_LEAST_DENSITY = 1e-30
_TUNING_ROWS = 1500
_MOST_ROWS_TO_TUNE_AMONG = 20_000
_SHARPNESS_FACTORS = (0.5, 2.0, 8.0, 32.0)

_CLOSEST_ROWS = 128
_LOWEST_EXPONENT = -60  # below this, exp gives denormal numbers, which are slow
_MOST_BLOCKS_TO_LIST = 10
_CHAINS = 16
_SWEEPS = 3  # over the blocks; the first only lets the chains settle
_LEAST_STEPS = 48
_MOST_STEPS = 128
_CHAIN_WEIGHT = 0.5  # more would favour lucky chains where none is stuck
# Cells that were fitted on a few hundred rows are far too sure of the signs, so their log density counts for less.
_CELL_WEIGHT = 0.5
_NEIGHBOUR_WEIGHT = 2.0
_ROWS_AT_ONCE = 64
_WITH_NEIGHBOURS = 0
_CELLS_ALONE = 1

Densities = Callable[[Tensor], Tensor]
# Patterns, [rows or 1, patterns, blocks], to the log densities of some models, [rows, patterns, models, classes].
Models = Callable[[Tensor], Tensor]


def unit_rows(rows: Tensor) -> Tensor:
    """Scale [rows, blocks, block width] so that each whole row has length 1."""
    return F.normalize(rows.flatten(1)).view_as(rows)


def sharpness_for(rows: Tensor, factor: float = 1.0) -> float:
    return float(min(factor * _SHARPNESS * rows[0].numel() ** 0.5, _HIGHEST_SHARPNESS))


def closeness(query: Tensor, known: Tensor, sharpness: float, groups: np.ndarray | None = None) -> Iterator[Tensor]:
    """Yield the kernel between `unit_rows`, as [a few query rows, known rows] at a time.

    With `groups`, the query rows are the first of the known rows, and each skips its own group.
    """
    columns = known.permute(1, 2, 0).contiguous()
    numbers = _NUMBERS_IN_CACHE if known.device.type == "cpu" else _NUMBERS_ON_A_DEVICE
    size = max(numbers // (len(known) * len(columns)), 16)
    for start in range(0, len(query), size):
        rows = sharpness * query[start : start + size]
        product = known.new_ones(len(rows), len(known))
        for block, column in enumerate(columns):
            growing = (rows[:, block] @ column).exp_()  # torch's own cosh is several times slower
            product *= growing.add_(growing.reciprocal()).mul_(0.5)
        if groups is not None:
            is_own = groups[start : start + len(rows), None] == groups
            product.masked_fill_(torch.from_numpy(is_own).to(product.device), 0)
        yield product


def _logarithm(densities: Tensor) -> Tensor:
    return densities.clamp_min(_LEAST_DENSITY).log()


def class_densities(
    query: Tensor, known: Tensor, y: Tensor, sharpness: float, groups: np.ndarray | None = None
) -> Tensor:
    """Return the log posterior, [query rows, classes], by each row's mean closeness to each class."""
    sizes = torch.bincount(y)
    totals = (
        part.new_zeros(len(part), len(sizes)).index_add_(1, y, part / sizes[y])
        for part in closeness(query, known, sharpness, groups)
    )
    return _logarithm(joined(totals, len(query))).log_softmax(1)


@attacker(needs_blocks=True, accompanies=("linear", "quadratic", "full_rank_linear"))
def block_quadratic(inputs: AttackInput) -> Tensor:
    """Score how far the products of numbers inside each block lean the way that a class's do."""
    known, query = (rows.transpose(0, 1) for rows in inputs.views.blockwise)
    everyone = known.mT @ known / known.shape[1]
    scores = []
    for label in range(inputs.classes):
        rows = known[:, inputs.y == label]
        own = rows.mT @ rows / rows.shape[1]
        gap = own - everyone
        # A small class's moments are noisy. Against the mean of all rows, that noise favours no class.
        scores.append(((query @ gap) * query).sum((0, 2)) - (gap * everyone).sum())
    return torch.stack(scores, 1)


@attacker(needs_blocks=True, accompanies=("weighted_neighbours", "mixture_and_neighbours", "kernel_ridge", "mlp"))
def blinded_neighbours(inputs: AttackInput) -> Tensor:
    """Let every known row vote, by its closeness over all choices of sign."""
    known, query = map(unit_rows, inputs.views.blockwise)
    return class_densities(query, known, inputs.y, sharpness_for(known))


@attacker(needs_blocks=True, accompanies=("tuned_neighbours",))
def tuned_blinded_neighbours(inputs: AttackInput) -> Tensor:
    """Take the same vote, with its sharpness chosen by leaving one known person out."""
    known, query = map(unit_rows, inputs.views.blockwise)
    rows = np.random.default_rng(0).permutation(subsample(len(known), _MOST_ROWS_TO_TUNE_AMONG, 0))
    voters = known[rows]
    y = inputs.y[rows]
    truth = y[:_TUNING_ROWS]

    def merit(sharpness: float) -> float:
        guess = class_densities(voters[:_TUNING_ROWS], voters, y, sharpness, inputs.groups[rows]).argmax(1)
        return float(((guess == truth) / torch.bincount(y)[truth]).sum())

    sharpness = max({sharpness_for(known, factor) for factor in _SHARPNESS_FACTORS}, key=merit)
    return class_densities(query, known, inputs.y, sharpness)


def sign_terms(patterns: Tensor) -> Tensor:
    """Return, for each block in turn: 1, its sign times that of each later block, and its sign alone."""
    blocks = patterns.shape[-1]
    first, second = torch.triu_indices(blocks, blocks + 1, device=patterns.device)
    padded = F.pad(patterns, (0, 1), value=1.0)
    return padded[..., first] * padded[..., second]


class CellEvidence:
    """One Gaussian for each cell. Its exponent is a weighted sum of `sign_terms`, so a pattern costs little."""

    def __init__(self, known: Tensor, y: Tensor, clustering: Clustering, prior_rows: float) -> None:
        """Fit the cells to `known`, [rows, blocks, block width], which still has its signs."""
        _, blocks, width = known.shape
        rows = known.flatten(1)
        axes = Axes.of_covariance(torch.atleast_2d(rows.T.cov(correction=0)).double())
        whitener = axes.raised_to(ROUNDING_NOISE * axes.largest.clamp_min(1)).whitener().float()
        white = rows @ whitener
        numbers = clustering.large_cells()
        precisions = []
        linear = []
        constant = []
        for number in numbers:
            members, weights = clustering.members(number)
            count = weights.sum()
            mean = weights @ white[members] / count
            scaled = (white[members] - mean) * weights.sqrt()[:, None]
            root = torch.linalg.cholesky(shrunk_covariance(scaled, count, prior_rows))
            to_cell = torch.linalg.solve_triangular(root, torch.column_stack([whitener.T, mean]), upper=False)
            precisions.append(to_cell[:, :-1].T @ to_cell[:, :-1])
            linear.append(to_cell[:, -1] @ to_cell[:, :-1])
            constant.append(count.log() - root.diagonal().log().sum() - to_cell[:, -1].square().sum() / 2)
        by_pair = torch.stack(precisions).view(-1, blocks, width, blocks, width).permute(1, 3, 2, 4, 0)
        # For each block, the exponent's matrix between it and itself and each later one: [those, block width², cells].
        self.quadratic = [-by_pair[block, block:].flatten(1, 2).contiguous() for block in range(blocks)]
        for matrices in self.quadratic:
            matrices[0] /= 2  # every other pair of blocks occurs twice in the exponent
        self.linear = torch.stack(linear, 1).view(blocks, width, -1)  # [blocks, block width, cells]
        self.constant = torch.stack(constant)
        sizes = torch.bincount(y)
        # [cells, classes]: one over the rows of the cell's class, and 0 for the others.
        self.classes = F.one_hot(y.new_tensor(numbers) % clustering.classes, len(sizes)) / sizes

    def of(self, query: Tensor) -> Densities:
        """Return the query rows' densities, as a function of `sign_terms`, which several clusterings can share."""
        by_block = query.transpose(0, 1)
        parts = []
        for block, matrices in enumerate(self.quadratic):
            products = by_block[block, :, :, None] * by_block[block:, :, None]
            parts += [products.flatten(2) @ matrices, (by_block[block] @ self.linear[block])[None]]
        weights = torch.cat(parts).transpose(0, 1).contiguous()
        weights[:, 0] += self.constant

        def densities(terms: Tensor) -> Tensor:
            exponents = terms @ weights
            highest = exponents.amax(2, keepdim=True)
            return _logarithm(exponents.sub_(highest).clamp_min_(_LOWEST_EXPONENT).exp_() @ self.classes) + highest

        return densities


class NeighbourEvidence:
    """The known rows' vote. The closest are weighed under each pattern, and the rest by their mean over all."""

    def __init__(self, known: Tensor, y: Tensor, query: Tensor) -> None:
        self._known = unit_rows(known)
        self._query = unit_rows(query) * sharpness_for(known)
        one_hot = F.one_hot(y).float()
        self._shares = one_hot / one_hot.sum(0).clamp_min(1)  # each row's share of its class
        self._closest = y.new_empty(len(query), min(_CLOSEST_ROWS, len(known)))
        self._rest = query.new_empty(len(query), one_hot.shape[1])
        for rows, part in with_spans(closeness(self._query, self._known, 1.0)):
            self._closest[rows] = closest = part.topk(self._closest.shape[1]).indices
            self._rest[rows] = part.scatter_(1, closest, 0) @ self._shares

    def _products(self, rows: slice) -> Tensor:
        """Return each block's product with the closest known rows, as [rows, closest rows, blocks]."""
        return (self._known[self._closest[rows]] * self._query[rows, None]).sum(3)

    def patterns_of_closest(self, rows: slice, count: int) -> Tensor:
        """Return the pattern that agrees with each of the closest rows, as [rows, at most count, blocks]."""
        return torch.where(self._products(rows)[:, :count] < 0, -1.0, 1.0)

    def of(self, rows: slice) -> Densities:
        products = self._products(rows).mT
        shares = self._shares[self._closest[rows]]
        return lambda patterns: _logarithm((patterns @ products).exp_() @ shares + self._rest[rows, None])


@dataclass(frozen=True)
class SignSum:
    posteriors: Tensor  # [rows, models, classes], as logarithms
    likeliest: Tensor  # [rows, blocks], by the first model

    @classmethod
    def over(cls, patterns: Tensor, densities: Tensor, log_weights: Tensor | float) -> "SignSum":
        best = densities[:, :, 0].logsumexp(2).argmax(1)
        likeliest = patterns.expand(len(best), -1, -1)[torch.arange(len(best)), best]
        return cls((densities + log_weights).logsumexp(1).log_softmax(2), likeliest)


def listed(models: Models, blocks: int, device: torch.device) -> SignSum:
    """Sum over every pattern."""
    bits = torch.arange(2**blocks, device=device)[:, None] >> torch.arange(blocks, device=device) & 1
    patterns = (1.0 - 2.0 * bits)[None]
    return SignSum.over(patterns, models(patterns), 0.0)


def sampled(models: Models, start: Tensor, generator: torch.Generator) -> SignSum:
    """Sum over patterns from Gibbs sampling under the first model. `start` is [rows, chains, blocks]."""
    blocks = start.shape[2]
    steps = min(max(_SWEEPS * blocks, _LEAST_STEPS), _MOST_STEPS)
    draws = torch.rand(steps, *start.shape[:2], generator=generator).to(start.device)
    patterns = start
    densities = models(patterns)
    visited = []
    for step in range(steps):
        flipped = patterns.clone()
        flipped[..., step % blocks] *= -1
        offered = models(flipped)
        odds = offered[:, :, 0].logsumexp(2) - densities[:, :, 0].logsumexp(2)
        is_taken = (draws[step] < odds.sigmoid())[..., None]
        patterns = flipped.where(is_taken, patterns)
        densities = offered.where(is_taken[..., None], densities)
        if step >= steps // _SWEEPS:
            visited.append((patterns, densities))
    patterns, densities = (torch.stack(parts, 1) for parts in zip(*visited, strict=True))
    totals = densities[..., :1, :].logsumexp(4, keepdim=True)
    # A likely pattern is already drawn more often, so its density must not count a second time. But where the signs
    # are plain to see, a chain can stick at a poor pattern, so each chain counts by how well it did on average.
    log_weights = _CHAIN_WEIGHT * totals.mean(1, keepdim=True) - totals
    return SignSum.over(patterns.flatten(1, 2), densities.flatten(1, 2), log_weights.flatten(1, 2))


def _models(cells: list[Densities], neighbours: Densities) -> Models:
    def densities(patterns: Tensor) -> Tensor:
        terms = sign_terms(patterns)
        by_cells = _CELL_WEIGHT * torch.stack([one(terms) for one in cells]).mean(0)
        return torch.stack([by_cells + _NEIGHBOUR_WEIGHT * neighbours(patterns), by_cells], 2)

    return densities


def _sign_sum(inputs: AttackInput) -> SignSum:
    known, query = inputs.views.blockwise
    blocks = known.shape[1]
    clusterings = inputs.clusterings()
    if inputs.funnel_cells is not None:
        clusterings = [*clusterings, Clustering.by_label(inputs.funnel_cells, inputs.y)]
    cells = [CellEvidence(known, inputs.y, one, inputs.settings.mixture_prior_rows) for one in clusterings]
    neighbours = NeighbourEvidence(known, inputs.y, query)
    generator = torch.Generator().manual_seed(0)
    every = SignSum(query.new_empty(len(query), 2, inputs.classes), query.new_empty(len(query), blocks))
    for start in range(0, len(query), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        models = _models([one.of(query[rows]) for one in cells], neighbours.of(rows))
        if blocks <= _MOST_BLOCKS_TO_LIST:
            own = listed(models, blocks, query.device)
        else:
            own = sampled(models, neighbours.patterns_of_closest(rows, _CHAINS), generator)
        every.posteriors[rows], every.likeliest[rows] = own.posteriors, own.likeliest
    return every


def with_guessed_signs(inputs: AttackInput) -> Views:
    """Return the unblinded known rows, and each query row under its likeliest pattern."""
    views = inputs.views
    signs = inputs.once(_sign_sum).likeliest.cpu().numpy()
    return Views(views.as_given, views.query * signs.repeat(views.query.shape[1] // signs.shape[1], 1))


@attacker(needs_signs=True, most_classes=MOST_CLASSES, accompanies=("mixture",))
def signs_summed(inputs: AttackInput) -> Tensor:
    """Sum the mixture of Gaussian cells over the patterns."""
    return inputs.once(_sign_sum).posteriors[:, _CELLS_ALONE]


@attacker(needs_signs=True, most_classes=MOST_CLASSES, accompanies=("mixture_and_neighbours",))
def signs_summed_with_neighbours(inputs: AttackInput) -> Tensor:
    """Multiply the cells and the neighbours before the sum, so that each helps the other to the signs."""
    return inputs.once(_sign_sum).posteriors[:, _WITH_NEIGHBOURS]


@attacker(needs_signs=True, most_classes=MOST_CLASSES, accompanies=("mixture_and_neighbours",))
def signs_guessed(inputs: AttackInput) -> Tensor:
    """Guess the signs, and then run attackers of plain vectors. This suits rows that give their signs away."""
    plain = replace(inputs, views=with_guessed_signs(inputs))
    return plain.standardised(("quadratic", "weighted_neighbours")).sum(2)
