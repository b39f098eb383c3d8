"""Every route out of a funnel treats failed rows and rows of another face model alike."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits
from transformers import AutoModel

import dvpf
from dvpf.commands.apply import _in_their_places
from dvpf.models.image_funnel import ImageFunnel, ImageFunnelConfig
from dvpf.models.pipeline import FunnelPipeline
from dvpf_gallery import Gallery, GalleryError
from support import ROOT, SHORT_FIT, frame, of_one_model

ROWS = of_one_model(40, seed=1)
OWN = ROWS["embedding"]
FOREIGN = of_one_model(40, seed=1, model=1)["embedding"]
REFUSED = [0, 7, 8, 39]
MIXED = OWN.copy()
MIXED[[0, 7, 39]], MIXED[8] = 0, FOREIGN[8]


@pytest.fixture(scope="module")
def graph(matching_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("graph") / "funnel.onnx"
    dvpf.export(matching_run, path)
    return path


@pytest.fixture(scope="module")
def routes(matching_run, graph):
    funnel = AutoModel.from_pretrained(matching_run)
    estimator = dvpf.FunnelTransformer()
    estimator.funnel_ = funnel
    session = onnxruntime.InferenceSession(graph)
    return {
        "apply": lambda x: dvpf.apply(matching_run, x),
        "loaded": lambda x: funnel(x).z.numpy(),
        "pipeline": lambda x: np.array(FunnelPipeline(funnel, device="cpu")(x)),
        "estimator": estimator.transform,
        "graph": lambda x: session.run(None, {"x": x})[0],
    }


@pytest.mark.slow
@pytest.mark.parametrize("route", ["apply", "loaded", "pipeline", "estimator", "graph"])
def test_refused_rows_give_nan_and_the_others_their_own_unit_release(routes, route):
    expected = routes["loaded"](OWN)
    assert np.linalg.norm(expected, axis=1) == pytest.approx(1, abs=1e-5)
    expected[REFUSED] = np.nan
    np.testing.assert_allclose(routes[route](MIXED), expected, atol=1e-4)


@pytest.mark.parametrize("route", ["apply", "loaded", "pipeline", "estimator"])
@pytest.mark.parametrize("x", [FOREIGN, FOREIGN[:1], np.concatenate([FOREIGN, OWN[:5]])], ids=["all", "one", "most"])
def test_rows_of_another_face_model_are_refused(routes, route, x):
    with pytest.raises(ValueError, match="another face model"):
        routes[route](x)


def test_the_commands_that_release_on_the_way_refuse_them_too(matching_run, graph, tmp_path):
    rows = of_one_model(200, seed=1, model=1)
    for call in (
        lambda: dvpf.apply(matching_run, rows, tmp_path / "z.parquet"),
        lambda: dvpf.verify(OWN[0], FOREIGN[0], funnel=matching_run, threshold=0.5),
        lambda: dvpf.audit(rows, "group", funnel=matching_run, quick=True),
        lambda: dvpf.audit(rows, "group", funnel=graph, quick=True),
        lambda: dvpf.train(rows, "group", init_from=matching_run, recipe=SHORT_FIT),
    ):
        with pytest.raises(dvpf.DvpfError, match="another face model"):
            call()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("failure", [0, np.nan, np.inf, 1e-30, 1e30])
def test_a_funnel_of_an_earlier_release_gives_nan_for_a_failed_row(failure):
    funnel = AutoModel.from_pretrained(ROOT / "tests/fixtures/format_3/blinded")
    x = funnel.example_input(3, torch.Generator().manual_seed(0))
    before = funnel(x).z
    x[1] = failure
    z = funnel(x).z
    assert z[1].isnan().all() and funnel(x[1]).z.isnan().all() and torch.equal(z[[0, 2]], before[[0, 2]])


def test_unusual_rows_of_long_tailed_data_are_released():
    digits = load_digits()
    transformer = dvpf.FunnelTransformer(recipe=SHORT_FIT, latent_dim=8).fit(digits.data[800:], digits.target[800:] % 2)
    assert np.isfinite(transformer.transform(digits.data[:800])).all()
    with pytest.raises(dvpf.DvpfError, match="another face model"):
        transformer.transform(digits.data[:800, np.random.default_rng(0).permutation(64)])


def test_training_mode_lifts_only_the_input_check_and_only_for_gradients(matching_run):
    funnel = AutoModel.from_pretrained(matching_run).train()
    assert funnel(MIXED).z.isnan().any(1).nonzero().ravel().tolist() == [0, 7, 39]
    with torch.no_grad(), pytest.raises(ValueError, match="another face model"):
        funnel(FOREIGN)


@pytest.mark.usefixtures("brief_attacks")
def test_the_audit_leaves_the_refused_rows_of_a_released_file_out(matching_run, tmp_path):
    rows = of_one_model(200, seed=2)
    rows["embedding"][::4] = 0
    dvpf.apply(matching_run, rows, tmp_path / "z.npy")
    found = dvpf.audit(tmp_path / "z.npy", "group", labels=rows["group"], quick=True)["data"]["rows"]
    assert found["attack"] + found["test"] == 150


def test_kept_columns_line_up_when_rows_are_left_out(matching_run, routes, tmp_path):
    with pytest.warns(dvpf.DvpfWarning, match=r"row 1 .*4 such rows.*left out"):
        dvpf.apply(matching_run, {**ROWS, "embedding": MIXED}, tmp_path / "z.parquet", keep="identity")
    written = pd.read_parquet(tmp_path / "z.parquet")
    assert written.identity.tolist() == np.delete(ROWS["identity"], REFUSED).tolist()
    np.testing.assert_allclose(np.stack(written.embedding), np.delete(routes["loaded"](OWN), REFUSED, 0), atol=1e-5)


@pytest.mark.parametrize("name", ["z.npy", "z.parquet", "z.csv", "z.jsonl", "z.npz", "z.safetensors", "z"])
def test_without_kept_columns_rows_keep_their_places_and_the_refused_match_nothing(matching_run, tmp_path, name):
    dvpf.apply(matching_run, MIXED, tmp_path / name)
    z = dvpf.apply(matching_run, MIXED)
    is_refused = np.isin(np.arange(40), REFUSED)
    assert np.array_equal(np.isnan(dvpf.compare(tmp_path / name, z)), is_refused | is_refused[:, None])
    found = dvpf.search(tmp_path / name, z, top_k=40, threshold=-1)
    assert not found.probe.isin(REFUSED).any() and not found.gallery_row.isin(REFUSED).any()
    best = found[found["rank"] == 1]
    assert best.probe.tolist() == best.gallery_row.tolist() == np.flatnonzero(~is_refused).tolist()


@given(st.lists(st.booleans(), min_size=1, max_size=30).filter(any), st.integers(1, 8))
def test_releases_return_to_their_places_whatever_the_chunks(is_accepted, size):
    is_accepted = np.array(is_accepted)
    z = np.flatnonzero(is_accepted)[:, None].astype(np.float32)
    placed = np.concatenate(list(_in_their_places(np.split(z, range(size, len(z), size)), is_accepted)))
    np.testing.assert_array_equal(placed[:, 0], np.where(is_accepted, np.arange(len(is_accepted)), np.nan))


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
@pytest.mark.parametrize("through", ["nothing", "funnel", "graph", "function"])
def test_failed_rows_do_not_dilute_an_audit(matching_run, graph, through):
    rows = frame(of_one_model(300, seed=2)).drop(columns=["task", "identity"])
    failed = rows.assign(embedding=[np.zeros(64, np.float32)] * len(rows))
    funnel = {"nothing": None, "funnel": matching_run, "graph": graph, "function": lambda x: x[:, :8]}[through]
    clean, diluted = (
        dvpf.audit(table, "group", funnel=funnel, quick=True)
        for table in (rows, pd.concat([failed, rows, failed], ignore_index=True))
    )
    assert diluted["raw"] == clean["raw"] and diluted["released"] == clean["released"]
    assert any("600 such rows" in message for message in diluted["warnings"])


@pytest.mark.parametrize("mode", ["16-bit grey", "transparent", "rotated"])
def test_the_pipeline_reads_a_picture_as_apply_does(tmp_path, mode):
    torch.manual_seed(0)
    funnel = ImageFunnel(ImageFunnelConfig(image_size=[8, 8], channels=[4], latent_dim=3, release="mean")).eval()
    pixels = np.random.default_rng(0).integers(256, size=(12, 10, 4), dtype=np.uint8)
    exif = Image.Exif()
    exif[274] = 6 if mode == "rotated" else 1
    shown = {"16-bit grey": 257 * pixels[..., 0].astype(np.uint16), "transparent": pixels, "rotated": pixels[..., :3]}
    Image.fromarray(shown[mode]).save(tmp_path / "a.png", exif=exif)
    release = FunnelPipeline(funnel, device="cpu")
    for picture in (str(tmp_path / "a.png"), Image.open(tmp_path / "a.png")):
        np.testing.assert_allclose(release(picture), dvpf.apply(funnel, tmp_path)[0], atol=1e-6)
    with pytest.raises(ValueError, match="another scale"):
        release(257 * pixels[..., :3].astype(np.float32))


def test_a_search_that_would_list_too_much_is_refused_and_a_large_top_k_alone_is_not(graph, tmp_path):
    z = np.random.default_rng(0).standard_normal((1100, 12), np.float32)
    with Gallery(tmp_path / "people.db", graph) as gallery:
        gallery.enrol_many(range(1100), z, released=True)
        with pytest.raises(GalleryError, match="the limit for so many is 1,000"):
            gallery.identify(z, top_k=10**9, threshold=0.9, released=True)
        assert len(gallery.identify(z[:2], top_k=10**9, threshold=0.9, released=True)[0]) == 1100
    with pytest.raises(dvpf.DvpfError, match="the limit for so many is 1,000"):
        dvpf.search(z, z, top_k=10**12)
    assert len(dvpf.search(z, z[:2], top_k=10**12, threshold=0.9)) == 2200
