"""Training the blinded funnel."""

import numpy as np
import pytest
import torch
import yaml
from transformers import AutoModel

import dvpf
from dvpf.methods.blinded.config import BlindingSettings
from dvpf.methods.blinded.fit import dealt, gaussian_contrasts
from dvpf.methods.mixture.cells import CellMoments
from dvpf.methods.mixture.projector import Projector
from dvpf.statistics.matching import all_pairs, comparison_for
from support import ROOT, SHORT_FIT, faces, frame, record, same_weights

pytestmark = pytest.mark.usefixtures("brief_attacks")
SHORT = {**SHORT_FIT, "cells": 2}
PAIRS = faces(300, 3, seed=1)


def unlabelled(*arguments, **options):
    return {"embedding": faces(*arguments, **options)["embedding"]}


@pytest.fixture(scope="module")
def blinded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blinded") / "run"
    dvpf.train(
        unlabelled(), blind=True, verification=PAIRS, recipe={**SHORT, "width": {"table": True}}, output_dir=folder
    )
    return folder


def test_axes_are_dealt_to_the_blocks_in_turn():
    assert dealt(torch.arange(6)[:, None], 2).flatten().tolist() == [0, 2, 4, 1, 3, 5]


def test_each_source_is_compared_with_one_gaussian_and_its_classes_with_each_other():
    strata = torch.tensor([[0, 0], [0, 1], [1, -1]])
    cells = CellMoments(torch.tensor([0, 1, 2]), torch.tensor([30.0, 10, 120]), *[torch.zeros(0)] * 3)
    weights = gaussian_contrasts(strata, cells, BlindingSettings())
    torch.testing.assert_close(weights[:, :2], torch.tensor([[0.375, 0], [0.125, 0], [0, 0.75**0.5]]))
    torch.testing.assert_close(weights[:, 2:], torch.tensor([[0.25, -0.75], [-0.25, 0.75], [0, 0]]) / 8**0.5)


@pytest.mark.slow
def test_without_labels_it_keeps_verification_and_its_blocks_are_uncorrelated(blinded):
    funnel = AutoModel.from_pretrained(blinded)
    assert funnel.config.blocks == 8 and funnel.config.provenance["sensitive"] == []
    new = faces(600, 3, seed=2)
    people = np.repeat(np.arange(600), 3)
    kept = all_pairs(dvpf.apply(funnel, new), people, compare=comparison_for(8)).tmr_at(1e-3)
    assert all_pairs(new["embedding"], people).tmr_at(1e-3) - kept < 0.07
    correlations = funnel.unblinded(faces()["embedding"]).T.corrcoef().fill_diagonal_(0)
    assert correlations.abs().max() < 0.06


def test_its_table_says_that_leakage_was_not_measured(blinded, capsys):
    from dvpf_cli.terminal import show_run

    show_run(blinded)
    assert "nothing shows yet what this funnel hides" in capsys.readouterr().out
    assert record(blinded)["validation"]["leakage"] == {}


def test_its_saved_recipe_repeats_it_without_the_flag(blinded):
    again = dvpf.train(unlabelled(), verification=PAIRS, recipe=blinded / "recipe.yaml")
    assert again.fingerprint() == AutoModel.from_pretrained(blinded).fingerprint()


def test_init_from_keeps_the_fold_and_the_blocks(blinded):
    funnel = AutoModel.from_pretrained(blinded)
    private = dvpf.train(unlabelled(300, seed=3), init_from=blinded, epochs=0, epsilon=5, delta=1e-5)
    assert same_weights(private, funnel) and private.config.blocks == 8 and private.config.privacy_noise > 0
    again = dvpf.train(unlabelled(900, seed=3), init_from=blinded, recipe={**SHORT, "epochs": 1})
    assert torch.equal(again.roots, funnel.roots) and not torch.equal(again.linear.weight, funnel.linear.weight)


