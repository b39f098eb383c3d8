"""What makes a fit quick gives the plain computation's results."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dvpf.inference.releasing import RepeatedRows, unblinded_array
from dvpf.methods.mixture.projection import Mixture
from dvpf.models.blinded_funnel import BlindedFunnel
from dvpf.models.mixture_funnel import MixtureFunnel
from dvpf.runtime import search_dtype
from dvpf.statistics.cells import ClusterSettings, Gaussians

CHANGES = {
    "projection": lambda funnel: funnel.set_projection(torch.randn(4, 6)),
    "fold": lambda funnel: funnel.shifts.add_(1),
    "scaling": lambda funnel: funnel.center.add_(1),
    "temperature": lambda funnel: setattr(funnel.config, "temperature", 1.0),
    "normalising": lambda funnel: setattr(funnel.config, "normalizes_input", True),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("architecture", [MixtureFunnel, BlindedFunnel])
def test_repeated_rows_are_folded_again_only_if_the_fold_differs(architecture, change, monkeypatch):
    torch.manual_seed(0)
    blocks = {"blocks": 2} if architecture is BlindedFunnel else {}
    first = architecture.from_settings({"input_dim": 6, "latent_dim": 4, "cells": 3, "release": "sample", **blocks})
    first.set_fold(torch.ones(6), torch.randn(6, 18), torch.randn(18), torch.randn(3))
    second = copy.deepcopy(first)
    CHANGES[change](second)
    x = torch.randn(50, 6).numpy()
    expected = [unblinded_array(funnel, x, seed=3) for funnel in (first, second)]
    assert not np.allclose(*expected)

    real, folds = MixtureFunnel.before_projection, []
    monkeypatch.setattr(MixtureFunnel, "before_projection", lambda *given: folds.append(1) or real(*given))
    rows = RepeatedRows(x)
    np.testing.assert_array_equal([rows.unblinded(funnel, seed=3) for funnel in (first, second)], expected)
    assert len(folds) == (1 if change == "projection" else 2)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)], ids=str)
@given(seed=st.integers(0, 999))
def test_the_exponents_and_their_gradient_follow_the_formula(dtype, error, seed):
    generator = torch.Generator().manual_seed(seed)
    means, roots = torch.randn(2, 3, 12, generator=generator), torch.randn(2, 3, 12, 12, generator=generator)
    gaps, B = roots + roots.mT, torch.randn(12, 5, generator=generator).requires_grad_()
    first, second = (Mixture(None, None, own, gap.to(dtype)) for own, gap in zip(means, gaps, strict=True))
    P = B @ B.T
    plain = means[0] @ P @ means[1].T + torch.einsum("kij,lji->kl", gaps[0] @ P, gaps[1] @ P) / 2
    found = first.exponents(second, B)
    gradients = [torch.autograd.grad(one.sum(), B)[0] for one in (found, plain)]
    for own, expected in ((found, plain), gradients):
        assert (own - expected).norm() < error * expected.norm()


def test_half_precision_finds_nearly_every_row_its_cell():
    generator = torch.Generator().manual_seed(0)
    rows, new = torch.randn(2, 2000, 100, generator=generator)
    cell = torch.arange(2000) % 4  # cells that differ only by chance are the hardest to tell apart
    exact, half = (
        Gaussians.of_cells(rows, cell, ClusterSettings(dtype=dtype)).log_densities(new)
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert half.dtype == torch.float32 and 0 < (half / exact - 1).abs().max() < 0.02
    assert (exact.argmax(1) == half.argmax(1)).float().mean() > 0.96


@pytest.mark.parametrize("has_instructions", [False, True])
def test_half_precision_is_used_only_where_it_is_allowed_and_faster(has_instructions, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_instructions)
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    assert search_dtype(True, cpu) == (torch.bfloat16 if has_instructions else torch.float32)
    assert search_dtype(False, cpu) == search_dtype(True, gpu) == torch.float32
