"""Data is read as its own library, or its file system, shows it."""

import sqlite3
import struct
import unicodedata
import warnings
from contextlib import closing

import datasets
import numpy as np
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
import torch
from PIL import Image

import dvpf
from dvpf.builders import BUILDERS
from dvpf.data.readers import read_table
from dvpf.faces.detection import landmarks_of
from support import X, save_photo, written

SEX = ["f", "m", "f"]


def values(table, name):
    return table.column(name).to_pylist()


@pytest.fixture
def dataset():
    return datasets.Dataset.from_dict({"embedding": X, "sex": SEX}).class_encode_column("sex")


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_a_transform_gives_the_vectors(dataset, kind):
    shown = dataset.with_transform(lambda batch: {**batch, "embedding": kind((-np.array(batch["embedding"])).tolist())})
    for data in (shown, datasets.DatasetDict(train=shown)):
        table = read_table(data)
        np.testing.assert_array_equal(table.load(), -X)
        assert values(table, "sex") == SEX


def test_a_transform_gives_the_labels(dataset):
    flipped = dataset.with_transform(lambda batch: {"sex": [1 - code for code in batch["sex"]]})
    for labels in (flipped, datasets.DatasetDict(train=flipped)):
        assert values(read_table(X, labels=labels), "sex") == [1, 0, 1]
    assert values(read_table(X, labels=flipped["sex"]), "label") == [1, 0, 1]


@pytest.mark.parametrize("white", [Image.new("L", (5, 4), 255), torch.ones(3, 4, 5), np.full((4, 5, 3), 255, "uint8")])
def test_a_transform_gives_the_images(white):
    black = datasets.Dataset.from_dict({"image": [Image.new("RGB", (8, 8))] * 2})
    table = read_table(black.with_transform(lambda batch: {"image": [white] * len(batch["image"])}))
    np.testing.assert_array_equal(table.load(), np.full((2, 3, 4, 5), 255))


@pytest.mark.parametrize("transform", [lambda batch: batch["absent"], lambda _: {"image": -torch.ones(1, 3, 4, 4)}])
def test_a_transform_that_gives_no_data_is_named(dataset, transform):
    with pytest.raises(dvpf.DvpfError, match="with its transform"):
        read_table(dataset.with_transform(transform))


@pytest.mark.parametrize("name", ["torch", "numpy"])
def test_a_format_changes_nothing(dataset, name):
    table = read_table(dataset.with_format(name)["embedding"], labels=dataset.with_format(name))
    np.testing.assert_array_equal(table.load(), X)
    np.testing.assert_array_equal(read_table(dataset.with_format(name)).load(), X)
    assert values(table, "sex") == SEX


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


def test_hdf5_links_inside_the_file_are_followed(tmp_path, h5py):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["features"], file["v1/x"], file["v2/x"], file["v1/sex"] = -X, 2 * X, X, SEX
        file["v2/sex"], file["v2/root"], file["v2/up"] = file["v1/sex"], file["/"], h5py.SoftLink("/v2")
        file["latest"], file["embedding"] = h5py.SoftLink("v2"), h5py.SoftLink("/latest/x")
    for column in (None, "v2/x", "latest/x"):
        table = read_table(path, column=column)
        np.testing.assert_array_equal(table.load(), X)
        assert values(table, "sex") == SEX


def test_two_names_of_one_matrix_are_no_choice(tmp_path, h5py):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["x"], file["y"], file["z"] = X, h5py.SoftLink("x"), h5py.SoftLink("y")
    np.testing.assert_array_equal(read_table(path).load(), X)


@pytest.mark.parametrize(
    ("target", "message"),
    [("/absent", "leads to no array"), ("/embedding", "leads to no array"), (None, "another file")],
)
def test_no_other_matrix_stands_in_for_a_link_that_is_not_followed(tmp_path, h5py, target, message):
    with h5py.File(tmp_path / "other.h5", "w") as other, h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["features"] = other["x"] = X
        file["embedding"] = h5py.SoftLink(target) if target else h5py.ExternalLink("other.h5", "/x")
    with pytest.raises(dvpf.DvpfError, match=f"'embedding' is a link .*{message}"):
        read_table(path)


def test_links_cannot_multiply_without_end(tmp_path, h5py, monkeypatch):
    monkeypatch.setattr("dvpf.data.importers.hdf5_matlab._NAMES_FOR_ANY_FILE", 100)
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        group = file
        for _ in range(12):
            group["b"] = group.create_group("a")
            group = group["a"]
    with pytest.raises(dvpf.DvpfError, match="over 240 names"):
        read_table(path)


