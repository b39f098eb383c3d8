"""What each release stored still opens. The fixtures are from synthetic rows, and are never regenerated."""

import json
import shutil
from dataclasses import asdict

import pytest
import torch
import yaml
from safetensors.torch import load_file
from transformers import AutoModel

import dvpf
from building_blocks import Encoder, batch_for, small
from dvpf.audit.results import Audit
from dvpf.methods import choose
from dvpf.training.request import Request
from support import ROOT, SHORT_FIT, faces, people, record

pytestmark = pytest.mark.usefixtures("brief_attacks")
FIXTURES = ROOT / "tests/fixtures"
# Spelt out, since the runs of format 3 were begun with it.
BEGUN_WITH = {
    "extends": "default",
    "epochs": 2,
    "width": {"table": False, "sightings": 1000},
    "projection": {"moment_steps": 5, "mixture_steps": 5, "partitions": [2, 2]},
    "attackers": {"checkpoint_attackers": ["linear"], "informed_attackers": ["linear"]},
    "cells": 2,
    "batch_size": 64,
}
SEARCH_OF_FORMAT_4 = {"mixture_betas": [0.9, 0.999], "half_precision": False}


def settings_of(recipe, kind="vectors", **request):
    return json.loads(json.dumps(asdict(choose(Request(recipe=recipe, **request), kind).config)))


def assert_agrees(settings, stored):
    """On every setting that both have."""
    for name in settings.keys() & stored.keys():
        if isinstance(stored[name], dict) and name != "leakage":
            assert_agrees(settings[name], stored[name])
        else:
            assert settings[name] == stored[name], name


@pytest.mark.parametrize("name", ["format_2/mixture", "format_2/unlink", "format_3/mixture"])
def test_a_funnel_keeps_its_release_and_its_fingerprint(name):
    funnel, expected = AutoModel.from_pretrained(FIXTURES / name), load_file(FIXTURES / name / "expected.safetensors")
    z = funnel(expected["x"], noise=expected["noise"]).z
    torch.testing.assert_close(z, expected["z"], atol=1e-4, rtol=1e-4)
    assert funnel.fingerprint() == (FIXTURES / name / "fingerprint.txt").read_text()


@pytest.mark.parametrize("start", ["random", "projection", "mixture", "blinded"])
def test_a_setting_that_an_earlier_recipe_leaves_out_has_the_value_of_its_release(start):
    """Whoever changes a method's default adds the former one to migrations.py."""
    stated = {"start": start, "encoder_hidden": []}
    released = yaml.safe_load((FIXTURES / "format_3/unstated_settings.yaml").read_text()) | stated
    released["weights"]["leakage"] = {"hsic": 1.0}
    assert_agrees(settings_of(stated | {"weights": {"leakage": {"hsic": 1.0}}}), released)


@pytest.mark.parametrize(
    "path",
    sorted([*FIXTURES.rglob("recipe.yaml"), *FIXTURES.glob("format_*/recipes/*")]),
    ids=lambda path: str(path.relative_to(FIXTURES)),
)
def test_a_saved_recipe_gives_the_same_method_with_the_same_values(path):
    saved = yaml.safe_load(path.read_text())
    kind = "images" if path.parent.name == "image" else "vectors"
    settings = settings_of(path, kind, utility="task" if saved["model"] in ("vib", "club", "unlink") else None)
    assert (settings["start"], settings["model"]) == (saved["start"], saved["model"])
    assert_agrees(settings, saved)


@pytest.mark.slow
def test_a_recipe_of_format_2_gets_the_values_of_its_release_and_still_folds():
    path = FIXTURES / "format_2/mixture/recipe.yaml"
    released = yaml.safe_load((FIXTURES / "format_3/unstated_settings.yaml").read_text())
    for group in ("sizes", "partitions", "fold", "projection", "check", "refinement"):
        assert settings_of(path)[group] == released[group] | (SEARCH_OF_FORMAT_4 if group == "projection" else {})
    assert dvpf.train(people(600), "group", recipe=path).config.cells > 1


@pytest.mark.parametrize("recipe", [{"format_version": 2}, {"latent_share": 0.44}], ids=str)
def test_a_recipe_that_was_written_for_a_share_of_the_rank_trains_as_it_did(recipe):
    loaded, saved = (
        settings_of({"extends": "default", **recipe}),
        settings_of(FIXTURES / "format_2/mixture/recipe.yaml"),
    )
    for name in ("latent_share", "sizes", "partitions", "projection", "width"):
        assert loaded[name] == saved[name]
    assert settings_of({"extends": "default", "format_version": 2}, blind=True)["latent_share"] is None


