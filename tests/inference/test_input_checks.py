"""Vectors on another scale, zeros, and input at the limits."""

import numpy as np
import pytest
import torch

import dvpf
from support import BRIEF, ROOT, people


def at_length(length, seed=0):
    rows = people(seed=seed)
    return {**rows, "embedding": length * rows["embedding"] / np.linalg.norm(rows["embedding"], axis=1, keepdims=True)}


def test_a_funnel_for_unit_vectors_takes_any_length():
    funnel = dvpf.train(at_length(1), "group", recipe=BRIEF, epochs=0)
    np.testing.assert_allclose(dvpf.apply(funnel, at_length(22)), dvpf.apply(funnel, at_length(1)), atol=1e-4)


@pytest.mark.parametrize("given", [1, 400])
def test_a_grossly_wrong_scale_is_refused_and_nothing_is_written(tmp_path, given):
    with pytest.raises(dvpf.DvpfError, match=f"length of about {given}, but the funnel was trained on length 22"):
        dvpf.apply(dvpf.train(at_length(22), "group", recipe=BRIEF, epochs=0), at_length(given), tmp_path / "z.npy")
    assert not list(tmp_path.iterdir())


def test_a_funnel_of_format_1_warns_and_keeps_its_outputs_and_fingerprint():
    funnel, x = dvpf.inference.loading.load_funnel(ROOT / "tests/fixtures/format_1/genpf"), people()["embedding"] / 30
    with pytest.warns(dvpf.DvpfWarning, match="wrong scale"):
        np.testing.assert_array_equal(dvpf.apply(funnel, x, seed=0), funnel(torch.from_numpy(x), seed=0).z.detach())
    assert funnel.fingerprint() == "f04efed67c549fa2"


def test_training_notices_two_scales():
    with pytest.raises(dvpf.DvpfError, match="Normalise all"):
        dvpf.train([at_length(1), at_length(22, seed=1)], "group", recipe=BRIEF, epochs=0)
    mixed = at_length(np.where(np.arange(300) % 2, 1, 22)[:, None])
    with pytest.raises(dvpf.DvpfError, match="50% of the vectors have length 1"):
        dvpf.train(mixed, "group", recipe=BRIEF, epochs=0)


def test_zero_rows_are_named_and_not_trained_on():
    rows = people()
    rows["embedding"][[4, 9]] = 0
    with pytest.warns(dvpf.DvpfWarning, match=r"row 5 .* all zeros \(2 such rows\).*left out"):
        funnel = dvpf.train(rows, "group", recipe=BRIEF, epochs=0)
    with pytest.warns(dvpf.DvpfWarning, match="row 5 .* all zeros.*matches nothing"):
        dvpf.apply(funnel, rows)


def test_few_wide_rows_need_no_covariance(monkeypatch):
    monkeypatch.delattr("dvpf.statistics.moments.MomentFitter")
    rows = {"embedding": np.random.default_rng(0).standard_normal((60, 16_384), np.float32), "s": np.arange(60) % 2}
    assert dvpf.train(rows, "s", recipe=BRIEF, epochs=0).config.rank < 60


def test_a_failed_allocation_is_explained(monkeypatch):
    monkeypatch.setattr(torch.linalg, "eigh", lambda _: torch.empty(2**50))
    with pytest.raises(dvpf.DvpfError, match="not enough memory for `train`"):
        dvpf.train(people(), "group")
