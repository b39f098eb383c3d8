"""What every registered method must do. A new one is covered as soon as it is in `METHODS`."""

from dataclasses import asdict

import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from transformers import AutoModel

import dvpf
from dvpf.methods import METHODS
from support import SHORT_FIT, attacking_briefly, people, record, same_weights

pytestmark = pytest.mark.usefixtures("brief_attacks")
OPTIONS = {"sensitive": "group", "latent_dim": 8, "epochs": 1, "release": "mean"}
UNSEEN = people(40, 1, seed=1)["embedding"]


@pytest.fixture(scope="module", params=METHODS, ids=lambda method: method.config_class.recipes[0])
def method(request):
    return request.param


@pytest.fixture(scope="module")
def recipe(method):
    """A method ignores the settings of others, so one short recipe serves all."""
    return {**SHORT_FIT, "extends": method.config_class.recipes[0], "cells": 2, "refinement_updates": 0}


@pytest.fixture(scope="module")
def folder(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract") / "run"
    with attacking_briefly():
        dvpf.train(people(), recipe=recipe, output_dir=folder, **OPTIONS)
    return folder


def test_its_defaults_select_it(method):
    assert method.config_class().start in method.config_class.starts


def test_its_funnel_loads_with_automodel_and_releases_what_apply_does(folder):
    z = AutoModel.from_pretrained(folder)(torch.from_numpy(UNSEEN)).z.detach().numpy()
    assert z.shape == (40, 8) and z.std(0).min() > 0
    np.testing.assert_allclose(dvpf.apply(folder, UNSEEN), z, atol=1e-6)


def test_its_run_names_it_and_says_what_fresh_attackers_read(folder):
    run = record(folder)
    leakage = run["validation"]["leakage"] if run["validation"] else run["training_leakage"]
    assert run["method"].startswith("Method: ") and leakage["group"]["strongest"] > 0


def test_its_saved_recipe_holds_its_own_settings_and_repeats_the_run(method, folder):
    saved = yaml.safe_load((folder / "recipe.yaml").read_text())
    assert saved.keys() == {"format_version", *asdict(method.config_class())}
    again = dvpf.train(people(), "group", recipe=folder / "recipe.yaml")
    assert again.fingerprint() == AutoModel.from_pretrained(folder).fingerprint()


def test_it_resumes_only_the_same_run(recipe, folder):
    options = {"recipe": recipe, "output_dir": folder, "resume": True, **OPTIONS}
    assert same_weights(dvpf.train(people(), **options), AutoModel.from_pretrained(folder))
    with pytest.raises(dvpf.DvpfError, match="different alpha"):
        dvpf.train(people(), alpha=3, **options)


def test_it_passes_its_funnel_on_to_a_private_one(recipe, folder):
    private = dvpf.train(people(), "group", recipe=recipe, init_from=folder, epochs=0, epsilon=5, delta=1e-5)
    assert same_weights(private, AutoModel.from_pretrained(folder)) and private.config.privacy_noise > 0


@pytest.mark.slow
def test_its_graph_releases_the_same(folder, tmp_path):
    dvpf.export(folder, tmp_path / "funnel.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "funnel.onnx")
    z = session.run(None, {session.get_inputs()[0].name: UNSEEN})[0]
    np.testing.assert_allclose(z, dvpf.apply(folder, UNSEEN), atol=1e-4)


def test_it_refuses_a_misspelt_setting_before_anything_is_written(recipe, tmp_path):
    with pytest.raises(dvpf.DvpfError, match="did you mean 'latent_dim'"):
        dvpf.train(people(), "group", recipe={**recipe, "latent_dims": 3}, output_dir=tmp_path / "run")
    assert not list(tmp_path.iterdir())