@pytest.mark.parametrize(("name", "steps"), [("mixture", 200), ("blinded", 150)])
def test_a_recipe_or_a_run_of_format_4_searches_as_it_did(name, steps):
    path = FIXTURES / f"format_4/recipes/{name}.yaml"
    begun = yaml.safe_load(path.read_text())
    begun["projection"]["mixture_steps"] = steps  # as a run of the default recipe saved it
    earlier = [
        settings_of({"format_version": 4, "start": name}),
        settings_of({"format_version": 4, "extends": name}),
        settings_of("default", blind=name == "blinded", begun_with=begun),
    ]
    for settings in earlier:
        assert settings["projection"].items() >= (SEARCH_OF_FORMAT_4 | {"mixture_steps": steps}).items()
    saved_anew = earlier[-1] | {"format_version": 5}  # as resuming does before the first checkpoint
    assert settings_of("default", blind=name == "blinded", begun_with=saved_anew) == earlier[-1]
    assert settings_of(path)["projection"].items() >= SEARCH_OF_FORMAT_4.items()
    assert settings_of({"extends": name}) == settings_of(FIXTURES / f"format_7/recipes/{name}.yaml")


def test_an_earlier_recipe_has_the_search_of_its_base():
    blinded = AutoModel.from_pretrained(FIXTURES / "format_3/blinded_run")
    recipe = {"format_version": 4, "extends": "default"}
    assert choose(Request(recipe=recipe), earlier=blinded).config.projection.mixture_steps == 150
    assert settings_of(recipe | {"start": "blinded"})["projection"]["mixture_steps"] == 200
    assert settings_of(recipe | {"extends": "linear", "start": "blinded"})["projection"]["mixture_steps"] == 150


def test_an_earlier_recipe_that_starts_a_mixture_on_another_base_has_the_values_of_its_release():
    settings = settings_of({"extends": "linear", "start": "mixture", "weights": {"leakage": {}}})
    assert (settings["refinement_updates"], settings["projection"]["whitening"]) == (0, 0)


def test_a_papers_name_on_a_projection_still_resumes_once_its_recipe_is_saved_anew():
    begun = {"format_version": 4, "start": "mixture", "model": "dispf"}
    assert settings_of("default", flags={"model": "dispf"}, begun_with=begun)["start"] == "mixture"


def test_a_recipe_of_a_later_format_is_refused():
    with pytest.raises(dvpf.DvpfError, match="needs a newer dvpf"):
        settings_of({"extends": "default", "format_version": 6})


def resumed(name, tmp_path, *arguments, **options):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    return dvpf.train(people(), *arguments, output_dir=folder, resume=True, **options), record(folder)


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    _, run = resumed("format_1/unfinished", tmp_path, "group", recipe=FIXTURES / "format_1/unfinished/recipe.yaml")
    assert [epoch["epoch"] for epoch in run["history"]] == [1, 2]


def test_a_default_run_begun_in_format_1_ends_as_it_would_have(tmp_path):
    funnel, run = resumed("format_1_default/unfinished", tmp_path, "group", epochs=3)
    assert funnel.config.provenance["model"] == "projection" and len(run["history"]) == 3


@pytest.mark.slow
def test_a_default_run_begun_in_format_2_goes_on_with_a_share(tmp_path):
    shutil.copy(FIXTURES / "format_2/mixture/recipe.yaml", tmp_path)
    (tmp_path / "losses.jsonl").touch()
    assert dvpf.train(faces(400), "group", recipe=SHORT_FIT, output_dir=tmp_path, resume=True).config.latent_dim == 56


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mixture", {"recipe": BEGUN_WITH}),
        ("unfinished_mixture", {"recipe": BEGUN_WITH}),
        (
            "unfinished_genpf",
            {"recipe": BEGUN_WITH | {"decoder_hidden": [4], "discriminator_hidden": [4]}, "model": "genpf"},
        ),
    ],
)
def test_a_run_of_format_3_resumes_on_its_own_encoder_even_under_a_papers_name(tmp_path, name, options):
    with pytest.raises(dvpf.DvpfError, match="different alpha"):
        resumed(f"format_3/{name}", tmp_path / "other", "group", latent_dim=5, alpha=2, **options)
    funnel, run = resumed(f"format_3/{name}", tmp_path, "group", latent_dim=5, **options)
    assert torch.equal(funnel.linear.weight, AutoModel.from_pretrained(FIXTURES / "format_3/mixture").linear.weight)
    assert funnel.config.provenance["model"] == "mixture" and len(run["history"]) == 2


