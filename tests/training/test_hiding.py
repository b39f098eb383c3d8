"""A fit that hides next to nothing fails, and each fit goes by its method's own name."""

import numpy as np
import pytest
import yaml

import dvpf
from dvpf.attacks.results import AttackResult
from dvpf.methods import choose
from dvpf.methods.variational.config import VariationalConfig
from dvpf.training.hiding import barely_hidden
from dvpf.training.request import Request
from support import SHORT_FIT, TINY, frame, people, record

pytestmark = pytest.mark.usefixtures("brief_attacks")
WITH_A_TABLE = {**SHORT_FIT, "width": {**SHORT_FIT["width"], "table": True}, "cells": 0, "alpha": 0.0}


def everywhere(rows=700):
    """`group` is the parity of 24 far-apart clusters, which any Z of a few numbers still tells apart."""
    rng = np.random.default_rng(0)
    cluster = rng.integers(24, size=rows)
    x = 6 * rng.standard_normal((24, 16))[cluster] + rng.standard_normal((rows, 16))
    return {"embedding": x.astype(np.float32), "group": cluster % 2}


def read_at(score, at_least=None):
    return AttackResult(strongest=score, strongest_attacker="linear", chance=0.5, at_least=at_least or score - 0.02)


@pytest.mark.parametrize(
    ("released", "raw", "fails"),
    [
        (read_at(0.81), read_at(0.9), True),
        (read_at(0.79), read_at(0.9), False),
        (read_at(0.8, 0.49), read_at(0.89), True),
        (read_at(0.56), read_at(0.55, 0.49), False),
    ],
)
def test_the_bar_is_three_quarters_of_an_advantage_that_is_no_luck(released, raw, fails):
    assert bool(list(barely_hidden("s", released, raw))) == fails


@pytest.mark.slow
def test_a_fit_that_hides_next_to_nothing_fails_with_its_table_and_is_not_finished(cli, tmp_path):
    frame(everywhere()).to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(WITH_A_TABLE))
    train = ["train", "--data", tmp_path / "rows.parquet", "--sensitive", "group", "--recipe", tmp_path / "recipe.yaml"]
    code, printed = cli(*train, "--output-dir", tmp_path / "run")
    assert code == 1 and "hides next to nothing: attackers read group" in printed and "Traceback" not in printed
    assert all(words in printed for words in ("(raw)", "(chosen)", "--latent-dim or --max-leakage or --min-tmr"))
    assert len(record(tmp_path / "run/best_found")["trade_off"]["funnels"]) > 3
    assert "This funnel hides little." in (tmp_path / "run/best_found/README.md").read_text()
    code, printed = cli("export", tmp_path / "run", tmp_path / "a.onnx")
    assert code == 1 and "best_found" in printed
    assert cli(*train, "--output-dir", tmp_path / "run", "--resume")[0] == 1
    code, printed = cli(*train, "--output-dir", tmp_path / "run", "--resume", "--latent-dim", 6)
    assert code == 0 and record(tmp_path / "run")["validation"]["barely_hidden"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"recipe": "linear", "epochs": 0}, {"recipe": SHORT_FIT, "blind": True, "blocks": 1}],
    ids=["linear", "blinded"],
)
def test_our_other_methods_fail_too_unless_the_point_is_chosen(options):
    with pytest.raises(dvpf.DvpfError, match="hides next to nothing"):
        dvpf.train(everywhere(), "group", **options)
    with pytest.warns(dvpf.DvpfWarning, match="hides little"):
        dvpf.train(everywhere(), "group", latent_dim=16 if "blind" in options else 8, **options)


@pytest.mark.slow
def test_the_default_for_a_kept_label_fails_if_the_attribute_gets_through(monkeypatch):
    monkeypatch.setattr(VariationalConfig, "epochs_on", lambda *_: 50)  # --epochs would count as a choice
    monkeypatch.setattr(dvpf.DisPFModel, "weighted_leakage", lambda *_: 0)
    rows = people(200, 1)
    rows["task"] = rows["group"].copy()
    with pytest.raises(dvpf.DvpfError, match=r"hides next to nothing(.|\n)*--alpha or --max-leakage"):
        dvpf.train(rows, "group", utility="task")


