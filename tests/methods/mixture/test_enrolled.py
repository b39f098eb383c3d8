"""Fitting a funnel to a gallery's own people."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoModel

import dvpf
from dvpf.attacks import fitted_rows
from dvpf.methods.blinded.config import BlindedConfig
from dvpf.methods.mixture import own_people
from dvpf.methods.mixture.config import OwnPeopleSettings
from dvpf.methods.mixture.projector import Projector
from dvpf.statistics.matching import all_pairs, comparison_for
from dvpf.training.run_folder import enrolled_rows_of, training_rows_of
from dvpf_gallery.fitted import row_fingerprints
from dvpf_gallery.scores import scores
from support import ROOT, SHORT_FIT, faces, record, same_weights

pytestmark = pytest.mark.usefixtures("brief_attacks")
SHORT = {**SHORT_FIT, "cells": 2}
PUBLIC = faces(2000)
_rng = np.random.default_rng(7)
_TURN = (np.eye(128) + 0.02 * _rng.standard_normal((128, 128))).astype(np.float32)
_OFFSET = 0.3 * _rng.standard_normal(128).astype(np.float32)


def own(count, photos=1, seed=1):
    """Another population of the same face model, without its labels."""
    rows = faces(count, photos, seed=seed)
    rows.pop("group")
    return rows | {"embedding": rows["embedding"] @ _TURN + _OFFSET}


PEOPLE = own(200)


def blind(recipe=None, **options):
    return dvpf.train(PUBLIC, blind=True, blocks=4, latent_dim=96, recipe=SHORT | (recipe or {}), **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("enrolled") / "run"
    blind(enrolled=PEOPLE, output_dir=folder)
    return folder


@pytest.fixture(scope="module")
def funnel(run):
    return AutoModel.from_pretrained(run)


def test_only_what_lies_above_chance_counts_and_for_every_blend_of_the_groupings():
    assert own_people.excess(torch.tensor([[2.0, 0], [0, 0.5]]), torch.tensor(1.0)) == 3
    assert own_people.excess(torch.tensor([[0.9, 0], [0.9, 0]]), torch.tensor(1.0)) == pytest.approx(0.62)


def test_a_template_is_as_long_as_its_rows_and_each_person_counts_once():
    rows = torch.tensor([[3.0, 4], [3, -4], [-3, 0]])
    assert own_people.templates(rows, torch.tensor([0, 0, 1])).tolist() == [[5, 0], [-3, 0]]


@pytest.mark.parametrize("seed", range(3))
def test_what_the_noisy_covariance_misses_cannot_be_told_from_what_it_shows(seed):
    rows, public = torch.randn(400, 60, generator=torch.Generator().manual_seed(seed)), 2 * torch.eye(60)
    exact = rows.T @ rows / 400
    without = OwnPeopleSettings(covariance_share=(1, 1, 1))
    torch.testing.assert_close(own_people.noisy_covariance(rows, public, without, 10), exact, atol=1e-4, rtol=0)
    noisy = OwnPeopleSettings(covariance_share=(1, 1, 1), noise=(0.3, 0.3, 0.3))
    shown, other = (own_people.noisy_covariance(rows, public, noisy, secret) for secret in (10, 10 + 2**200))
    missed, seen = (exact - shown).flatten(), (shown - exact.diag().mean() * torch.eye(60)).flatten()
    assert abs(torch.cosine_similarity(missed, seen, 0)) < 0.01
    assert missed.norm() > 0.7 * seen.norm() and (shown - other).norm() > 0.5 * seen.norm()


@pytest.mark.slow
def test_the_people_reach_nothing_but_the_projection(funnel):
    public_only = blind()
    weights = public_only.state_dict()
    changed = {name for name, values in funnel.state_dict().items() if not torch.equal(values, weights[name])}
    assert changed == {"linear.weight", "linear.bias"}
    before, after = (one.unblinded(PEOPLE["embedding"]).mean(0).norm() for one in (public_only, funnel))
    assert before > 0.2 and after < 0.02
    assert public_only.config.enrolled is None and public_only.config.format_version == 2


@pytest.mark.slow
def test_the_secret_noise_keeps_the_signs_from_an_attacker_who_holds_the_public_rows(funnel, monkeypatch):
    def recovered(one):
        x, found = PEOPLE["embedding"], []
        monkeypatch.setattr(fitted_rows, "attack", lambda views, *_: found.append(views.query) or {"": x[:, :2]})
        known, public = (
            fitted_rows.Labelled(rows, np.zeros(len(rows), int))
            for rows in (own(200, seed=2)["embedding"], PUBLIC["embedding"])
        )
        rows = {"raw": x, "people": np.arange(200), "labels": np.zeros(200, int), "releases": one(x).z.numpy()}
        fitted_rows.recovered_signs(
            fitted_rows.Holdings(funnel=one, blocks=4, known=known, public=public, classes=2, **rows)
        )
        signs = np.sign((found[0] * one.unblinded(x).numpy()).reshape(200, 4, -1).sum(2))
        return (signs[:, 1:] == signs[:, :1]).mean()

    exposed = blind({"own_people": {"noise": [0] * 3, "covariance_share": [0.5] * 3}}, enrolled=PEOPLE)
    assert recovered(exposed) > 0.9 and recovered(funnel) < 0.7


@pytest.mark.slow
def test_the_same_rows_give_the_same_funnel_whatever_labels_or_copies_come_along(funnel):
    x = PEOPLE["embedding"]
    with pytest.warns(
        dvpf.DvpfWarning, match="1 rows are all zeros or unlike those of --data, the first being row 221"
    ):
        again = blind(enrolled={"embedding": np.concatenate([x, x[:20], 0 * x[:1]]), "group": ["c"] * 221})
    assert same_weights(again, funnel) and again.config.enrolled == {"rows": 200, "people": 200}
    assert np.array_equal(enrolled_rows_of(again), np.sort(row_fingerprints(x)))
    assert np.isin(enrolled_rows_of(again), training_rows_of(again)[0]).all()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"sensitive": "group"}, {"blind": True}], ids=["default", "blinded"])
def test_width_and_thresholds_hold_for_a_fitted_row_that_meets_a_new_photo(options, tmp_path, monkeypatch):
    photos, fitted_to, project = own(400, photos=4), [], Projector.project

    def noting(self, *arguments, **named):
        fitted_to.append(len(self.enrolled.x))
        return project(self, *arguments, **named)

    monkeypatch.setattr(Projector, "project", noting)
    is_enrolled = np.arange(1600) % 4 < 2
    people = {name: values[is_enrolled] for name, values in photos.items()}
    funnel = dvpf.train(PUBLIC, enrolled=people, recipe=SHORT, output_dir=tmp_path, **options)
    assert set(fitted_to[:-1]) == {400} and fitted_to[-1] == 800
    assert funnel.config.enrolled == {"rows": 800, "people": 400}

    blocks, z = funnel.config.blocks, funnel(photos["embedding"]).z.numpy()
    with_new = np.arange(1600) % 2 == 0
    tmr = all_pairs(z[with_new], np.arange(800) // 2, compare=comparison_for(blocks)).tmr_at(1e-3)
    validation = record(tmp_path)["validation"]
    assert validation["utility_measure"] == "TMR at FMR 1e-3" and abs(validation["utility"] - tmr) < 0.04
    strangers = funnel(own(1000, seed=3)["embedding"]).z.numpy()
    threshold = funnel.measured("impostors")["thresholds"]["0.001"]
    assert 1e-4 < (scores(strangers, z[::4], blocks=blocks) > threshold).mean() < 1.2e-3


def test_it_is_never_pushed_publicly_and_earlier_releases_refuse_it(run, funnel, hub):
    with pytest.raises(dvpf.DvpfError, match="never made public"):
        dvpf.push(run, "someone/people", public=True, public_training_rows=True)
    with pytest.raises(dvpf.DvpfError, match="never made public"):
        funnel.push_to_hub("someone/people", private=False, public_training_rows=True)
    assert not hub.private
    assert json.loads((run / "config.json").read_text())["format_version"] == 3
    assert "**Keep this funnel private.** It was fitted to 200 people" in (run / "README.md").read_text()


@pytest.mark.slow
def test_a_run_that_starts_from_it_stays_guarded_and_a_refit_forgets_the_former_people(run, funnel):
    noised = dvpf.train(PUBLIC, init_from=run, epochs=0, epsilon=5, delta=1e-5)
    assert noised.config.enrolled == funnel.config.enrolled and noised.config.format_version == 3
    assert np.array_equal(enrolled_rows_of(noised), enrolled_rows_of(funnel))
    steps = {**SHORT, "epochs": 1}
    with pytest.raises(dvpf.DvpfError, match="Give them as --enrolled again"):
        dvpf.train(PUBLIC, init_from=run, recipe=steps)
    others = own(150, seed=4)
    refitted = dvpf.train(PUBLIC, init_from=run, recipe=steps, enrolled=others)
    assert same_weights(refitted, blind(enrolled=others)) and len(enrolled_rows_of(refitted)) == 150


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enrolled": own(99)}, "has 99 people, and --enrolled needs 100"),
        ({"enrolled": own(60, photos=3)}, "has 60 people"),
        ({"enrolled": PEOPLE["embedding"][:, :64]}, "width 64.*same face model"),
        ({"enrolled": 50 * PEOPLE["embedding"]}, "200 of the 200 rows.*another face model or on another scale"),
        ({"enrolled": PUBLIC["embedding"][:300]}, "100% of the --enrolled rows are also training rows"),
        ({"recipe": "linear"}, "is for a fit of the default or the blinded funnel"),
        ({"max_leakage": 0.1}, "say nothing of the enrolled people"),
    ],
)
def test_what_cannot_be_fitted_is_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(dvpf.DvpfError, match=message):
        dvpf.train(PUBLIC, "group", **{"enrolled": PEOPLE, "output_dir": tmp_path / "run"} | options)
    assert not list(tmp_path.rglob("*.*"))


def test_a_blinded_fit_without_a_fold_is_refused_unless_its_width_is_given():
    needed = 128 * BlindedConfig().sizes.least_cells * 4
    with pytest.raises(dvpf.DvpfError, match=f"needs {needed:,} for its fold.*own people as --enrolled.*--latent-dim"):
        dvpf.train(own(600), blind=True, recipe=SHORT_FIT)
    assert dvpf.train(own(600), blind=True, latent_dim=96, recipe=SHORT_FIT).config.cells == 1


def test_a_stored_funnel_of_enrolled_people_keeps_its_outputs_and_its_guard():
    folder = ROOT / "tests/fixtures/format_6/enrolled_funnel"
    stored, expected = AutoModel.from_pretrained(folder), json.loads((folder / "expected.json").read_text())
    assert stored.fingerprint() == expected["fingerprint"] and stored.config.enrolled == {"rows": 120, "people": 120}
    np.testing.assert_allclose(stored(expected["x"]).z, expected["z"], atol=1e-5)
    assert np.isin(row_fingerprints(np.float32(expected["x"])), enrolled_rows_of(stored)).all()
