"""The quicker ways to an attacker's result give that result."""

from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge

from dvpf.attacks import fitted_rows, kernels, suite, whole_gallery
from dvpf.attacks.views import Views
from on_device import DEVICE, on_device

RNG = np.random.default_rng(0)
X = RNG.standard_normal((700, 48), np.float32)
LABELS = [(X[:, column] > 0).astype(int) for column in (0, 1)]


@pytest.mark.parametrize(("width", "steps", "factorises"), [(48, 60, False), (2, 5, True)])
@pytest.mark.parametrize("has_device", [False, True])
def test_kernel_regression_is_that_of_scikit_learn(width, steps, factorises, has_device, monkeypatch):
    iterate = kernels._conjugate_gradients
    monkeypatch.setattr(kernels, "_LEAST_STEPS", 0)
    monkeypatch.setattr(kernels, "_conjugate_gradients", lambda matrix, targets, _: iterate(matrix, targets, steps))
    known, query = X[:600, :width], X[600:, :width]
    targets = np.stack([known[:, 0] ** 2, 1e-3 * known[:, 1], 0 * known[:, 0]], 1)
    with (
        on_device() if has_device else nullcontext(),
        mock.patch("torch.cholesky_solve", wraps=torch.cholesky_solve) as solve,
    ):
        given = (torch.tensor(values).to(DEVICE if has_device else "cpu") for values in (known, targets, query))
        found = kernels.kernel_regression(*given, 1 / width).cpu().numpy()
    expected = KernelRidge(kernel="rbf", gamma=1 / width).fit(known.astype(float), targets).predict(query)
    assert solve.called == factorises
    assert (np.abs(found - expected) <= 1e-4 * np.abs(expected).max(0)).all()


def test_cells_are_shared_only_between_attacks_on_the_same_rows_and_labels():
    cases = [(X, LABELS[0]), (X, LABELS[1]), (X**3, LABELS[0]), (X, LABELS[0])]

    def scores(found):
        attacks = (suite.attack(Views(x[:600], x[600:]), y[:600], 2, ["mixture"], found=found) for x, y in cases)
        return [one["mixture"] for one in attacks]

    with mock.patch.object(suite, "find_clusterings", wraps=suite.find_clusterings) as search:
        shared = scores({})
    assert search.call_count == 3
    np.testing.assert_array_equal(shared, scores(None))


def test_a_gallery_is_read_once_for_all_its_attributes():
    x, first, second = X[:200], LABELS[0][:200], LABELS[1][:200]
    rows = {"releases": x, "raw": x, "people": np.arange(200), "known": fitted_rows.Labelled(x, first)}
    holdings = fitted_rows.Holdings(funnel=None, blocks=0, public=None, classes=2, labels=first, **rows)
    with mock.patch.object(whole_gallery, "product_kernel", wraps=whole_gallery.product_kernel) as kernel:
        readings = [replace(holdings, labels=labels).readings for labels in (first, second)]
    assert kernel.call_count == 1
    np.testing.assert_equal(readings[1], replace(holdings, labels=second, label_free={}).readings)
    assert not np.allclose(readings[0]["others_labels"], readings[1]["others_labels"])
