"""Releasing and auditing X̂, the decoder's output."""

import shutil

import numpy as np
import pytest

import dvpf
from dvpf.data.readers import read_table
from support import people, pictures

pytestmark = pytest.mark.filterwarnings("ignore::dvpf.DvpfWarning")
SHORT = {"extends": "paper", "iterations": 150, "steps": [1], "alpha": 0.01, "release": "mean"}


@pytest.fixture(scope="module")
def dispf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoded") / "run"
    dvpf.train(shifted(0), "group", recipe=SHORT, latent_dim=8, output_dir=folder)
    return folder


def shifted(seed):
    rows = people(300, seed=seed)
    return {**rows, "embedding": 5 * rows["embedding"] + 20}


@pytest.mark.slow
def test_the_output_is_in_the_inputs_own_space(dispf):
    x = shifted(1)["embedding"]
    decoded = dvpf.apply(dispf, x, decoded=True)
    assert decoded.shape == x.shape and np.square(decoded - x).mean() < 0.5 * x.var(0).mean()
    unit = dvpf.apply(dispf, x, decoded=True, normalize=True)
    assert unit == pytest.approx(decoded / np.linalg.norm(decoded, axis=1, keepdims=True), abs=1e-5)


def test_the_decoder_sees_the_noisy_release(run):
    first, again, other = (dvpf.apply(run, people(), decoded=True, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.allclose(first, other)


def test_its_stamp_is_not_that_of_z(dispf, tmp_path):
    z, decoded = tmp_path / "z.parquet", tmp_path / "decoded.parquet"
    dvpf.apply(dispf, shifted(1), z)
    dvpf.apply(dispf, shifted(1), decoded, decoded=True)
    assert np.array_equal(read_table(decoded).load(), dvpf.apply(dispf, shifted(1), decoded=True))
    assert read_table(decoded).stamp["funnel"]["decoded_from"] == read_table(z).stamp["funnel"]["fingerprint"]
    with pytest.raises(dvpf.DvpfError, match="different funnels"):
        dvpf.compare(z, decoded)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_the_audit_measures_what_apply_releases(dispf, tmp_path):
    rows, file = shifted(1), tmp_path / "decoded.parquet"
    dvpf.apply(dispf, rows, file, decoded=True, keep=["group", "identity"])
    through = dvpf.audit(rows, "group", funnel=dispf, decoded=True, quick=True, output_dir=tmp_path / "audit")
    of_file = dvpf.audit(file, "group", quick=True)
    assert through["released"]["width"] == 12
    assert through["funnel"]["fingerprint"] == read_table(file).stamp["funnel"]["fingerprint"]
    ours, theirs = (found["released"]["utility"]["verification"]["eer"] for found in (through, of_file))
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert "the decoder's output" in (tmp_path / "audit/report.html").read_text()


def test_what_cannot_be_decoded_is_refused(dispf, tmp_path):
    dvpf.train(people(), "group", utility="task", epochs=1, output_dir=tmp_path / "label")
    shutil.copytree(dispf, tmp_path / "alone", ignore=shutil.ignore_patterns("utility_decoder"))
    changed = dvpf.inference.loading.load_funnel(dispf)
    changed.linear.bias.data += 1
    for funnel, message in (
        (tmp_path / "label", "predicts task"),
        (tmp_path / "alone", "none beside it"),
        (changed, "not trained with this funnel"),
    ):
        with pytest.raises(dvpf.DvpfError, match=message):
            dvpf.apply(funnel, people(), tmp_path / "out.parquet", decoded=True)
    assert not (tmp_path / "out.parquet").exists()
    for options, message in (({}, "needs --funnel"), ({"funnel": dispf, "attach": True}, "thresholds of Z")):
        with pytest.raises(dvpf.DvpfError, match=message):
            dvpf.audit(people(), "group", decoded=True, **options)


@pytest.fixture(scope="module")
def image_dispf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images") / "run"
    recipe = {"extends": "redraw", "iterations": 200, "batch_size": 64, "channels": [8], "latent_dim": 2}
    dvpf.train(pictures(400), "color", recipe=recipe, output_dir=folder)
    return folder


@pytest.mark.slow
def test_released_images_keep_their_shape_and_lose_their_colour(image_dispf, tmp_path):
    unseen = pictures(150, seed=1)
    dvpf.apply(image_dispf, unseen, tmp_path / "out.parquet", decoded=True, keep="shape", seed=0)
    made = read_table(tmp_path / "out.parquet")
    images = made.load()
    assert list(made.columns) == ["shape"] and "decoded_from" in made.stamp["funnel"]
    assert np.array_equal(images, dvpf.apply(image_dispf, unseen, decoded=True, seed=0))
    assert ((images[:, :, 5:].mean((1, 2, 3)) > images[:, :, :5].mean((1, 2, 3))) == unseen["shape"]).mean() > 0.9
    brightest = [x.mean((2, 3)).argmax(1) for x in (images, read_table(unseen).load())]
    assert np.mean(brightest[0] == brightest[1]) < 0.7
    for name, options, message in (("out.csv", {}, "as Parquet"), ("unit.parquet", {"normalize": True}, "scales")):
        with pytest.raises(dvpf.DvpfError, match=message):
            dvpf.apply(image_dispf, unseen, tmp_path / name, decoded=True, **options)
        assert not (tmp_path / name).exists()


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_the_audit_attacks_the_released_images(image_dispf):
    found = dvpf.audit(pictures(240, seed=1), "color", funnel=image_dispf, utility="shape", decoded=True)
    assert found["released"]["width"] == 300 and found["released"]["utility"]["task"]["accuracy"] > 0.9
    assert found["released"]["leakage"]["color"]["strongest"] < 0.8 < found["raw"]["leakage"]["color"]["strongest"]
