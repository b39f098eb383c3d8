"""The mixture funnel, and learning from rows without labels."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel

import dvpf
from dvpf.attacks.scoring import strongest
from dvpf.attacks.suite import attack
from dvpf.attacks.views import Views
from dvpf.methods.linear.projection import projected
from dvpf.methods.mixture import cells
from dvpf.methods.mixture.projector import Projector
from dvpf.models.mixture_funnel import MixtureFunnel, MixtureFunnelConfig
from dvpf.report.cards import model_card
from dvpf.statistics.moments import CellSums
from dvpf.training import selection
from dvpf.training.loop import Loop
from support import FOLDED, QUICK, ROOT, SHORT_FIT, people, record, same_weights

SHORT = {"extends": "default", "latent_share": 0.44, "projection": {"moment_steps": 20, "mixture_steps": 20}}
NO_EARLY_WINNER = {**SHORT, "check": {"leakage_tie": -1}}


def clustered(rows, seed, shift=0):
    """Two classes of four clusters each. A cluster is wide along three directions of its own."""
    rng, directions = np.random.default_rng(seed), np.random.default_rng(0).standard_normal((8, 3, 24))
    cell = rng.integers(8, size=rows)
    x = rng.standard_normal((rows, 24)) + np.einsum(
        "nk,nkd->nd", 0.5 * rng.standard_normal((rows, 3)) + 1, directions[cell]
    )
    return {"embedding": (x + shift).astype(np.float32), "s": cell % 2}


def informed_reading(funnel):
    (x, s), (query, truth) = (clustered(3000, seed).values() for seed in (8, 9))
    views = Views(dvpf.apply(funnel, x), dvpf.apply(funnel, query))
    return strongest(truth, attack(views, s, 2, ("mixture", "weighted_neighbours"), raw=Views(x, query)))[1]


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture") / "run"
    dvpf.train(clustered(5000, 1), "s", output_dir=folder)
    return folder


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_the_default_folds_and_hides_more_than_a_narrower_linear_funnel(mixture):
    funnel, linear = AutoModel.from_pretrained(mixture), dvpf.train(clustered(5000, 1), "s", recipe=QUICK)
    assert isinstance(funnel, MixtureFunnel) and funnel.config.latent_dim > linear.config.latent_dim
    assert informed_reading(funnel) < informed_reading(linear) - 0.1
    assert {part.name for part in mixture.iterdir() if part.is_dir()} == {
        "utility_decoder",
        "sensitive_classifier",
        "prior_generator",
    }
    metrics = dvpf.audit(clustered(600, 2), "s", funnel=mixture, quick=True)
    assert (
        "funnel_cells" in metrics["released"]["leakage"]["s"]["attackers"] and metrics["funnel"]["model"] == "mixture"
    )


def test_the_fold_sends_far_apart_cells_to_the_same_gaussian():
    funnel = MixtureFunnel(MixtureFunnelConfig(input_dim=2, latent_dim=2, cells=2))
    funnel.roots.copy_(torch.tensor([[0.5, 0, 1, 0], [0, 1, 0, 0.25]]))
    funnel.shifts.copy_(torch.tensor([-20.0, 0, 40, 0]))
    noise = torch.randn(100, 2, generator=torch.Generator().manual_seed(0))
    for scale, mean in (([2, 1], [40, 0]), ([1, 4], [-40, 0])):
        torch.testing.assert_close(funnel.before_projection(noise * torch.tensor(scale) + torch.tensor(mean)), noise)


@given(st.integers(0, 999), st.integers(1, 60))
def test_cell_statistics_do_not_depend_on_the_chunks(seed, size):
    generator = torch.Generator().manual_seed(seed)
    rows, sums = torch.randn(60, 3, generator=generator), CellSums(2, 3)
    shares = torch.rand(60, 2, generator=generator).round(decimals=1)
    for part, own in zip(rows.split(size), shares.split(size), strict=True):
        sums.update(part, own)
    means, covariances = sums.moments(torch.tensor([1]))
    weights = shares[:, 1]
    torch.testing.assert_close(
        (means[0], covariances[0]), (weights @ rows / weights.sum(), rows.T.cov(correction=0, aweights=weights))
    )


@given(st.integers(0, 999))
def test_the_quick_projection_of_covariances_has_the_plain_one_s_value_and_gradient(seed):
    generator = torch.Generator().manual_seed(seed)
    roots, B = torch.randn(2, 5, 5, generator=generator).double(), torch.randn(5, 3, generator=generator).double()
    covariances, found = roots @ roots.mT, []
    for first, second in (projected(covariances, B.requires_grad_()), B.T @ covariances @ B):
        loss = (first * second).sum()
        found.append((loss, *torch.autograd.grad(loss, B)))
    torch.testing.assert_close(*found)


@pytest.mark.slow
def test_few_rows_per_dimension_give_a_linear_map():
    assert dvpf.train(clustered(500, 1), "s", epochs=0).linear_map() is not None


@pytest.mark.slow
def test_a_linear_fallback_is_refined_aside_from_the_runs_own_log(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "improves", lambda *_: True)
    options = {"data": clustered(500, 1), "sensitive": "s", "recipe": {**SHORT, "refinement_updates": 12}}
    refined = dvpf.train(**options, epochs=1, output_dir=tmp_path)
    notes = record(tmp_path)["refinement"]
    assert notes["candidates"][notes["chosen"]]["update"] == 12 and len(record(tmp_path)["history"]) == 1
    assert not same_weights(refined, dvpf.train(**options, epochs=0))
    assert same_weights(refined, dvpf.train(clustered(500, 1), "s", recipe=tmp_path / "recipe.yaml"))


@pytest.mark.slow
def test_a_fold_takes_no_refinement_and_its_candidates_share_their_clusterings(tmp_path, monkeypatch):
    real, counts = cells.find_partitions, []
    monkeypatch.setattr(cells, "find_partitions", lambda *given: counts.append(given[1]) or real(*given))
    dvpf.train(people(500), "group", recipe={**FOLDED, **NO_EARLY_WINNER}, epochs=1, output_dir=tmp_path)
    assert len(record(tmp_path)["contest"]["tried"]) > 1 and counts == [1, 12] and "refinement" not in record(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("tolerance", "folds"), [(1, 2), (-1, 1)])
def test_a_narrower_fold_is_tried_only_if_the_wider_kept_enough(tmp_path, tolerance, folds):
    recipe = {**SHORT, "sizes": {"least_cells": 2}, "check": {"leakage_tie": -1, "utility_tie": tolerance}}
    dvpf.train(clustered(1500, 1), "s", recipe=recipe, epochs=0, output_dir=tmp_path)
    assert sum(name.startswith("fold") for name in record(tmp_path)["contest"]["tried"]) == folds


@pytest.mark.slow
def test_remembered_cells_are_those_that_each_batch_would_get_afresh(monkeypatch):
    real, asked = cells.hard_shares, []

    def checked(data, partition, white, keys, number):
        asked.append((id(partition), number))
        shares = real(data, partition, white, keys, number)
        assert torch.equal(shares.argmax(1), partition.soft_shares(white, keys, 1).argmax(1))
        return shares

    monkeypatch.setattr(cells, "hard_shares", checked)
    recipe = {**NO_EARLY_WINNER, "partitions": {"sample_rows": 2000}}
    dvpf.train(clustered(10_000, 1), "s", recipe=recipe, epochs=0)
    assert {number for _, number in asked} == {0, 1} and len(asked) > len(set(asked))


@pytest.mark.slow
def test_the_papers_networks_train_behind_the_same_encoder_and_do_not_lend_it_their_name(tmp_path):
    plain = dvpf.train(people(500), "group", recipe=FOLDED, epochs=0)
    behind = {**FOLDED, "start": "mixture", "model": "genpf"}
    funnel = dvpf.train(people(500), "group", recipe=behind, epochs=2, output_dir=tmp_path / "run")
    assert (
        same_weights(plain, funnel)
        and dvpf.generate(tmp_path / "run", count=5, output_dir=tmp_path / "made")["rows"] == 5
    )
    assert "| Model | mixture |" in model_card(funnel, "a/b", None)
    assert "| Model | projection |" in model_card(
        AutoModel.from_pretrained(ROOT / "tests/fixtures/format_1/dispf"), "a/b", None
    )


@pytest.mark.slow
def test_a_recipe_repeats_the_run_and_init_from_keeps_the_fold(mixture):
    funnel = AutoModel.from_pretrained(mixture)
    assert same_weights(funnel, dvpf.train(clustered(5000, 1), "s", recipe=mixture / "recipe.yaml", epochs=0))
    private = dvpf.train(clustered(300, 3), "s", init_from=mixture, epochs=0, epsilon=5, delta=1e-5)
    assert same_weights(private, funnel) and private.config.privacy_noise > 0
    again = dvpf.train(clustered(2000, 3), "s", init_from=mixture, epochs=1)
    assert torch.equal(again.roots, funnel.roots) and not torch.equal(again.linear.weight, funnel.linear.weight)


@pytest.mark.slow
def test_a_resumed_run_does_not_fit_the_fold_again(tmp_path, monkeypatch):
    options = {"data": people(500), "sensitive": "group", "recipe": FOLDED, "epochs": 2}
    unbroken = dvpf.train(**options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Loop, "_update", lambda *_: 1 / 0)
        dvpf.train(**options, output_dir=tmp_path)
    monkeypatch.delattr(cells, "find_partitions")
    assert same_weights(dvpf.train(**options, output_dir=tmp_path, resume=True), unbroken)
    assert not (tmp_path / "fitted").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_unlabelled_rows_are_used_and_their_labels_are_not_written(tmp_path):
    few, many = clustered(300, 1), clustered(5000, 2)
    funnel = dvpf.train(few, "s", unlabelled={**many, "s": 1 - many["s"]}, epochs=0, output_dir=tmp_path)
    assert informed_reading(funnel) < informed_reading(dvpf.train(few, "s", epochs=0)) - 0.1
    report = record(tmp_path)["self_labels"]["s"]
    assert report["rows"] == 5000 and report["estimated_accuracy"] > 0.85 and len(json.dumps(report)) < 200


@pytest.mark.slow
def test_empty_cells_are_filled_from_the_same_person_or_by_the_model(tmp_path, monkeypatch):
    rows, seen = people(600), []
    gaps = np.where((np.arange(1200) % 2 == 1) | (np.arange(1200) > 800), None, rows["group"])
    monkeypatch.setattr(cells, "find_partitions", lambda data, *_: seen.append(data.source) or [])
    dvpf.train({**rows, "group": gaps}, "group", recipe=FOLDED, epochs=0)
    used = seen[0].rows
    is_right = seen[0].codes["group"][used] == (rows["group"][used] == "b")
    assert is_right[used < 800].all() and is_right[used > 800].mean() > 0.95
    assert np.array_equal(seen[0].origins[used] > 0, np.equal(gaps[used], None))


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_rows_of_another_population_are_noticed_until_they_are_trained_on(mixture, recwarn):
    abroad = clustered(1500, 4, shift=1.5)

    def is_noticed(funnel, rows):
        recwarn.clear()
        dvpf.apply(funnel, rows)
        return any("--unlabelled" in str(warning.message) for warning in recwarn)

    wider = dvpf.train(clustered(1500, 1), "s", unlabelled=clustered(1500, 5, shift=1.5), recipe=SHORT_FIT)
    assert is_noticed(mixture, abroad) and not is_noticed(mixture, clustered(300, 4)) and not is_noticed(wider, abroad)
    assert "--unlabelled" in " ".join(dvpf.audit(abroad, "s", funnel=mixture, quick=True)["warnings"])


@pytest.mark.slow
def test_a_funnel_that_leaves_nothing_out_says_so():
    with pytest.warns(dvpf.DvpfWarning, match="hides nothing"):
        dvpf.train(people(), "group", latent_dim=12, epochs=0)


@pytest.mark.slow
def test_a_map_that_loses_most_utility_gives_way_to_the_plain_projection(tmp_path, monkeypatch):
    def one_direction(self, funnel, width):
        funnel.set_projection(torch.ones_like(funnel.projection()), torch.zeros(funnel.prepared_shape))
        return funnel

    monkeypatch.setattr(Projector, "project", one_direction)
    funnel = dvpf.train(people(1500, width=160), "group", recipe=SHORT, epochs=0, output_dir=tmp_path)
    assert record(tmp_path)["contest"]["chosen"] == "yardstick"
    assert torch.linalg.matrix_rank(funnel.projection()) == funnel.config.latent_dim