@pytest.mark.slow
def test_labels_are_used_and_checked_and_other_sources_may_lack_them(tmp_path):
    sources = [faces(1200), unlabelled(400, seed=4)]
    funnel = dvpf.train(sources, "group", blind=True, blocks=4, latent_dim=96, recipe=SHORT, output_dir=tmp_path)
    assert funnel.config.blocks == 4 and record(tmp_path)["validation"]["leakage"]["group"]["strongest"] < 0.65
    rows = faces(1000, seed=5)
    z = funnel.unblinded(rows["embedding"]).numpy()
    gap = z[rows["group"] == "a"].mean(0) - z[rows["group"] == "b"].mean(0)
    assert np.linalg.norm(gap / z.std(0)) < 1.2  # 4 in the raw rows


def test_unlabelled_rows_all_train_it(tmp_path):
    dvpf.train(
        unlabelled(600),
        unlabelled=unlabelled(500, seed=4),
        blind=True,
        latent_dim=96,
        recipe=SHORT,
        output_dir=tmp_path,
    )
    assert record(tmp_path)["training_rows"] == 510 + 500


def test_blocks_are_given_up_before_seven_points_are(tmp_path):
    pairs = faces(300, 3, width=48, seed=1)
    options = {"data": unlabelled(800, width=48), "blind": True, "verification": pairs, "recipe": SHORT | {"cells": 0}}
    with pytest.raises(dvpf.DvpfError, match="drops a single sign"):
        dvpf.train(**options, output_dir=tmp_path)
    assert AutoModel.from_pretrained(tmp_path / "best_found").config.blocks == 1
    with pytest.warns(dvpf.DvpfWarning, match="Even at its widest"):
        assert dvpf.train(**options, blocks=8).config.blocks == 8


def test_a_search_tries_only_widths_that_the_blocks_divide(tmp_path):
    rows = unlabelled(600)
    funnel = dvpf.train(rows, blind=True, verification=PAIRS, min_tmr=0.9, recipe=SHORT, output_dir=tmp_path)
    trials = record(tmp_path)["search"]["trials"]
    assert all(trial["latent_dim"] % 8 == 0 for trial in trials) and record(tmp_path)["validation"]["utility"] >= 0.9
    assert any(trial["latent_dim"] < funnel.config.latent_dim and trial["utility"] < 0.9 for trial in trials)


def test_an_interrupted_fit_resumes_to_the_same_funnel(cli, tmp_path, monkeypatch):
    frame(unlabelled(500)).to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "short.yaml").write_text(yaml.safe_dump(SHORT))
    options = {"recipe": tmp_path / "short.yaml", "blind": True, "latent_dim": 96}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Projector, "project", lambda *_: 1 / 0)
        dvpf.train(tmp_path / "rows.parquet", output_dir=tmp_path / "run", **options)
    flags = ["--blind", "--latent-dim", 96, "--recipe", tmp_path / "short.yaml", "--resume"]
    assert cli("train", "--data", tmp_path / "rows.parquet", "--output-dir", tmp_path / "run", *flags)[0] == 0
    assert same_weights(AutoModel.from_pretrained(tmp_path / "run"), dvpf.train(tmp_path / "rows.parquet", **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blocks": 4, "sensitive": "group"}, "Add --blind"),
        ({"blind": True, "blocks": 0}, "at least 1"),
        ({"blind": True, "blocks": 100}, "Lower --blocks"),
        ({"blind": True, "latent_dim": 100}, "cannot be 100. Take 96"),
        ({"blind": True, "max_leakage": 0.1}, "needs labels"),
        ({"blind": True, "recipe": "paper"}, "--blind is for vectors"),
        ({"blind": True, "utility": "group"}, "--blind is for vectors without --utility"),
        ({"blind": True, "model": "genpf"}, "not trained by --model genpf"),
        ({}, "or train without labels with --blind"),
    ],
    ids=str,
)
def test_what_does_not_go_with_blinding_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        dvpf.train(faces(200), output_dir=tmp_path / "run", **options)
    assert not list(tmp_path.glob("run/*"))


def test_a_plain_funnel_cannot_be_continued_as_a_blinded_one():
    with pytest.raises(dvpf.DvpfError, match="not a blinded funnel"):
        dvpf.train(unlabelled(200, width=12), blind=True, init_from=ROOT / "tests/fixtures/format_2/mixture")
