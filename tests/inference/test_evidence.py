"""What a fit measures for the gallery: which rows the funnel accepts, and how strangers score."""

import copy

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy import stats
from transformers import AutoModel

import dvpf
from dvpf.inference.evidence import Sample, add_evidence, evidence_of
from dvpf.models.funnel import Funnel, FunnelConfig
from dvpf_gallery import Gallery, GalleryError
from support import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
WIDTH = 96


def rows_of(model, count, seed=0):
    axes = np.linalg.qr(np.random.default_rng(model).standard_normal((WIDTH, WIDTH)))[0]
    latent = np.random.default_rng(seed).standard_normal((count, WIDTH)) * np.geomspace(1, 0.08, WIDTH)
    return ((latent + 0.3) @ axes).astype(np.float32)


def passing_rows_on(width):
    funnel = Funnel(FunnelConfig(input_dim=width, latent_dim=width, hidden_sizes=[], release="mean")).eval()
    funnel.set_projection(torch.eye(width))
    return funnel


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evidence")
    x = rows_of(1, 1500)
    dvpf.train(
        {"embedding": x, "s": x[:, 0] > 0}, "s", recipe=QUICK, latent_dim=64, epochs=0, output_dir=folder / "run"
    )
    dvpf.export(folder / "run", folder / "funnel.onnx")
    return AutoModel.from_pretrained(folder / "run"), folder / "funnel.onnx"


@pytest.mark.parametrize("repeats", ["none", "named", "unnamed"])
def test_the_impostor_scores_of_random_directions_are_the_known_ones(repeats):
    rng = np.random.default_rng(0)
    people = np.arange(1200) if repeats == "none" else np.arange(1200) % 1000
    x = (rng.standard_normal((1200, 64))[people] + 0.3 * rng.standard_normal((1200, 64))).astype(np.float32)
    funnel = passing_rows_on(64)
    add_evidence(funnel, Sample(x, people if repeats == "named" else np.arange(1200)))
    found = evidence_of(funnel).impostors
    rates = np.array(list(found.thresholds))
    real = stats.beta.sf((1 + np.array(list(found.thresholds.values()))) / 2, 31.5, 31.5)  # the law of their cosine
    assert found.pairs == pytest.approx(499_500 if repeats == "named" else 719_400, abs=201) and min(rates) == 5e-6
    assert (real < 1.1 * rates).all() and (real[rates >= 1e-3] > 0.85 * rates[rates >= 1e-3]).all()
    assert (found.mean, found.deviation) == pytest.approx((0, 1 / 8), abs=1e-3)


def test_held_out_people_who_score_higher_raise_the_thresholds():
    x = np.random.default_rng(0).standard_normal((900, 64), np.float32)
    funnel = passing_rows_on(64)
    add_evidence(funnel, Sample(x[:600], np.arange(600)), Sample(x[600:] + 0.5, np.arange(300)))
    z = torch.nn.functional.normalize(torch.from_numpy(x[600:] + 0.5))
    assert 0.005 < ((z @ z.T).triu(1) > evidence_of(funnel).impostors.threshold(0.01)).sum() / 44_850 <= 0.01


def test_the_check_measures_the_mahalanobis_distance_also_with_few_axes(monkeypatch):
    x = np.random.default_rng(0).standard_normal((8000, 6), np.float32) * np.float32([5, 3, 1, 1, 1, 1]) + 2
    probes = torch.tensor([[5.0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 3]]) + 2
    ridge = 0.01 * 38 / 6
    for axes in (6, 2):
        monkeypatch.setattr("dvpf.inference.evidence._MOST_AXES", axes)
        funnel = passing_rows_on(6)
        add_evidence(funnel, Sample(x, np.arange(8000) % 50))
        expected = [25 / (25 + ridge) / 6, 9 / (1 + ridge) / 6]
        assert funnel.input_check.distances(probes).tolist() == pytest.approx(expected, rel=0.06)


@pytest.mark.slow
def test_the_funnel_its_graph_and_the_gallery_refuse_the_same_rows(trained, tmp_path):
    funnel, graph = trained
    own = rows_of(1, 500, seed=1)
    x = np.vstack([own, rows_of(2, 100), own[:50] / 3, own[:50] * 3])
    is_own = np.arange(len(x)) < len(own)
    (z,) = onnxruntime.InferenceSession(graph).run(None, {"x": x})
    assert (funnel.accepts(x).numpy() == is_own).all() and (np.isfinite(z) == is_own[:, None]).all()
    gallery = Gallery(tmp_path / "people.db", graph)
    done = gallery.enrol_many(range(len(x)), x)
    assert list(gallery) == list(range(500)) and "another face model" in done.left_out[0].reason
    with pytest.raises(GalleryError, match="another face model"):
        gallery.verify(0, x[500])


def test_a_small_search_is_answered_from_the_stamp_or_the_funnel(trained, tmp_path):
    funnel, _ = trained
    x = rows_of(1, 3005, seed=1)
    dvpf.apply(funnel, x[:5], tmp_path / "gallery.csv")
    z = dvpf.apply(funnel, x)
    for gallery, options in ((tmp_path / "gallery.csv", {}), (z[:5], {"funnel": funnel})):
        matches = dvpf.search(gallery, z, top_k=1, **options).match
        assert matches[:5].all() and matches[5:].mean() <= 0.01


@pytest.mark.slow
def test_evidence_is_lost_with_the_weights_and_measured_again_by_export(trained, tmp_path):
    funnel = copy.deepcopy(trained[0])
    funnel.set_input_check(None)
    assert funnel.fingerprint() == trained[0].fingerprint() and evidence_of(funnel)
    funnel.set_projection(2 * funnel.projection())
    with pytest.warns(dvpf.DvpfWarning, match="No impostor scores"):
        dvpf.export(funnel, tmp_path / "funnel.onnx")
    x = rows_of(1, 3, seed=1)
    Gallery(tmp_path / "people.db", tmp_path / "funnel.onnx").enrol_many(range(3), x)
    with pytest.raises(GalleryError, match="--data TRAINING_ROWS --overwrite"):
        Gallery(tmp_path / "people.db", tmp_path / "funnel.onnx").verify(0, x[0])
    for wrong in (rows_of(2, 1500), rows_of(1, 1500) * 2):
        with pytest.raises(dvpf.DvpfError, match="unlike those that trained"):
            dvpf.export(funnel, tmp_path / "funnel.onnx", data=wrong, overwrite=True)
    dvpf.export(funnel, tmp_path / "funnel.onnx", data=rows_of(1, 1500), overwrite=True)
    gallery = Gallery(tmp_path / "people.db", tmp_path / "funnel.onnx")
    assert gallery.verify(0, x[0]) and not gallery.verify(0, x[1]) and funnel.input_check is None
    with pytest.raises(GalleryError, match="another face model"):
        gallery.enrol(3, rows_of(2, 1))


@pytest.mark.slow
def test_real_face_models_are_told_apart_and_their_other_populations_pass(real_data):
    def read(path):
        return np.stack(pd.read_parquet(real_data / f"{path}.parquet").embedding)

    lfw = {folder: read(f"{folder}lfw/train") for folder in ("mbf512/", "")}
    for own, other in (("mbf512/", ""), ("", "mbf512/")):
        funnel = passing_rows_on(512)
        x = read(f"{own}fairface/attack")
        add_evidence(funnel, Sample(x, np.arange(len(x)) % 200))
        assert funnel.accepts(lfw[own]).float().mean() >= 0.999 and funnel.accepts(lfw[other]).float().mean() <= 0.01
