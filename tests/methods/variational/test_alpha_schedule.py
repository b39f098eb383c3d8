"""The recipe shapes alpha's schedule."""

import json

import numpy as np
import pytest

import dvpf
from dvpf.errors import DvpfError

pytestmark = pytest.mark.filterwarnings("ignore:.*rows")


def alphas(folder, **settings):
    x = np.random.default_rng(0).normal(size=(120, 4)).astype(np.float32)
    recipe = {"extends": "paper", "steps": [1], "epochs": 6, **settings}
    dvpf.train({"embedding": x, "s": x[:, 0] > 0}, "s", recipe=recipe, output_dir=folder)
    return [epoch["alpha"] for epoch in json.loads((folder / "run.json").read_text())["history"]]


def test_increment_and_steepness_reach_training(tmp_path):
    usual = alphas(tmp_path / "usual")
    assert usual[:3] == pytest.approx([0.25, 0.5, 0.5 + 0.5 * np.tanh(1) / np.tanh(4)])
    gentle = alphas(tmp_path / "gentle", alpha_increment=0.2, alpha_steepness=0.01)
    assert gentle == pytest.approx([0.1, 0.2, 0.4, 0.6, 0.8, 1.0], abs=1e-4)


@pytest.mark.parametrize(("name", "value"), [("alpha_increment", 1.5), ("alpha_increment", -1), ("alpha_steepness", 0)])
def test_a_curve_out_of_range_is_refused(tmp_path, name, value):
    with pytest.raises(DvpfError, match=name):
        alphas(tmp_path, **{name: value})
