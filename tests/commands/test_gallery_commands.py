"""`dvpf gallery`, and `dvpf search` and `verify` on blinded releases."""

import json
import shutil
import tomllib
import warnings
import zipfile
from configparser import ConfigParser

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from datasets import Dataset
from pgvector import Vector
from PIL import Image

import dvpf
from dvpf.data.readers import read_table
from dvpf.data.writers import Vectors, write_vectors
from dvpf.models.blinded_funnel import BlindedFunnel, BlindedFunnelConfig
from dvpf_gallery import Fitted, Gallery
from gallery_support import WIDTH, faces, fitted_on, photos_of, write_funnel
from on_device import on_device
from support import ROOT, SHORT_FIT, frame, of_one_model, python

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
PEOPLE = faces(40)


@pytest.fixture(scope="module")
def model():
    """The funnel that `write_funnel` writes."""
    config = BlindedFunnelConfig(input_dim=WIDTH, latent_dim=WIDTH, cells=1, blocks=4, release="mean")
    funnel = BlindedFunnel(config).eval()
    funnel.set_projection(torch.eye(WIDTH).flip(0))
    return funnel


@pytest.fixture
def gallery(cli, tmp_path, monkeypatch, model):
    """Runs a command on people.db, in a folder that holds the funnel and a table of people."""
    monkeypatch.chdir(tmp_path)
    write_funnel("funnel.onnx", 4, fingerprint=model.fingerprint(), backbone={"name": "ours", "fingerprint": "a"})
    pd.DataFrame({"embedding": list(PEOPLE), "identity": range(40)}).to_parquet("people.parquet")
    np.save("probe.npy", photos_of(PEOPLE)[7])

    def run(command, *arguments):
        funnel = ["--funnel", "funnel.onnx"] if command in ("enrol", "verify", "identify") else []
        return cli("gallery", command, "people.db", *arguments, *funnel)

    return run


def records(printed):
    return [json.loads(line) for line in printed.splitlines() if not line.startswith("Warning")]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["raw", "parquet", "csv", "npz", "safetensors"])
def test_a_persons_life_in_the_gallery(gallery, model, ending):
    source = "people.parquet" if ending == "raw" else f"released.{ending}"
    if ending != "raw":
        dvpf.apply(model, "people.parquet", source, keep="identity")
    assert gallery("enrol", source)[0] == 0
    assert "People in all: 40" in gallery("enrol", "probe.npy", "--name", 7)[1]
    hits = records(gallery("identify", "probe.npy", "--top-k", 2, "--json")[1])
    assert [(hit["rank"], hit["match"]) for hit in hits] == [(1, True), (2, False)] and str(hits[0]["identity"]) == "7"
    assert (gallery("verify", 7, "probe.npy")[0], gallery("verify", 8, "probe.npy")[0]) == (0, 3)
    assert gallery("delete", 7, "nobody")[0] == 1 and gallery("delete", 7)[0] == 0
    assert gallery("list")[1].split() == [str(n) for n in range(40) if n != 7]
    assert "people: 39" in gallery("info")[1] and "not enrolled" in gallery("verify", 7, "probe.npy")[1]


def test_the_commands_explain_what_they_refuse(gallery, tmp_path):
    def stamped(name, stamp):
        columns = {"identity": pa.chunked_array([range(40)])}
        write_vectors(tmp_path / name, Vectors(iter([PEOPLE]), PEOPLE.shape, columns, stamp))
        return name

    pq.write_table(pa.table({"embedding": list(PEOPLE[:2]), "identity": [1, None]}), "gap.parquet")
    pq.write_table(pa.table({"embedding": [PEOPLE[0], None], "identity": [1, 2]}), "null.parquet")
    pq.write_table(pa.table({"embedding": [PEOPLE[0], 0 * PEOPLE[0]], "identity": [1, 2]}), "zero.parquet")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "probe.npy").read_bytes()[:150])
    for arguments, expected in [
        (["verify", "ada", "probe.npy"], "no gallery at people.db"),
        (["enrol", "probe.npy"], "no column 'identity'"),
        (["enrol", "missing.npy"], "does not exist"),
        (["enrol", "cut.npy"], "cut.npy"),
        (["enrol", "gap.parquet"], "gap.parquet, row 2, column 'identity'"),
        (["enrol", "null.parquet"], "null.parquet"),
        (["enrol", "zero.parquet"], "zero.parquet: The embedding at index 1"),
        (["enrol", "people.parquet", "--name", "ada"], "names 40 people"),
        (["enrol", stamped("z.parquet", {"funnel": {"fingerprint": "other"}})], "released by funnel other"),
        (["enrol", stamped("x.parquet", {"backbone": {"name": "theirs", "fingerprint": "b"}})], "embedded by theirs"),
        (["identify", "probe.npy"], "empty"),
    ]:
        code, printed = gallery(*arguments)
        assert code == 1 and expected in printed, printed


