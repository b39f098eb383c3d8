"""The differentially private release in floating point."""

import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import dvpf
from dvpf.models.funnel import Funnel, FunnelConfig
from dvpf.models.pipeline import FunnelPipeline
from dvpf.models.release import clip_and_add_noise, noise_multiplier, secure_normal
from dvpf_gallery import Gallery, secure_noise

DEVIATION = 2 * noise_multiplier(1, 1e-5)
STEP = DEVIATION / 2**16
rows = st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=4, max_size=4).map(lambda row: torch.tensor([row]))


@given(rows, rows)
def test_whatever_one_input_can_give_another_can_give_too(first, second):
    """Bit for bit, by noise that differs by no more than the two clipped inputs do."""
    normal = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    codes = [clip_and_add_noise(row, torch.zeros(1, 4), 1.0, DEVIATION).double() for row in (first, second)]
    steps = ((codes[0] - codes[1]) / STEP).round()
    assert (steps * STEP).norm() <= 2
    shifted = (((normal.double() * 2**16 + 0.5).floor() + steps) / 2**16).float()
    assert torch.equal(
        clip_and_add_noise(first, normal, 1.0, DEVIATION), clip_and_add_noise(second, shifted, 1.0, DEVIATION)
    )


def test_the_grid_changes_only_the_last_bits():
    z, normal = torch.randn(2, 1000, 8, generator=torch.Generator().manual_seed(0))
    plain = z / z.norm(dim=1, keepdim=True).clamp_min(1) + DEVIATION * normal
    assert (clip_and_add_noise(z, normal, 1.0, DEVIATION) - plain).abs().max() < 2 * STEP


@pytest.mark.parametrize("draw", [lambda: secure_normal((20_000, 5)), lambda: secure_noise(20_000, 5)])
def test_the_systems_bytes_become_independent_standard_normal_numbers(draw, monkeypatch):
    monkeypatch.setattr(os, "urandom", np.random.default_rng(0).bytes)
    noise = draw()
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01 and np.abs(np.cov(noise.T) - np.eye(5)).max() < 0.03
    monkeypatch.setattr(os, "urandom", bytes)  # all zeros: the far end of the tail
    assert draw()[0, 0] == pytest.approx((2 * 128 * np.log(2)) ** 0.5)


@pytest.mark.slow
def test_without_a_seed_every_route_draws_from_the_system(tmp_path, monkeypatch):
    torch.manual_seed(0)
    funnel = Funnel(FunnelConfig(input_dim=6, latent_dim=4, release="mean", epsilon=1.0, delta=1e-5)).eval()
    x = np.ones((1, 6), np.float32)
    dvpf.export(funnel, tmp_path / "a.onnx")
    gallery = Gallery(tmp_path / "a.db", tmp_path / "a.onnx")
    release = FunnelPipeline(funnel, device="cpu")
    assert not torch.equal(funnel(x).z, funnel(x).z)
    real = os.urandom
    monkeypatch.setattr(os, "urandom", lambda size: np.random.default_rng(1).bytes(size) if size == 96 else real(size))
    expected = funnel(x).z.numpy()
    np.testing.assert_array_equal(dvpf.apply(funnel, x), expected)
    np.testing.assert_array_equal(release(x), expected)
    gallery.enrol("ada", x[0])
    assert gallery.verify("ada", expected[0], released=True, threshold=0.5).score == pytest.approx(1, abs=1e-5)