def test_a_finished_blinded_run_of_format_3_is_known_as_the_same_run(tmp_path):
    recipe = {name: value for name, value in BEGUN_WITH.items() if name not in ("epochs", "cells", "batch_size")}
    funnel, _ = resumed("format_3/blinded_run", tmp_path, blind=True, recipe=recipe, latent_dim=8, blocks=2)
    assert funnel.fingerprint() == AutoModel.from_pretrained(FIXTURES / "format_3/blinded_run").fingerprint()


def test_stored_limits_are_read():
    assert Request().resuming(FIXTURES / "format_3/unfinished_search").limits == {"max_leakage": 0.1, "min_tmr": 0.9}


def test_a_sweep_of_format_3_gives_its_cells_without_running_them_again(tmp_path):
    folder = shutil.copytree(FIXTURES / "format_3/sweep", tmp_path / "sweep")
    (stored,) = json.loads((folder / "sweep.json").read_text())["cells"].values()
    options = {"recipe": BEGUN_WITH, "model": "dispf", "latent_dim": 5, "quick": True}
    (cell,) = dvpf.sweep(people(), "group", output_dir=folder, **options)
    assert cell["strongest"] == stored["strongest"] and not (folder / "runs").exists()
    assert cell["seed"] == 0


@pytest.mark.slow
def test_a_sweep_of_format_3_takes_another_seed(tmp_path):
    folder = shutil.copytree(FIXTURES / "format_3/sweep", tmp_path / "sweep")
    options = {"recipe": BEGUN_WITH, "model": "dispf", "latent_dim": 5, "quick": True}
    old, new = dvpf.sweep(people(), "group", seed=[1, 0], output_dir=folder, **options)
    assert (old["seed"], new["seed"]) == (0, 1) and old["combination"] == new["combination"]
    assert [run.name for run in (folder / "runs").iterdir() if run.is_dir()] == ["group-dispf-latent_dim5-seed1"]


def test_a_sweep_of_format_5_gives_its_seeds_without_running_them_again(tmp_path):
    folder = shutil.copytree(FIXTURES / "format_5/sweep", tmp_path / "sweep")
    cells = dvpf.sweep(people(), "group", recipe=BEGUN_WITH, latent_dim=5, seed=[1, 2], output_dir=folder)
    assert [cell["seed"] for cell in cells] == [2, 1] and not (folder / "runs").exists()
    assert f"| {max(cell['strongest'] for cell in cells):.1%} (seed " in (folder / "tables.md").read_text("utf-8")


def test_an_audit_of_format_2_opens_with_its_strangers_and_its_gate():
    audit = Audit.read(FIXTURES / "format_2/metrics.json")
    assert audit.released.leakage["group"].strangers.told_by == "identity" and audit.gate.checks


@pytest.mark.parametrize("name", ["dispf", "own_encoder", "trainer_run"])
def test_a_whole_model_of_format_5_keeps_its_release_its_losses_and_its_fingerprint(name):
    folder = FIXTURES / "format_5" / name
    model = dvpf.DisPFModel.from_pretrained(folder, **({"encoder": Encoder()} if name == "own_encoder" else {}))
    expected = load_file(folder / "expected.safetensors")
    out = model(**batch_for(model))
    found = {"z": out.z[:5], "distortion": out.losses["distortion"], "leakage": out.losses["leakage"]}
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert model.funnel.fingerprint() == (folder / "fingerprint.txt").read_text()


def test_a_checkpoint_of_format_2_resumes(tmp_path):
    folder = shutil.copytree(FIXTURES / "format_5/unfinished_trainer_run", tmp_path / "run")
    model = small(release="mean", latent_noise=False, seed=1)
    dvpf.FunnelTrainer(model, dvpf.FunnelTrainingArguments(folder, max_steps=5), people()).train(True)
    unbroken = dvpf.DisPFModel.from_pretrained(FIXTURES / "format_5/trainer_run")
    torch.testing.assert_close(dict(model.named_parameters()), dict(unbroken.named_parameters()), atol=1e-4, rtol=0)