def test_an_import_names_the_photos_that_it_leaves_out_and_force_adds_them(gallery):
    rows = {"embedding": [*photos_of(PEOPLE)[:2], PEOPLE[9]], "identity": ["0", "1", "2"], "file": ["a", "b", "c.jpg"]}
    pd.DataFrame(rows).to_parquet("more.parquet")
    gallery("enrol", "people.parquet")
    code, printed = gallery("enrol", "more.parquet")
    assert code == 0 and "Left out: index 2 (c.jpg), given as '2', seems to show another person" in printed
    assert "Photos enrolled: 2. People they are of: 2. People in all: 40." in printed
    code, printed = gallery("enrol", "probe.npy", "--name", 8)
    assert code == 1 and "Nothing was enrolled" in printed and "--force" in printed
    assert gallery("enrol", "probe.npy", "--name", 8, "--force")[0] == 0 and Gallery("people.db").info().photos == 43


def test_class_labels_are_enrolled_by_their_names(gallery):
    for start, names in ((0, ["ada", "bo"]), (2, ["cy", "di"]), (4, ["ed", "flo"])):
        rows = Dataset.from_dict({"embedding": PEOPLE[start : start + 2], "identity": names})
        rows = rows.class_encode_column("identity")
        if start < 4:
            rows.to_parquet(f"{start}.parquet")
            gallery("enrol", f"{start}.parquet")
    Gallery("people.db", "funnel.onnx").enrol_many(rows["identity"], rows["embedding"])
    Gallery("people.db", "funnel.onnx").enrol_many(rows.to_iterable_dataset()["identity"], rows)
    assert list(Gallery("people.db")) == ["ada", "bo", "cy", "di", "ed", "flo"]
    assert Gallery("people.db", "funnel.onnx").identify(rows)[1][0].identity == "flo"


def test_the_commands_keep_the_size_limits(gallery, monkeypatch):
    np.savez_compressed("rows.npz", embedding=PEOPLE)
    pd.DataFrame({"embedding": [np.ones(16_385)], "identity": [1]}).to_parquet("wide.parquet")
    np.save("wide.npy", np.ones(16_385))
    for name in ("wide.parquet", "wide.npy"):
        assert "1 to 16,384 numbers" in gallery("enrol", name, "--name", "ada")[1]
    monkeypatch.setattr("dvpf_gallery.files.MAX_UNPACKED_BYTES", 300)
    for name in ("rows.npz", "people.parquet"):
        assert f"{name} unpacks to over 300 bytes" in gallery("enrol", name, "--name", "ada")[1]


def test_pgvectors_objects_are_read_as_their_numbers(model):
    vectors = [Vector(row) for row in PEOPLE[:3]]
    for given in (vectors, {"embedding": vectors}, pd.DataFrame({"embedding": vectors})):
        np.testing.assert_array_equal(read_table(given).load(), PEOPLE[:3])
    assert dvpf.verify(vectors[0], PEOPLE[0], funnel=model, threshold=0.999)["match"]


@pytest.mark.filterwarnings("always::dvpf.errors.DvpfWarning")
def test_photos_are_enrolled_and_identified(gallery, tmp_path, backbone):
    write_funnel("funnel.onnx", width=96)
    for name, pixels in zip("ab", np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype="u1"), strict=True):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.fromarray(pixels).save(f"photos/{name}/1.png")
    (tmp_path / "photos/a/2.png").write_text("no image")
    assert "--backbone" in gallery("enrol", "photos", "--person-folders")[1]
    code, printed = gallery("enrol", "photos", "--person-folders", "--backbone", backbone)
    assert code == 0 and "a/2.png" in printed and list(Gallery("people.db")) == ["a", "b"]
    best, _ = records(gallery("identify", "photos/b/1.png", "--backbone", backbone, "--json")[1])
    assert (best["file"], best["identity"], best["score"]) == ("photos/b/1.png", "b", pytest.approx(1, abs=1e-4))
    write_funnel("new.onnx", 4, width=96)
    move = ["new.db", "photos", "--person-folders", "--backbone", backbone, "--funnel", "new.onnx"]
    gallery("delete", "b")
    (tmp_path / "photos/b/1.png").write_text("no image either, but a deleted person's photo is never opened")
    code, printed = gallery("move", *move, "--old-funnel", "funnel.onnx")
    assert code == 0 and "a/2.png" in printed and "b/1.png" not in printed and list(Gallery("new.db")) == ["a"]


