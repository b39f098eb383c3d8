import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from transformers import pipeline

import dvpf
from dvpf.data.readers import read_table
from support import ROOT, TINY, frame, people


@pytest.fixture(scope="module")
def funnel():
    return dvpf.train(people(), "group", recipe=TINY, release="mean")


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def crowd(count, photos=1, seed=0):
    rng, person = np.random.default_rng(seed), np.repeat(np.arange(count), photos)
    x = rng.standard_normal((count, 32))[person] + 0.2 * rng.standard_normal((len(person), 32))
    return {"embedding": x.astype(np.float32), "identity": person}


def test_search_is_exact_across_chunks_and_blocks(monkeypatch):
    monkeypatch.setattr("dvpf.commands.search._PROBES_PER_PASS", 600)
    gallery, probes = crowd(9000), crowd(4200, seed=1)["embedding"]
    found = dvpf.search(gallery, probes, top_k=3, threshold=0.6)
    cosines = torch.from_numpy(unit(probes) @ unit(gallery["embedding"]).T)
    np.testing.assert_allclose(found.score, cosines.topk(3).values.ravel(), atol=1e-5)
    np.testing.assert_allclose(found.score, cosines.numpy()[found.probe, found.gallery_row], atol=1e-5)
    assert found["rank"].tolist() == [1, 2, 3] * 4200 and (found.identity == found.gallery_row).all()
    assert (found.match == (found.score > 0.6)).all() and 0 < found.match.mean() < 1


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "photos"), [(0.01, 1), (0.05, 3)])
def test_strangers_match_at_the_rate_asked_and_the_enrolled_are_found(rate, photos):
    gallery = crowd(4000, photos)
    assert dvpf.search(gallery, crowd(5000, seed=1), top_k=1, false_alarms=rate).match.mean() == pytest.approx(
        rate, rel=0.5
    )
    found = dvpf.search(gallery, {name: rows[:50] for name, rows in gallery.items()}, top_k=1, false_alarms=rate)
    assert found.match.all() and (found.identity == found.probe_identity).all()


def test_search_takes_a_reversed_array_and_refuses_a_misspelt_column():
    x = crowd(20)["embedding"]
    assert dvpf.search(x[::-1], x[::-1][:2], top_k=1, threshold=0.5).gallery_row.tolist() == [0, 1]
    with pytest.raises(dvpf.DvpfError, match="no column 'who'"):
        dvpf.search(crowd(20), x, identity="who", threshold=0.5)


def test_search_refuses_a_rate_that_the_gallery_is_too_small_to_support():
    for count in (1, 5, 460):
        with pytest.raises(dvpf.DvpfError, match=f"takes 461 different people, and the data shows {count}.*--funnel"):
            dvpf.search(crowd(count, 2), crowd(2, seed=1))
    assert not dvpf.search(crowd(461), crowd(2, seed=1)).match.any()
    with pytest.warns(dvpf.DvpfWarning, match="no identity column"):
        dvpf.search(crowd(400, 2)["embedding"], crowd(2))


@pytest.mark.parametrize("options", [{"top_k": 0}, {"false_alarms": 1}, {"threshold": 2}, {"threshold": np.nan}])
def test_search_refuses_impossible_settings(options):
    with pytest.raises(dvpf.DvpfError, match="--top-k is at least 1"):
        dvpf.search(crowd(3), crowd(3), **options)


def test_the_search_command_writes_matches_and_refuses_another_funnels_probes(cli, tmp_path, funnel, run):
    gallery, other, output = (tmp_path / name for name in ("gallery.parquet", "other.parquet", "found.csv"))
    dvpf.apply(funnel, people(), gallery, keep="identity")
    dvpf.apply(run, people(), other)
    code, printed = cli("search", gallery, other, output)
    assert code and "different funnels" in " ".join(printed.split()) and not output.exists()
    code, printed = cli("search", gallery, gallery, output, "--top-k", 2, "--threshold", 0.5)
    assert code == 0 and "300 of 300 probes match" in printed and len(pd.read_csv(output)) == 600


def test_every_way_to_release_can_normalize(tmp_path, funnel):
    x = people()["embedding"]
    expected = unit(dvpf.apply(funnel, x))
    funnel.save_pretrained(tmp_path / "funnel")
    dvpf.apply(funnel, x, tmp_path / "z.parquet", normalize=True)
    release = pipeline("privacy-funnel", model=str(tmp_path / "funnel"), trust_remote_code=True)
    for z in (
        dvpf.apply(funnel, x, normalize=True),
        read_table(tmp_path / "z.parquet").load(),
        funnel(x, normalize=True).z.numpy(),
        release(x, normalize=True),
    ):
        np.testing.assert_allclose(z, expected, atol=1e-5)


