import gzip
import runpy
import stat
import sys
import warnings

import datasets
import numpy as np
import pandas as pd
import pytest
import torch

import dvpf
from dvpf.builders import BUILDERS, base
from dvpf.data.importers.arrow import as_column
from dvpf.data.readers import read_table
from dvpf.data.writers import Vectors, write_vectors
from dvpf.faces import embedding
from dvpf.faces.detection import TEMPLATE
from dvpf.statistics.matching import unit
from narrow_audit import auditing_only
from published_stand_ins import SFACE, portrait, publish
from support import ROOT, frame, people, save_photo


def columns(path):
    return pd.DataFrame({name: column.to_pylist() for name, column in read_table(path).columns.items()})


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf")
    return tmp_path / "hf/dvpf"


@pytest.fixture
def script(monkeypatch, capsys):
    """Run a script of datasets_builders/, and return what it prints."""

    def run(name, *flags):
        monkeypatch.syspath_prepend(ROOT / "datasets_builders")
        monkeypatch.setattr(sys, "argv", [name, *map(str, flags)])
        runpy.run_path(str(ROOT / f"datasets_builders/build_{name}.py"), run_name="__main__")
        return " ".join(capsys.readouterr().out.split())

    return run


@pytest.fixture
def fairface(tmp_path):
    folder = tmp_path / "fairface"
    for split in ("train", "val"):
        for number in range(3):
            save_photo(folder / f"{split}/{number}.jpg")
        rows = [
            f"{split}/0.jpg,03-Sep,Male,East Asian",
            f"{split}/1.jpg,Oct-19, female,Southeast Asian",
            f"{split}/2.jpg,20-29,Male,White",
        ]
        (folder / f"fairface_label_{split}.csv").write_text("\n".join(["file,age,gender,race", *rows]))
    return folder