def test_a_move_names_the_missing_and_ends_with_0_once_there_are_none(gallery, tmp_path):
    gallery("enrol", "people.parquet")
    write_funnel("new.onnx", **fitted_on(PEOPLE[:30]))
    pd.read_parquet("people.parquet")[2:].to_parquet("most.parquet")
    funnels = ["--funnel", "new.onnx", "--old-funnel", "funnel.onnx"]
    code, printed = gallery("move", "new.db", "most.parquet", *funnels[:2])
    assert code == 1 and "--old-funnel" in printed and not (tmp_path / "new.db").exists()
    code, printed = gallery("move", "new.db", "most.parquet", *funnels)
    assert code == 3 and "Missing: 0\nMissing: 1\n" in printed and "People moved: 38." in printed
    gallery("delete", 5)
    code, printed = gallery("move", "new.db", "people.parquet", *funnels, "--json")
    expected = {"moved": 2, "people": 39, "deleted": 1, "missing": [], "ignored": 1, "left_out": []}
    assert code == 0 and records(printed) == [expected]
    (tmp_path / "new.db").replace("people.db")
    assert "people fitted on: 29 (74.3%)" in gallery("info")[1] and "after deletion: 1" in gallery("info")[1]


@pytest.mark.slow
@pytest.mark.filterwarnings("always:This funnel was fitted on")
def test_an_exported_funnel_tells_the_gallery_whom_it_was_fitted_on(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = frame(of_one_model(725))
    rows[:600].to_parquet("public.parquet")
    own = rows[600:][["embedding"]].assign(identity=range(125))
    own[:100].to_parquet("own.parquet")
    own.to_parquet("all.parquet")
    recipe = {**SHORT_FIT, "cells": 2, "refinement_updates": 0}
    dvpf.train("public.parquet", "group", enrolled="own.parquet", recipe=recipe, latent_dim=12, output_dir="run")
    assert "Leave out --data" in cli("export", "run", "funnel.onnx", "--data", "own.parquet")[1]
    assert "Guard it as you guard the gallery" in cli("export", "run", "funnel.onnx")[1]
    assert (tmp_path / "funnel.onnx").stat().st_mode & 0o777 == 0o600
    assert cli("gallery", "enrol", "people.db", "all.parquet", "--funnel", "funnel.onnx")[0] == 0
    assert Gallery("people.db").info().fitted == Fitted(share=0.8, people=100, partly=0, unknown=25, absent=0)


@pytest.mark.slow
def test_the_gallery_installs_alone_by_way_of_an_sdist_and_imports_a_release_without_torch(gallery, tmp_path, model):
    for folder in ("gallery", "src/dvpf_cli", "src/dvpf_gallery"):
        shutil.copytree(ROOT / folder, tmp_path / "clone" / folder)
    python("-m", "build", "--outdir", "dist", "clone/gallery")
    with zipfile.ZipFile(f"dist/dvpf_gallery-{dvpf.__version__}-py3-none-any.whl") as wheel:
        wheel.extractall("site")
    assert next(tmp_path.glob("site/*.dist-info/licenses/LICENSE")).read_text() == (ROOT / "LICENSE").read_text()
    sources = [path.relative_to(ROOT / "src") for path in (ROOT / "src").glob("dvpf_*/**/*.py")]
    assert [path for path in sources if not (tmp_path / "site" / path).exists()] == []
    dvpf.apply(model, "people.parquet", "released.parquet", keep="identity")
    script = "import sys; sys.modules.update(torch=None, dvpf=None); from dvpf_cli.main import main; main()"
    arguments = ["gallery", "enrol", "people.db", "released.parquet", "--funnel", "funnel.onnx"]
    assert "People in all: 40" in python("-c", script, *arguments, PYTHONPATH=str(tmp_path / "site"))


def test_both_installations_have_one_version_and_agree_on_dependencies(cli):
    alone = tomllib.loads((ROOT / "gallery/pyproject.toml").read_text())["project"]
    full = ConfigParser()
    full.read(ROOT / "setup.cfg")
    assert "version" in alone["dynamic"] and full["metadata"]["version"] == "attr: dvpf_gallery.__version__"
    assert cli("--version") == (0, f"dvpf {dvpf.__version__}\n")
    assert f"\n## {dvpf.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
    assert set(alone["dependencies"]) <= set(full["options"]["install_requires"].split())


def test_search_takes_the_blocks_from_the_stamp_the_flag_or_the_funnel(gallery, model):
    dvpf.apply(model, "people.parquet", "z.parquet")
    z = read_table("z.parquet").load()
    probes = dvpf.apply(model, photos_of(PEOPLE))
    expected = dvpf.compare(probes, z, blocks=4).max(1)
    assert expected.min() > 0.9 > dvpf.compare(probes, z, blocks=0).max(1).min()
    for enrolled, options in (("z.parquet", {}), (z, {"blocks": 4}), (z, {"funnel": model})):
        found = dvpf.search(enrolled, probes, top_k=1, threshold=0.5, **options)
        np.testing.assert_allclose(found.score, expected, atol=1e-5)
    with pytest.raises(dvpf.DvpfError, match="look blinded in 4 blocks"):
        dvpf.search(z, probes, threshold=0.5)
    verified = [dvpf.verify(a, b, funnel=model, threshold=0.9) for a, b in zip(PEOPLE, photos_of(PEOPLE), strict=True)]
    np.testing.assert_allclose([result["score"] for result in verified], expected, atol=1e-5)


@pytest.mark.parametrize("blocks", [0, 4])
def test_search_runs_on_the_device(blocks):
    expected = dvpf.search(PEOPLE, photos_of(PEOPLE), blocks=blocks, false_alarms=0.2)
    with on_device() as calls:
        pd.testing.assert_frame_equal(dvpf.search(PEOPLE, photos_of(PEOPLE), blocks=blocks, false_alarms=0.2), expected)
    assert calls["matmul"] + calls["__matmul__"] >= 2 and calls["topk"] == 2


def test_search_leaves_duplicates_out_but_not_rows_that_are_all_alike():
    enrolled = {"embedding": np.vstack([faces(600), faces(20)]), "identity": [f"p{n}" for n in range(620)]}
    with pytest.warns(dvpf.DvpfWarning, match=r"duplicate enrolments, such as 'p\d+' and 'p6\d\d'.* 20 pairs"):
        assert dvpf.search(enrolled, photos_of(faces(100)), top_k=1).match.all()
    for people in (12, 30, 600):  # any two of these score about 0.9
        assert dvpf.search(faces(people) + 3, faces(100, seed=1) + 3, top_k=1, false_alarms=0.4).threshold[0] > 0.87


def test_search_returns_large_ids_exactly_beside_a_missing_one(tmp_path):
    ids = [2**53 + 1, 2**53 + 3, None]
    enrolled = pa.table({"embedding": list(faces(3)), "identity": ids})
    found = dvpf.search(enrolled, faces(3), tmp_path / "found.jsonl", top_k=1, threshold=0.9)
    dvpf.search(enrolled, faces(3), tmp_path / "found.csv", top_k=1, threshold=0.9)
    assert found.identity[:2].tolist() == ids[:2] and str(ids[0]) in (tmp_path / "found.csv").read_text()
    assert [record["identity"] for record in records((tmp_path / "found.jsonl").read_text())] == ids


def test_verify_refuses_a_threshold_that_is_no_score_and_takes_read_only_vectors(model):
    for threshold in (np.nan, -3, "0.5"):
        with pytest.raises(dvpf.DvpfError, match="from -1 to 1"):
            dvpf.verify(PEOPLE[0], PEOPLE[1], funnel=model, threshold=threshold)
    x = np.frombuffer(PEOPLE.tobytes(), np.float32).reshape(PEOPLE.shape)
    torch.set_warn_always(True)  # it warns once in a process otherwise
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            assert dvpf.verify(x[0], x[0], funnel=model, threshold=0.5)["match"]
            assert dvpf.search(x, x, top_k=1, threshold=0.5).match.all()
    finally:
        torch.set_warn_always(False)