def test_no_other_matrix_stands_in_for_unreadable_matlab_vectors(tmp_path):
    scipy.io.savemat(tmp_path / "x.mat", {"embedding": scipy.sparse.csc_array(X), "boxes": X})
    with pytest.raises(dvpf.DvpfError, match="'embedding' cannot be read"):
        read_table(tmp_path / "x.mat")


@pytest.mark.parametrize(
    "schema",
    [
        "CREATE TABLE faces (embedding, code, sex AS (iif(code, 'm', 'f')) STORED)",
        "CREATE TABLE faces (text, code, sex AS (iif(code, 'm', 'f')), embedding AS (text))",
        "CREATE TABLE People (id INTEGER PRIMARY KEY, name, sex AS (lower(name)));"
        "INSERT INTO people VALUES (0, 'F'), (1, 'M'); CREATE TABLE faces (embedding, code REFERENCES PEOPLE (ID))",
    ],
)
def test_sqlite_has_generated_columns_and_names_in_any_case(tmp_path, schema):
    with closing(sqlite3.connect(path := tmp_path / "x.db")) as database, database:
        database.executescript(schema)
        database.executemany("INSERT INTO faces VALUES (?, ?)", zip(map(str, X.tolist()), [0, 1, 0], strict=True))
    with warnings.catch_warnings(action="error"):
        table = read_table(path)
    np.testing.assert_array_equal(table.load(), X)
    assert values(table, "sex") == SEX


@pytest.mark.parametrize("width", [3, 127, 128, 192, 512])
@pytest.mark.parametrize("kind", [">f4", ">f2"])
def test_pgvectors_head_is_no_coordinate(tmp_path, width, kind):
    x = np.random.default_rng(0).normal(size=(4, width)).astype(kind)
    cells = [struct.pack(">HH", width, 0) + row.tobytes() for row in x]
    as_text = written(tmp_path, "id,face\n" + "".join(f"{n},\\x{cell.hex()}\n" for n, cell in enumerate(cells)))
    for source, column in ((pa.table({"face": cells}), None), (as_text, None), ({"v": cells}, "v:float32be")):
        np.testing.assert_array_equal(read_table(source, column=column).load(), x)
    with pytest.raises(dvpf.DvpfError, match=r"row 5 .* not a whole vector"):
        read_table({"embedding": [*cells, cells[0][:-1]]}).load()


@pytest.mark.parametrize("cell", [struct.pack(">5i2f", 128, 2, 0, 3, 9, 0.5, 1), struct.pack(">i", 64) + b"\xf1" * 8])
def test_pgvectors_other_forms_are_refused(cell):
    with pytest.raises(dvpf.DvpfError, match="sparsevec or bit"):
        read_table({"embedding": [cell] * 2}, column=":uint8").load()


@pytest.mark.parametrize(("on_disk", "listed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_accents_match_in_either_form(tmp_path, on_disk, listed):
    stored, name = (unicodedata.normalize(form, "Zoë/Zoë_0001.png") for form in (on_disk, listed))
    (photos := tmp_path / "photos").joinpath(stored).parent.mkdir(parents=True)
    save_photo(photos / stored)
    labels = written(photos, f"file,{unicodedata.normalize(listed, 'âge')}\n{name},7\n".encode(), "metadata.csv")
    for table in (read_table(photos), read_table({"embedding": X[:1], "file": [stored]}, labels=labels)):
        assert values(table, unicodedata.normalize(on_disk, "âge")) == ["7"]
    assert read_table(written(tmp_path, f"image,s\nphotos/{name},f\n".encode())).shape == (3, 40, 40)
    header = "file," + ",".join(f"{axis}{n}" for n in range(1, 6) for axis in "xy")
    marks = written(tmp_path, f"{header}\n{name}{',2.5' * 10}\n".encode(), "marks.csv")
    assert (landmarks_of(read_table(photos), marks) == 2.5).all()
    save_photo((photos / stored).with_name(name.partition("/")[2].replace("1", "2")))
    assert len(BUILDERS["lfw"].read_folder(None, photos)["all"]) == 2


def test_a_first_record_with_gaps_is_no_title(tmp_path):
    rows = "a.jpg,,,\n" + "".join(f"{n}.jpg,0.5,1.5,2.5\n" for n in range(5))
    with pytest.raises(dvpf.DvpfError, match=r"line 1\): the vector has a missing"):
        read_table(written(tmp_path, rows)).load()
