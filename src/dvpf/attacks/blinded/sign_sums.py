"""Attackers that learn from unblinded rows, as anyone who holds the funnel can, and then undo the blinding."""

from dataclasses import replace

import torch
from torch import Tensor

from dvpf.attacks.base import Problem, attacker
from dvpf.attacks.blinded.evidence import CellEvidence, Densities, NeighbourEvidence, sign_terms
from dvpf.attacks.blinded.patterns import CHAINS, MOST_BLOCKS_TO_LIST, Models, SignSum, listed, sampled
from dvpf.attacks.raw_rows.cells import Clustering
from dvpf.attacks.raw_rows.mixture import MOST_CLASSES
from dvpf.attacks.views import Views

# Cells that were fitted on a few hundred rows are far too sure of the signs, so their log density counts for less.
_CELL_WEIGHT = 0.5
_NEIGHBOUR_WEIGHT = 2.0
_ROWS_AT_ONCE = 64
_WITH_NEIGHBOURS, _CELLS_ALONE = range(2)


def _models(cells: list[Densities], neighbours: Densities) -> Models:
    def densities(patterns: Tensor) -> Tensor:
        terms = sign_terms(patterns)
        by_cells = _CELL_WEIGHT * torch.stack([one(terms) for one in cells]).mean(0)
        return torch.stack([by_cells + _NEIGHBOUR_WEIGHT * neighbours(patterns), by_cells], 2)

    return densities


def _sign_sum(problem: Problem) -> SignSum:
    known, query = problem.views.blockwise
    blocks = known.shape[1]
    clusterings = problem.clusterings()
    if problem.funnel_cells is not None:
        clusterings = [*clusterings, Clustering.by_label(problem.funnel_cells, problem.y)]
    cells = [CellEvidence.fit(known, problem.y, one, problem.settings.mixture_prior_rows) for one in clusterings]
    neighbours = NeighbourEvidence(known, problem.y, query)
    generator = torch.Generator().manual_seed(0)
    sums = []
    for start in range(0, len(query), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        models = _models([one.of(query[rows]) for one in cells], neighbours.of(rows))
        if blocks <= MOST_BLOCKS_TO_LIST:
            sums.append(listed(models, blocks, query.device))
        else:
            sums.append(sampled(models, neighbours.patterns_of_closest(rows, CHAINS), generator))
    return SignSum(torch.cat([one.posteriors for one in sums]), torch.cat([one.likeliest for one in sums]))


def with_guessed_signs(problem: Problem) -> Views:
    """The unblinded known rows, and each query row under its likeliest pattern."""
    views = problem.views
    signs = problem.once(_sign_sum).likeliest.cpu().numpy()
    return Views(views.as_given, views.query * signs.repeat(views.query.shape[1] // signs.shape[1], 1)).on_device


@attacker(needs_signs=True, most_classes=MOST_CLASSES, accompanies=("mixture",))
def signs_summed(problem: Problem) -> Tensor:
    """The mixture of Gaussian cells, summed over the patterns."""
    return problem.once(_sign_sum).posteriors[:, _CELLS_ALONE]


@attacker(needs_signs=True, most_classes=MOST_CLASSES, accompanies=("mixture_and_neighbours",))
def signs_summed_with_neighbours(problem: Problem) -> Tensor:
    """The cells and the neighbours are multiplied before the sum, so that each helps the other to the signs."""
    return problem.once(_sign_sum).posteriors[:, _WITH_NEIGHBOURS]


@attacker(needs_signs=True, most_classes=MOST_CLASSES, accompanies=("mixture_and_neighbours",))
def signs_guessed(problem: Problem) -> Tensor:
    """Attackers of plain vectors, once the signs are guessed. It is for rows that give their signs away."""
    plain = replace(problem, views=with_guessed_signs(problem))
    return plain.standardised(("quadratic", "weighted_neighbours")).sum(2)