def test_the_funnel_takes_what_people_pass(funnel):
    x = people(3)["embedding"]
    expected = funnel(torch.from_numpy(x)).z.detach().numpy()
    for given in (x.tolist(), x.astype(">f8"), x[::-1].copy()[::-1], pd.DataFrame(x), frame({"embedding": x})):
        np.testing.assert_allclose(funnel(given).z.numpy(), expected, atol=1e-6)
    np.testing.assert_allclose(funnel(x[0]).z.numpy(), expected[0], atol=1e-6)


def test_verify_takes_raw_and_released_vectors_and_the_funnels_threshold(funnel, monkeypatch):
    x = people()["embedding"]
    z = dvpf.apply(funnel, x, normalize=True)
    with pytest.raises(dvpf.DvpfError, match="audit --attach"):
        dvpf.verify(x[0], x[1], funnel=funnel)
    monkeypatch.setattr(funnel.config, "thresholds", {"1e-3": 0.9999})
    stranger = np.argmin(z @ z[0])
    assert dvpf.verify(x[0], z[0], funnel=funnel)["match"] and funnel.threshold("0.001") == 0.9999
    expected = {"score": pytest.approx(z[0] @ z[stranger], abs=1e-5), "threshold": 0.9999, "match": False}
    assert dvpf.verify(x[0], x[stranger], funnel=funnel) == expected
    with pytest.raises(ValueError, match="has them for 1e-3"):
        funnel.threshold(1e-5)


@pytest.mark.parametrize(
    "given", [np.ones((2, 12)), np.zeros(12), np.full(12, np.nan), np.ones(7), 3.0, [[1], [1, 2]], "a.jpg"]
)
def test_verify_explains_what_it_cannot_use(funnel, given):
    with pytest.raises(dvpf.DvpfError):
        dvpf.verify(given, np.ones(12), funnel=funnel, threshold=0.5)


def test_verify_takes_photos(tmp_path, funnel):
    def backbone(pixels):
        return pixels[:, :, 0, :4]

    first, second = np.random.default_rng(0).integers(256, size=(2, 112, 112, 3), dtype=np.uint8)
    Image.fromarray(first).save(tmp_path / "a.png")
    options = {"funnel": funnel, "backbone": backbone, "threshold": 0.5}
    z = unit(funnel(unit(np.stack([first, second])[:, 0, :4].transpose(0, 2, 1).reshape(2, 12) / 127.5 - 1)).z.numpy())
    for given in (tmp_path / "a.png", Image.fromarray(first), first):
        assert dvpf.verify(given, second, **options)["score"] == pytest.approx(z[0] @ z[1], abs=1e-5)
    with pytest.raises(dvpf.DvpfError, match="first photo cannot be used"):
        dvpf.verify(tmp_path / "missing.png", second, **options)


def test_the_faiss_recipe_finds_what_search_finds(tmp_path, monkeypatch, funnel):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("gallery", "probes")):
        dvpf.apply(funnel, people(seed=seed), f"{name}_private.parquet", keep="identity", normalize=True)
    expected = dvpf.search("gallery_private.parquet", "probes_private.parquet", "matches.csv", false_alarms=0.2)
    variables = {}
    exec(re.search(r"```python\n(import faiss.*?)```", (ROOT / "docs/gallery.md").read_text(), re.S)[1], variables)
    np.testing.assert_allclose(variables["scores"].ravel(), expected.score, atol=1e-5)
    assert expected.match.any() and np.mean(variables["is_match"].ravel() == expected.match) > 0.995


def test_the_pgvector_recipe_keeps_its_rows_and_finds_what_search_finds(postgres):
    import psycopg

    gallery, probes = unit(crowd(600)["embedding"]), unit(crowd(1, seed=1)["embedding"])
    recipe = re.search(r"```py\n(.*?)```", (ROOT / "docs/gallery.md").read_text(), re.S)[1]
    with psycopg.connect(postgres) as connection, psycopg.connect(postgres) as second:
        variables = {"connection": connection, "gallery": gallery, "probes": probes, "threshold": 0.4}
        exec(recipe, variables)
        assert second.execute("SELECT count(*) FROM faces").fetchone() == (600,)
    expected = dvpf.search(gallery, probes, threshold=0.4)
    rows, scores, matches = zip(*variables["nearest"], strict=True)
    assert list(rows) == expected.gallery_row.tolist() and list(matches) == expected.match.tolist()
    np.testing.assert_allclose(scores, expected.score, atol=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_about_one_real_stranger_in_a_hundred_matches(real_data):
    funnel = dvpf.train(
        real_data / "fairface/validation.parquet", "gender", recipe={"extends": "linear", "iterations": 12}, epochs=0
    )
    enrolled = read_table(real_data / "lfw/test.parquet")
    gallery = {"embedding": dvpf.apply(funnel, enrolled.load()), "identity": enrolled.column("identity").to_numpy()}
    assert (
        0.003 < dvpf.search(gallery, dvpf.apply(funnel, real_data / "lfw/train.parquet"), top_k=1).match.mean() < 0.02
    )
