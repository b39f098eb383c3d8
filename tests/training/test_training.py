import json

import numpy as np
import pytest
from transformers import AutoModel

import dvpf
from dvpf.data.readers import read_table
from support import BRIEF, TINY, people, pictures, same_weights, write_job


def test_a_run_holds_the_funnel_its_networks_recipe_and_losses(run, tmp_path):
    assert type(AutoModel.from_pretrained(run, subfolder="utility_decoder")).__name__ == "UtilityDecoder"
    lines = [json.loads(line) for line in (run / "losses.jsonl").read_text().splitlines()]
    assert len(lines) == 8 and sum(key.startswith("loss/") for key in lines[0]) == 6
    again = dvpf.train(people(), "group", recipe=run / "recipe.yaml", log_with="tensorboard", output_dir=tmp_path)
    assert same_weights(again, AutoModel.from_pretrained(run))
    assert list((tmp_path / "logs").rglob("events.*"))
    assert not same_weights(again, dvpf.train(people(), "group", recipe=run / "recipe.yaml", seed=1))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [BRIEF, "paper"], ids=["default", "paper"])
@pytest.mark.parametrize("kind", ["vectors", "images"])
@pytest.mark.parametrize(
    ("model", "keeps"),
    [("dispf", False), ("dispf", True), ("genpf", False), ("genpf", True), ("vib", True), ("club", True)],
)
def test_every_model_trains_on_every_input(recipe, kind, model, keeps):
    data, hidden, kept = (people(), "group", "task") if kind == "vectors" else (pictures(), "color", "shape")
    funnel = dvpf.train(
        data, hidden, utility=kept if keeps else None, model=model, recipe=recipe, epochs=1, latent_dim=3
    )
    z = dvpf.apply(funnel, data)
    assert z.shape == (len(data[hidden]), 3) and z.std(0).min() > 0


@pytest.mark.slow
def test_init_from_goes_on_from_the_weights_and_the_alpha(run, tmp_path):
    options = {"model": "genpf", "recipe": TINY, "init_from": run}
    assert same_weights(dvpf.train(people(), "group", epochs=0, **options), AutoModel.from_pretrained(run))
    dvpf.train(people(), "group", alpha=2, output_dir=tmp_path, **options)
    alphas = [json.loads(line)["alpha"] for line in (tmp_path / "losses.jsonl").read_text().splitlines()]
    assert 1 < alphas[0] < alphas[-1] == 2
    private = dvpf.train(people(), "group", epochs=0, epsilon=4, delta=1e-5, **options)
    assert private.config.privacy_noise > 0 and private.fingerprint() != AutoModel.from_pretrained(run).fingerprint()


def test_the_command_trains_applies_and_never_overwrites(cli, tmp_path):
    arguments = ["train", *write_job(tmp_path), "--output-dir", tmp_path / "run"]
    assert cli(*arguments)[0] == 0
    code, printed = cli(*arguments)
    assert code == 1 and "already holds a run" in printed and "Traceback" not in printed
    np.save(tmp_path / "narrow.npy", np.ones((3, 5)))
    code, printed = cli("apply", tmp_path / "run", tmp_path / "narrow.npy", tmp_path / "z.npy")
    assert code == 1 and "width 5" in printed and "width 12" in printed
    apply = ["apply", tmp_path / "run", tmp_path / "rows.parquet"]
    assert cli(*apply, tmp_path / "z.csv", "--keep", "identity")[0] == 0
    assert list(read_table(tmp_path / "z.csv").columns) == ["identity"]
    assert "already exists" in cli(*apply, tmp_path / "z.csv")[1]
    assert "also an input" in cli(*apply, tmp_path / "rows.parquet", "--overwrite")[1]


@pytest.mark.slow
def test_init_from_keeps_the_release_as_private_as_it_was(tmp_path):
    dvpf.train(people(), "group", recipe=BRIEF, epochs=0, release="sample", epsilon=2, delta=1e-5, output_dir=tmp_path)
    config = dvpf.train(people(), "group", recipe=BRIEF, epochs=0, init_from=tmp_path).config
    assert (config.release, config.epsilon) == ("sample", 2)
