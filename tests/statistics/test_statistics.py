"""Shrinkage, whitening and the fold against known answers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dvpf.methods.mixture.cells import CellMoments
from dvpf.methods.mixture.fold import fit_fold
from dvpf.models.divergences import whitened_columns
from dvpf.statistics.moments import Axes, shrunk, shrunk_covariance, trust


def rows_of(seed, count=40, width=4):
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randn(count, width, generator=generator).double() * torch.arange(1, width + 1)
    return rows - rows.mean(0)


def test_as_many_rows_as_the_prior_has_earn_half_the_trust():
    assert trust(12.0, rank=4, prior_rows_per_dimension=3) == 0.5
    assert shrunk(torch.tensor(5.0), 0.25) == 2 and shrunk(torch.tensor(5.0), 0.25, target=9.0) == 8


@given(st.integers(0, 999), st.floats(0.1, 9))
def test_the_two_forms_of_shrinkage_agree(seed, prior):
    rows = rows_of(seed)
    expected = shrunk(rows.T @ rows / 40, trust(40.0, 4, prior), torch.eye(4).double())
    torch.testing.assert_close(shrunk_covariance(rows, 40, prior), expected)


@given(st.integers(0, 999))
def test_every_whitener_gives_the_identity(seed):
    rows = rows_of(seed)
    covariance = rows.T @ rows / 40
    axes = Axes.of_covariance(covariance)
    torch.testing.assert_close(Axes.of_rows(rows, 40).variances, axes.variances)
    torch.testing.assert_close(Axes.of_rows(rows.T, 40).variances, axes.variances)  # 4 rows of 40, so by SVD
    for white in (rows @ axes.whitener(), rows @ axes.symmetric_whitener(), whitened_columns(rows.T, covariance, 0).T):
        torch.testing.assert_close(white.T @ white / 40, torch.eye(4).double())


def test_an_axis_under_the_floor_is_dropped_or_raised():
    axes = Axes.of_covariance(torch.tensor([4.0, 0, 1]).diag())
    assert axes.above(torch.tensor(0.5)).variances.tolist() == [1, 4]
    assert axes.raised_to(torch.tensor(0.5)).variances.tolist() == [0.5, 1, 4]


def test_the_fold_whitens_a_cell_as_far_as_it_is_trusted():
    cells = CellMoments(
        stratum_of=torch.zeros(2),
        counts=torch.tensor([30.0, 10]),
        means=torch.tensor([[6.0], [6.0]]),
        covariances=torch.tensor([[[9.0]], [[7.0]]]),
        trust=torch.tensor([1, 0.5]),
    )
    fold = fit_fold(cells)
    assert fold.roots.tolist() == [pytest.approx([1 / 3, 1 / 2])] and fold.shifts.tolist() == pytest.approx([-2, -3])
    assert fold.offsets.exp().tolist() == pytest.approx([0.75 / 3, 0.25 / 2])
