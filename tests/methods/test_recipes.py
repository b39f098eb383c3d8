"""A recipe holds every setting that decides a fit."""

import dataclasses
import warnings

import pytest
import yaml

import dvpf
from dvpf.methods import choose
from dvpf.methods.blinded.config import BlindedConfig
from dvpf.methods.linear.config import LinearConfig
from dvpf.methods.mixture.config import MixtureConfig
from dvpf.training.request import Request
from support import people, same_weights

SHORT = {
    "extends": "default",
    "cells": 4,
    "epochs": 0,
    "width": {"table": False, "sightings": 500},
    "projection": {"moment_steps": 5, "mixture_steps": 5},
}


def load(recipe):
    return choose(Request(recipe=recipe)).config


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"fold": {"em_rounds": 1}},
        {"partitions": {"k_means_rounds": 1}},
        {"projection": {**SHORT["projection"], "damping": 0.1}},
        {"check": {"held_out_share": 0.3}},
    ],
    ids=str,
)
@pytest.mark.usefixtures("brief_attacks")
def test_a_setting_changes_the_funnel_and_the_saved_recipe_repeats_it(tmp_path, change):
    changed = dvpf.train(people(300), "group", recipe=SHORT | change, output_dir=tmp_path)
    assert not same_weights(changed, dvpf.train(people(300), "group", recipe=SHORT))
    assert same_weights(changed, dvpf.train(people(300), "group", recipe=tmp_path / "recipe.yaml"))


def test_the_defaults_that_a_config_states_are_the_ones_that_run():
    assert load("default") == MixtureConfig() and load("linear") == LinearConfig()
    assert choose(Request(blind=True)).config == BlindedConfig()


def test_a_method_ignores_the_settings_of_others():
    assert load({"extends": "linear", "cells": 3, "projection": {"damping": 0.1}}) == LinearConfig()


def test_a_stated_setting_holds_when_the_width_falls_back_on_a_share():
    choice = choose(Request(recipe={"extends": "default", "projection": {"whitening": 0.25}}))
    projection = choice.config.at_a_share(choice.stated).projection
    assert (projection.whitening, projection.moment_steps) == (0.25, 400)


def test_naming_one_setting_of_a_group_keeps_the_others():
    recipe = load({"extends": "default", "refinement": {"weights": {"close_pairs": 2.0}}})
    assert recipe.refinement.weights == dataclasses.replace(MixtureConfig().refinement.weights, close_pairs=2.0)


def test_repeating_any_value_of_the_default_changes_nothing():
    default = load("default")
    stated = yaml.safe_load(default.to_yaml())
    repeats = [{name: value} for name, value in stated.items()]
    repeats += [{"weights": {name: value}} for name, value in stated["weights"].items()]
    with warnings.catch_warnings(action="error"):
        for repeat in repeats:
            assert load({"extends": "default", **repeat}) == default, repeat


def test_a_change_that_only_gradient_steps_use_says_that_it_switches_the_method():
    with pytest.warns(dvpf.DvpfWarning, match="'warmup_share'.*linear recipe"):
        assert load({"extends": "default", "warmup_share": 0.1}).start == "projection"
    assert load({"extends": "default", "warmup_share": 0.1, "start": "mixture"}).start == "mixture"


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"extends": "linear", "architecture": "dvpf_mixture_funnel", "cells": 2}, "needs a linear encoder"),
        ({"extends": "default", "start": "mixtrue"}, "start must be one of"),
        ({"extends": "default", "fold": {"softnes": [1, 2]}}, "did you mean 'softness'"),
        ({"extends": "default", "projection": {"mixture_steps": 0}}, "mixture_steps must be greater than 0"),
        ({"extends": "default", "fold": 3}, "fold must be"),
        ({"extends": "default", "weights": None}, "weights must be"),
        ({"extends": "default", "blinding": {"blokcs": 4}}, "did you mean 'blocks'"),
        ({"extends": "blinded", "batch_size": -5}, "batch_size must be"),
        ({"extends": "default", "refinement": {"weights": {"leakage": {"hsci": 1}}}}, "leakage losses must be among"),
    ],
)
def test_settings_that_do_not_fit_are_refused_before_anything_is_written(tmp_path, recipe, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        dvpf.train(people(), "group", recipe=recipe, output_dir=tmp_path / "run")
    assert not list(tmp_path.glob("run/*"))


def test_a_recipe_may_override_what_it_merges_but_not_state_a_key_twice(tmp_path):
    path = tmp_path / "recipe.yaml"
    path.write_text("extends: linear\n<<: {latent_dim: 4, beta: 0.5}\nlatent_dim: 6\n")
    recipe = load(path)
    assert (recipe.latent_dim, recipe.beta) == (6, 0.5)
    for text, message in (("alpha: 1\nalpha: 2", "twice"), ("steps: " + "[" * 5000 + "]" * 5000, "nested")):
        path.write_text(text)
        with pytest.raises(dvpf.DvpfError, match=message):
            load(path)
