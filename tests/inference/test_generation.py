import numpy as np
import pytest

import dvpf
from dvpf.commands.generate import find_copies
from dvpf.data.readers import read_table
from support import TINY, people, pictures


def test_synthetic_vectors_come_in_the_asked_odds(run, tmp_path):
    record = dvpf.generate(run, count=40, odds={"a": 3, "group:B": 1}, training_data=people(), output_dir=tmp_path)
    made = read_table(tmp_path / "data.parquet")
    assert made.load().shape == (40, 12) and made.column("group").to_pylist().count("a") == 30
    assert record["copies"]["rows_checked"] == 40 and (tmp_path / "sheet.png").exists()
    with pytest.raises(dvpf.DvpfError, match="'c' is not one class"):
        dvpf.generate(run, odds={"c": 1}, output_dir=tmp_path, overwrite=True)


@pytest.mark.slow
def test_re_rendered_images_take_the_asked_colour_and_keep_their_shape(tmp_path):
    recipe = {"extends": "default", "iterations": 250, "batch_size": 64, "channels": [8], "latent_dim": 2}
    dvpf.train(pictures(400), "color", model="genpf", recipe=recipe, output_dir=tmp_path / "run")
    unseen = pictures(150, seed=1)
    record = dvpf.generate(tmp_path / "run", unseen, odds={"green": 1}, output_dir=tmp_path / "out", seed=0)
    made = read_table(tmp_path / "out/data.parquet")
    images = made.load().astype(float)
    assert list(made.columns) == ["color"] and (images.mean((2, 3)).argmax(1) == 1).mean() > 0.95
    assert ((images[:, 1, 5:].mean((1, 2)) > images[:, 1, :5].mean((1, 2))) == unseen["shape"]).mean() > 0.9
    assert record["leakage"]["color"]["strongest"] < 0.72


def test_copies_of_training_rows_are_found():
    rng = np.random.default_rng(0)
    training, made = rng.standard_normal((2, 300, 20))
    made[[4, 9]] = training[[100, 200]] + 0.05
    assert find_copies(read_table(made), read_table(training)).copies == [5, 10]


def test_a_run_without_a_generator_is_explained(tmp_path):
    dvpf.train(people(), "group", recipe=TINY, output_dir=tmp_path / "run")
    with pytest.raises(dvpf.DvpfError, match="--model genpf"):
        dvpf.generate(tmp_path / "run", output_dir=tmp_path / "out")