def test_a_sweep_names_each_row_after_what_trained_its_encoder(tmp_path):
    behind = {**SHORT_FIT, "start": "mixture", "model": "dispf"}
    (cell,) = dvpf.sweep(people(), "group", recipe=behind, latent_dim=4, quick=True, output_dir=tmp_path)
    assert cell["model"] == "mixture" and ",mixture," in (tmp_path / "results.csv").read_text()


def test_a_sweep_shows_such_a_fit(tmp_path):
    (cell,) = dvpf.sweep(everywhere(), "group", recipe=SHORT_FIT, quick=True, output_dir=tmp_path)
    assert cell["strongest"] > 0.85


@pytest.mark.slow
@pytest.mark.parametrize(("model", "name"), [("dispf", "DisPF"), ("genpf", "GenPF")])
def test_a_papers_name_trains_the_papers_model_which_only_prints_its_figure(cli, tmp_path, model, name):
    frame(everywhere()).to_parquet(tmp_path / "rows.parquet")
    train = ["train", "--data", tmp_path / "rows.parquet", "--sensitive", "group", "--model", model, "--epochs", 1]
    code, printed = cli(*train, "--output-dir", tmp_path / "run")
    figures = record(tmp_path / "run")["training_leakage"]["group"]
    assert code == 0 and f"Method: the paper's {name}." in printed and f"{figures['strongest']:.1%}" in printed
    assert figures["strongest"] - 0.5 > 0.75 * (figures["raw"] - 0.5)
    paper = dvpf.train(everywhere(), "group", model=model, recipe="paper", epochs=1)
    assert dvpf.inference.loading.load_funnel(tmp_path / "run").fingerprint() == paper.fingerprint()


@pytest.mark.parametrize(
    ("source", "start"),
    [
        ({"extends": "default", "model": "dispf"}, "principal"),
        ({"extends": "default", "model": "dispf", "start": "mixture"}, "mixture"),
        ({"extends": "default", "model": "dispf", "format_version": 2}, "mixture"),
        ({"extends": "default"}, "mixture"),
    ],
)
def test_a_recipe_that_names_a_papers_model_gets_it_unless_it_says_otherwise(source, start):
    assert choose(Request(recipe=source)).config.start == start


@pytest.mark.slow
def test_a_papers_name_is_refused_on_one_of_our_projections(matching_run):
    for options in ({"recipe": "linear"}, {"init_from": matching_run}):
        with pytest.raises(dvpf.DvpfError, match="Drop --model"):
            dvpf.train(people(), "group", model="dispf", **options)


def test_a_projection_behind_a_papers_networks_goes_by_its_own_name(tmp_path):
    dvpf.train(people(), "group", recipe={**SHORT_FIT, "start": "mixture", "model": "genpf"}, output_dir=tmp_path)
    assert "own mixture funnel" in record(tmp_path)["method"]


def test_added_losses_are_named(tmp_path):
    dvpf.train(people(), "group", utility="task", model="dispf", epochs=1, output_dir=tmp_path)
    assert "losses that the paper lacks (floored_cross_entropy, whitened_mmd, bottleneck)" in record(tmp_path)["method"]


def test_min_tmr_is_not_judged_by_a_stand_in():
    with pytest.raises(dvpf.DvpfError, match="--min-tmr needs 200 pairs"):
        dvpf.train(people(300, 1), "group", recipe=SHORT_FIT, min_tmr=0.9)


def test_training_rows_do_not_judge_the_funnel(tmp_path):
    rows, new = people(), people(100, seed=1)
    validation = {name: np.concatenate([rows[name], new[name]]) for name in rows}
    dvpf.train(rows, "group", recipe=TINY, validation=validation, output_dir=tmp_path)
    assert record(tmp_path)["validation"]["leakage"]["group"]["rows"] == 200