@pytest.fixture
def mnist(tmp_path):
    for prefix, count in (("train", 1200), ("t10k", 30)):
        size = count.to_bytes(4)
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(b"\0\0\x08\x03" + size + (2).to_bytes(4) * 2 + b"\xff" * 4 * count)
        )
        (tmp_path / f"{prefix}-labels.idx1-ubyte").write_bytes(
            b"\0\0\x08\x01" + size + bytes(range(10)) * (count // 10)
        )
    return tmp_path


@pytest.mark.parametrize(
    ("races", "expected"), [(6, ["Asian", "Asian", "White"]), (7, ["East Asian", "Southeast Asian", "White"])]
)
def test_fairface(fairface, tmp_path, races, expected):
    files = dvpf.dataset("fairface", fairface, races=races, output_dir=tmp_path / "out")
    rows = columns(files["test"])
    assert (rows.age.tolist(), rows.gender.tolist(), rows.race.tolist()) == (
        ["3-9", "10-19", "20-29"],
        ["Male", "Female", "Male"],
        expected,
    )
    features = datasets.Dataset.from_parquet(str(files["train"]), cache_dir=tmp_path / "cache").features
    assert features["gender"] == datasets.ClassLabel(names=["Male", "Female"]) and isinstance(
        features["image"], datasets.Image
    )
    assert "Kärkkäinen" in (tmp_path / "out/README.md").read_text()


def test_precomputed_vectors_are_joined_by_file_name(fairface, tmp_path):
    given = {"file": ["/data/val/2.jpg", "/data/train/1.jpg", "/data/val/0.jpg"], "embedding": np.eye(3)}
    files = dvpf.dataset("fairface", fairface, embeddings=given, output_dir=tmp_path / "out")
    assert read_table(files["test"]).load().tolist() == [[0, 0, 1], [1, 0, 0]]
    assert (
        columns(files["test"]).age.tolist() == ["3-9", "20-29"] and len(pd.read_csv(tmp_path / "out/skipped.csv")) == 3
    )


def test_blinded_vectors_keep_their_blocks(fairface, tmp_path):
    given = read_table({"file": ["val/2.jpg", "train/1.jpg", "val/0.jpg"], "embedding": np.eye(3, 4)})
    stamp = {"funnel": {"fingerprint": "a", "blocks": 2}}
    write_vectors(tmp_path / "z.parquet", Vectors(given.chunks(), (3, 4), given.columns, stamp))
    files = dvpf.dataset("fairface", fairface, embeddings=tmp_path / "z.parquet", output_dir=tmp_path / "out")
    assert read_table(files["test"]).stamp["funnel"] == stamp["funnel"]


def test_landmarks_are_stored_or_used_and_a_photo_without_them_is_then_skipped(fairface, tmp_path):
    def build(name, **options):
        return dvpf.dataset("fairface", fairface, output_dir=tmp_path / name, **options)["test"]

    marks = pd.DataFrame([TEMPLATE.ravel() / 4] * 3, columns=[f"{axis}{n}" for n in range(1, 6) for axis in "xy"])
    marks.assign(file=["train/0.jpg", "val/0.jpg", "val/2.jpg"]).to_csv(fairface / "landmarks.csv", index=False)
    assert columns(build("plain")).landmarks.isna().tolist() == [False, True, False]
    aligned = build("aligned", align=True)
    embedded = build("embedded", backbone=lambda pixels: pixels[:, :, 56, 56])
    assert (read_table(aligned).shape, read_table(embedded).shape) == ((3, 112, 112), (3,))
    assert columns(aligned).age.tolist() == columns(embedded).age.tolist() == ["3-9", "20-29"]


def test_a_changed_label_or_image_is_not_answered_from_the_cache(fairface):
    def first_row():
        return dvpf.load_dataset("fairface", fairface)["train"][0]

    assert first_row()["gender"] == 0
    labels = fairface / "fairface_label_train.csv"
    labels.write_text(labels.read_text().replace("Sep,Male", "Sep,Female"))
    assert first_row()["gender"] == 1
    save_photo(fairface / "train/0.jpg", (0, 0, 255))
    assert first_row()["image"].getpixel((0, 0))[2] > 250


def test_other_vectors_or_another_function_are_not_answered_from_the_cache(fairface):
    def first(**options):
        return dvpf.load_dataset("fairface", fairface, **options)["train"][0]["embedding"]

    for vector in ([1, 0], [0, 1]):
        assert first(embeddings={"file": ["train/0.jpg"], "embedding": [vector]}) == vector
        assert first(backbone=lambda pixels, vector=vector: np.array([vector] * len(pixels))) == vector


def test_the_cache_answers_again_with_the_same_warning_and_is_closed_to_others(fairface, cache, monkeypatch):
    cache.mkdir(0o755, parents=True)
    (fairface / "val/1.jpg").unlink()
    for _ in range(2):
        with pytest.warns(dvpf.DvpfWarning, match="1 of the 3 test rows were skipped; the last: val/1.jpg"):
            data = dvpf.load_dataset("fairface", fairface)
        monkeypatch.setattr(BUILDERS["fairface"], "_generate_tables", None)
    assert data["test"]["file"] == ["val/0.jpg", "val/2.jpg"] and stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert data["test"].map(lambda _: {"n": 1}).cache_files[0]["filename"].startswith(str(cache))


def test_a_cache_that_cannot_be_made_is_named(fairface):
    with pytest.raises(dvpf.DvpfError, match="another cache_dir"):
        dvpf.load_dataset("fairface", fairface, cache_dir=fairface / "train/0.jpg")


def write_embeddings(path, files, x, fingerprint="abc"):
    given = read_table({"file": files, "embedding": x})
    stamp = {"backbone": {"name": "arcface", "fingerprint": fingerprint}}
    write_vectors(path, Vectors(given.chunks(), x.shape, given.columns, stamp))
    return path


@pytest.mark.parametrize("form", ["list", "folder", "splits", "saved splits"])
def test_embeddings_in_several_parts_go_by_file_name_and_not_by_their_own_split(fairface, tmp_path, form):
    x = np.eye(4, dtype="float32")
    parts = [
        write_embeddings(tmp_path / "x/train.parquet", ["val/2.jpg", "train/1.jpg"], x[:2]),
        write_embeddings(tmp_path / "x/test.parquet", ["train/0.jpg", "val/0.jpg"], x[2:]),
    ]
    given = parts if form == "list" else tmp_path / "x"
    if "splits" in form:
        given = dvpf.load_dataset("fairface", fairface, embeddings=given)
    if form == "saved splits":
        given.save_to_disk(given := tmp_path / "saved")
    data = dvpf.load_dataset("fairface", source=fairface, embeddings=given)
    assert isinstance(data, datasets.DatasetDict) and list(data) == ["train", "test"]
    assert data["train"]["embedding"] == x[[2, 1]].tolist() and data["test"]["embedding"] == x[[3, 0]].tolist()
    assert data["train"].features["gender"].int2str(data["train"]["gender"][:]) == ["Male", "Female"]
    assert read_table(data["test"]).stamp["backbone"]["fingerprint"] == "abc"


def test_a_split_without_embeddings_is_left_out_also_of_an_overwritten_folder(fairface, tmp_path):
    dvpf.dataset("fairface", fairface, output_dir=tmp_path / "out")
    given = {"file": ["train/0.jpg"], "embedding": np.eye(1, 2)}
    with pytest.warns(dvpf.DvpfWarning, match="test split, so that split is left out"):
        files = dvpf.dataset("fairface", fairface, embeddings=given, output_dir=tmp_path / "out", overwrite=True)
    assert list(files.values()) == list((tmp_path / "out").glob("*.parquet")) == [tmp_path / "out/train.parquet"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fairface", {"embeddings": {"file": ["a.jpg"], "embedding": [[1, 0]]}}, "names like 'train/0.jpg'"),
        ("fairface", {"embeddings": np.eye(2)}, "no `file` column"),
        ("fairface", {"embeddings": {"file": ["train/0.jpg"], "embedding": [[1, 0]]}, "backbone": abs}, "no backbone"),
        ("lfw", {"source": None, "embeddings": {"file": ["a.jpg"], "embedding": [[1, 0]]}}, "not like Name_0001"),
        ("utkface", {}, "Choose among"),
    ],
)
def test_what_cannot_be_loaded_is_refused(fairface, name, options, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        dvpf.load_dataset(name, **{"source": fairface, **options})


@pytest.mark.slow
def test_the_backbone_of_loaded_rows_reaches_the_funnel(tmp_path):
    files = [f"P_{n // 2}/P_{n // 2}_{n % 2:04d}.jpg" for n in range(600)]
    x = np.random.default_rng(0).normal(size=(600, 16)).astype("float32")
    labels = {"file": files, "gender": np.where(x[:, 0] > 0, "f", "m")}
    data, other = (
        dvpf.load_dataset("lfw", embeddings=write_embeddings(tmp_path / f"{one}.parquet", files, x, one), labels=labels)
        for one in "ab"
    )
    funnel = dvpf.train(data.shuffle(0).map(lambda _: {"n": 1}), "gender", recipe="linear", latent_dim=8, epochs=0)
    assert funnel.config.provenance["backbone"] == {"name": "arcface", "fingerprint": "a"}
    for rows in (other["test"], other["test"]["embedding"], other["test"].with_transform(dict)):
        with pytest.raises(dvpf.DvpfError, match="backbone"):
            dvpf.apply(funnel, rows)
    with pytest.raises(dvpf.DvpfError, match="different backbones"):
        read_table(datasets.concatenate_datasets([data["train"], other["test"]]))


def test_the_stamp_of_a_saved_data_set_keeps_opening():
    stamp = read_table(ROOT / "tests/fixtures/format_5/loaded_dataset").stamp
    assert stamp == {"dataset": "lfw", "backbone": {"name": "arcface", "fingerprint": "abc"}}


def test_lfw_from_embeddings_alone_keeps_their_attributes(script, tmp_path):
    files = [f"P_{person}_{number:04d}.jpg" for person in range(5) for number in range(3)]
    given = pd.DataFrame({"file": files, "gender": [*"fff" * 5], "face_score": 0.9, "embedding": list(np.eye(15))})
    data = dvpf.load_dataset("lfw", embeddings=given, backbone="arcface")
    assert data["test"].column_names == ["file", "gender", "identity", "embedding"]
    assert len(data["test"]) == 3 and not set(data["train"]["identity"]) & set(data["test"]["identity"])
    assert read_table(data["test"]).stamp["backbone"]["name"] == "arcface"
    given.to_parquet(tmp_path / "x.parquet")
    assert "12 genuine pairs, of which one person gives 3" in script("lfw", "--embeddings", tmp_path / "x.parquet")


@pytest.mark.slow
def test_embedding_digits_says_nothing_of_alignment(mnist):
    backbone = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    files = dvpf.dataset("colored-mnist", mnist, colors="1,0,0", output_dir=mnist / "out")
    with warnings.catch_warnings(record=True, action="always") as caught:
        data = dvpf.load_dataset("colored-mnist", mnist, colors="1,0,0", backbone=backbone)
        dvpf.embed(files["test"], mnist / "x.parquet", backbone=backbone)
    assert [str(warning.message) for warning in caught if "align" in str(warning.message)] == []
    np.testing.assert_allclose(data["test"][0]["embedding"], np.array([1, -1, -1]) / 3**0.5, atol=1e-5)


def test_a_script_describes_its_data_set_and_writes_it_as_the_command_does(script, fairface, mnist, cache):
    printed = script("fairface", "--source", fairface, "--races", 7, "--output-dir", mnist / "out")
    assert "East Asian 0 1 1 Southeast Asian 1 0 1" in printed and len(list(cache.rglob("*.arrow"))) == 2
    assert columns(mnist / "out/test.parquet").race.tolist() == ["East Asian", "Southeast Asian", "White"]
    assert "1.57 bits, of which the digit tells 1.57" in script("colored_mnist", "--source", mnist, "--correlation", 1)
    with pytest.raises(SystemExit, match="--races is 7"):
        script("fairface", "--source", fairface, "--races", 3)


def test_an_audit_knows_when_all_its_rows_are_of_a_built_in_data_set(tmp_path):
    rows = frame(people(60))
    columns = {name: as_column(rows[name].to_numpy()) for name in ("group", "identity")}
    x = np.stack(rows.embedding)
    write_vectors(tmp_path / "public.parquet", Vectors([x], x.shape, columns, {"dataset": "fairface"}))
    with auditing_only():
        alone, mixed = (
            dvpf.audit(tmp_path / "public.parquet", "group", verification=own, quick=True)["data"]
            for own in (None, people(30, seed=1))
        )
    assert alone["public_data"] == ["fairface"] and "public_data" not in mixed


@pytest.mark.slow
def test_fairface_from_the_hub_is_aligned_as_photos_are_and_resumes(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(embedding, "CHUNK_IMAGES", 4)
    x = unit(np.random.default_rng(0).normal(size=(7, 32))).numpy()
    rows = {"embedding": x, "age": range(2, 9), "gender": [0, 1, 1, 1, 1, 1, 1], "race": range(7)}
    publish(hub, monkeypatch, tmp_path / "hf", rows, rows)
    starts = []

    def interrupted_once(embedder, cropper, start, *rest, **options):
        starts.append(start)
        if len(starts) == 2:
            raise KeyboardInterrupt
        return embedding.embed_chunk(embedder, cropper, start, *rest, **options)

    monkeypatch.setattr(base, "embed_chunk", interrupted_once)
    with pytest.raises(KeyboardInterrupt, match="Repeat the command"):
        dvpf.dataset("fairface", backbone="sface", output_dir="public")
    files = dvpf.dataset("fairface", "hf://HuggingFaceM4/FairFace", backbone=f"hf://{SFACE}", output_dir="public")
    assert starts == [0, 4, 4, 0, 4] and not list(tmp_path.rglob(".dvpf*"))
    found = columns(files["test"])
    assert found.iloc[0].tolist() == ["10-19", "Male", "Asian"]
    assert found.race.tolist()[1:] == ["Indian", "Black", "White", "Middle Eastern", "Latino_Hispanic", "Asian"]

    (tmp_path / "photos").mkdir()
    portrait(x[0], margin=90).save("photos/wide.png")
    dvpf.embed("photos", "own.parquet", backbone=SFACE)
    own, public = read_table("own.parquet"), read_table(files["train"])
    assert own.stamp["backbone"] == public.stamp["backbone"] and own.stamp["backbone"]["pixels"]["range"] == [0, 255]
    assert (public.load() * x).sum(1).min() > 0.98 and own.load()[0] @ public.load()[0] > 0.99


def test_morph_keeps_people_apart_settles_conflicts_and_is_never_pushed(tmp_path, script):
    lines = ["id_num,picture_num,dob,doa,race,gender,facial_hair,age,age_diff,glasses,photo"]
    for person in range(11):
        for picture in range(3):
            name = f"{person:06d}_{picture:02d}M19.JPG"
            save_photo(tmp_path / "morph/Album2" / str(person % 2) / name)
            race, gender = (
                "OOI"[picture] if person == 10 else "BW"[person % 2],
                "F" if (person, picture) == (1, 0) else "MMF"[person % 3],
            )
            lines.append(f"{person:06d},{picture},01/01/1980,01/01/1999,{race},{gender},0,19,0,NULL,Album2/{name}")
    (tmp_path / "morph/morph_2008_nonCommercial.csv").write_text("\n".join(lines))
    (tmp_path / "morph/Album2/0").rename(tmp_path / "morph/Album2/even")
    with pytest.warns(dvpf.DvpfWarning, match="1 people carry more than one gender"):
        train, test = map(columns, dvpf.dataset("morph", tmp_path / "morph", output_dir=tmp_path / "out").values())
    both = pd.concat([train, test])
    assert not set(train.identity) & set(test.identity) and len(both) == 30
    assert set(both[both.identity == "000001"].gender) == {"Male"} and set(both.race) == {"Black", "White"}
    share = train.gender.value_counts(normalize=True)
    assert f"always {share.idxmax()}: {share.max():.1%}, balanced 50" in script("morph", "--source", tmp_path / "morph")
    with pytest.raises(dvpf.DvpfError, match="licensed"):
        dvpf.push(tmp_path / "out", "someone/morph")


@pytest.mark.parametrize("form", ["txt", "csv"])
def test_celeba(tmp_path, form, script):
    folder, names = tmp_path / "celeba", [f"{n:06d}.jpg" for n in range(1, 5)]
    for name in names:
        save_photo(folder / "img_align_celeba" / name)
    (folder / "Anno").mkdir()
    rows = [f"{name}  {1 if n % 2 else -1}  -1" for n, name in enumerate(names)]
    listing = (
        ["4", "Male Smiling ", *rows]
        if form == "txt"
        else ["image_id,Male,Smiling", *(",".join(r.split()) for r in rows)]
    )
    (folder / f"Anno/list_attr_celeba.{form}").write_text("\r\n".join(listing))
    (folder / "Anno/identity_CelebA.txt").write_text(
        "".join(f"{name} {n}\n" for name, n in zip(names, "7789", strict=True))
    )
    (folder / "list_eval_partition.txt").write_text(
        "".join(f"{name} {n}\n" for name, n in zip(names, "0012", strict=True))
    )
    files = dvpf.dataset("celeba", folder, output_dir=tmp_path / "out")
    assert list(files) == ["train", "validation", "test"]
    assert columns(files["train"]).to_dict("list") == {
        "file": names[:2],
        "Male": ["no", "yes"],
        "Smiling": ["no", "no"],
        "identity": ["7", "7"],
    }
    attributes = folder / f"Anno/list_attr_celeba.{form}"
    attributes.write_text(attributes.read_text().replace("-1  -1", "-1  1").replace("-1,-1", "-1,1"))
    assert script("celeba", "--source", folder) == "Smiling: -1.00"


def test_lfw(tmp_path):
    for person in range(10):
        for number in (1, 2):
            save_photo(tmp_path / f"lfw/Person_{person}/Person_{person}_{number:04d}.jpg")
    train, test = map(columns, dvpf.dataset("lfw", tmp_path / "lfw", output_dir=tmp_path / "out").values())
    assert (len(train), len(test)) == (16, 4) and not set(train.identity) & set(test.identity)


def test_colored_mnist(mnist):
    def build(name, **options):
        return dvpf.dataset("colored-mnist", mnist, output_dir=mnist / name, **options)["train"]

    biased = build("a", colors="biased")
    shares = columns(biased).color.value_counts(normalize=True)
    assert shares[["red", "green", "blue"]].tolist() == pytest.approx([1 / 2, 1 / 6, 1 / 3], abs=0.04)
    assert [("red", "green", "blue")[n] for n in read_table(biased).load()[:, :, 0, 0].argmax(1)] == columns(
        biased
    ).color.tolist()
    assert columns(biased).equals(columns(build("b", colors="3,1,2")))
    assert not columns(biased).equals(columns(build("c", colors="biased", seed=1)))
    assert columns(build("d", correlation=1.0)).groupby("digit").color.nunique().max() == 1
    with pytest.raises(dvpf.DvpfError, match="no option '--races'"):
        build("e", races=6)


@pytest.mark.slow
def test_real_fairface_ages_and_landmarks(real_data, tmp_path):
    files = dvpf.dataset("fairface", real_data / "fairface_images", output_dir=tmp_path)
    rows, source = columns(files["train"]), pd.read_csv(real_data / "fairface_images/fairface_label_train.csv")
    assert rows.age.tolist() == source.age.replace({"03-Sep": "3-9", "Oct-19": "10-19"}).tolist()
    assert sum(columns(path).landmarks.isna().sum() for path in files.values()) == 14


@pytest.mark.slow
def test_real_fairface_with_embeddings_of_one_split(real_data):
    file = real_data / "mbf512/fairface/validation.parquet"
    data = dvpf.load_dataset("fairface", source=real_data / "fairface_images", embeddings=file)
    due = pd.read_parquet(file).head(400)
    assert list(data) == ["test"]
    np.testing.assert_array_equal(read_table(data["test"]).load(), np.stack(due.embedding))
    assert data["test"].features["gender"].int2str(data["test"]["gender"][:]) == due.gender.tolist()
