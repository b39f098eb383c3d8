"""Vectors as databases, browsers, MATLAB, HDF5 and Kaldi store them."""

import base64
import io
import json
import pickle
import sqlite3
import struct
import sys
from contextlib import closing, suppress

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

import dvpf
from dvpf.data.importers import text
from dvpf.data.readers import read_table
from support import labels_of, written

V = np.random.default_rng(0).normal(0, 0.1, (6, 128)).astype(np.float32)
WHO = ["ash", "ash", "birch", "cedar", "cedar", "cedar"]
KEYS = ["ash", "birch", "cedar", "elm", "fir", "oak"]
ROWS = list(zip(WHO, V.tolist(), strict=True))
BY_PERSON = {name: V[np.array(WHO) == name].tolist() for name in WHO}


def typed(vector):
    return dict(sorted((str(n), number) for n, number in enumerate(vector)))  # "10" before "2"


def encoded(vector):
    return base64.b64encode(np.float32(vector).tobytes()).decode()


def check(table, column="identity", names=WHO):
    np.testing.assert_allclose(table.load(), V, atol=1e-6)
    assert labels_of(table, column) == names


POINTS = [{"id": n, "payload": {"identity": who, "id": "x"}, "vector": v} for n, (who, v) in enumerate(ROWS)]
METADATA = [{"identity": who} for who in WHO]
FACE = {"bbox": [1, 2, 30, 40], "kps": [[1.5, 2.5]] * 5, "mesh": [[0.5, 1.5, 2.5]] * 468}
JSON_FORMS = {
    "Qdrant": {"result": {"points": POINTS, "next_page_offset": None}, "status": "ok"},
    "named vectors": [{"payload": {"identity": w, "box": [1, 2, 3, 4]}, "vector": {"face": v}} for w, v in ROWS],
    "Chroma's get": {"ids": KEYS, "embeddings": V.tolist(), "metadatas": METADATA, "included": ["embeddings"]},
    "Chroma's query": {
        "ids": [KEYS[:2], KEYS[2:]],
        "embeddings": [V[:2].tolist(), V[2:].tolist()],
        "metadatas": [METADATA[:2], METADATA[2:]],
    },
    "Pinecone": {
        "vectors": {f"k{n}": {"values": v, "metadata": {"identity": w}} for n, (w, v) in enumerate(ROWS)},
        "usage": {"readUnits": 1},
    },
    "Weaviate": {"data": {"Get": {"Face": [{"identity": w, "_additional": {"vector": v}} for w, v in ROWS]}}},
    "Elasticsearch": {
        "took": 3,
        "hits": {
            "total": {"value": 6},
            "hits": [{"_source": {"identity": w, "face": v}, "sort": [1]} for w, v in ROWS],
        },
    },
    "Milvus": {"code": 0, "data": [{"identity": w, "vector": v, "tags": ["a"]} for w, v in ROWS]},
    "MongoDB": [{"identity": {"$oid": w}, "vec": [{"$numberDouble": str(x)} for x in v]} for w, v in ROWS],
    "base64": {"object": "list", "data": [{"identity": w, "embedding": encoded(v)} for w, v in ROWS]},
    "parallel base64": {"identity": WHO, "faces": [encoded(v) for v in V]},
    "numeric ids": {"ids": list(range(6)), "identity": WHO, "data": V.tolist()},
    "a Node buffer": [
        {"identity": w, "face": {"type": "Buffer", "data": list(np.float32(v).tobytes())}} for w, v in ROWS
    ],
    "a face matcher": {
        "distanceThreshold": 0.6,
        "labeledDescriptors": [{"identity": w, "descriptors": list(map(typed, vs))} for w, vs in BY_PERSON.items()],
    },
    "faces of photos": [{"identity": w, "faces": [FACE | {"id": v} for v in vs]} for w, vs in BY_PERSON.items()],
    "people in a wrapper": {"version": 2, "people": BY_PERSON},
    "one or several": BY_PERSON | {"birch": V[2].tolist()},
    "a Map": [[who, list(map(typed, vectors))] for who, vectors in BY_PERSON.items()],
    "a name each": [{who: vector} for who, vector in ROWS],
    "typed arrays as text": [{"identity": w, "face": json.dumps(typed(v))} for w, v in ROWS],
    "a tensor": {"identity": WHO, "shape": [6, 128], "data": V.ravel().tolist()},
    "a batch of named vectors": {"batch": {"vectors": {"face": V.tolist()}, "payloads": METADATA}},
    "a name and numbers": [[who, *vector] for who, vector in ROWS],
    "pandas by column": json.loads(pd.DataFrame(V).assign(identity=WHO).to_json()),
    "pandas by row": json.loads(pd.DataFrame(V).assign(identity=WHO).to_json(orient="index")),
    "pandas lists by row": json.loads(pd.DataFrame({"identity": WHO, "face": V.tolist()}).to_json(orient="index")),
    "pandas lists by column": json.loads(pd.DataFrame({"identity": WHO, "face": V.tolist()}).to_json()),
    "pandas with a schema": json.loads(pd.DataFrame({"identity": WHO, "face": V.tolist()}).to_json(orient="table")),
}


def json_file(tmp_path, content):
    return written(tmp_path, json.dumps(content), "faces.json")


@pytest.mark.parametrize("form", JSON_FORMS)
def test_json_gives_a_row_for_each_vector(tmp_path, form):
    check(read_table(json_file(tmp_path, JSON_FORMS[form])))


def test_json_lines_of_pages_and_fields_by_their_path(tmp_path):
    pages = "\n".join(json.dumps({"points": page}) for page in (POINTS[:4], POINTS[4:]))
    table = read_table(written(tmp_path, pages, "pages.jsonl"))
    check(table, "payload.identity")
    assert table.column("payload.id").to_pylist() == ["x"] * 6
    assert table.column("points.id").to_pylist() == list(range(6))


def test_one_of_several_named_vectors_is_chosen(tmp_path):
    path = json_file(tmp_path, [{"identity": w, "vector": {"face": v, "voice": v[::-1]}} for w, v in ROWS])
    with pytest.raises(dvpf.DvpfError, match=r"'vector\.face', 'vector\.voice'\. Name one with --column"):
        read_table(path)
    check(read_table(path, column="face"))


def test_splits_in_one_json_are_not_merged(tmp_path):
    path = json_file(tmp_path, {"train": POINTS[:2], "test": POINTS})
    with pytest.raises(dvpf.DvpfError, match="several splits"):
        read_table(path)
    check(read_table(path, column="test.vector"))


def test_typed_arrays_by_name_are_rows_unless_the_names_may_be_columns(tmp_path):
    check(read_table(json_file(tmp_path, dict(zip(KEYS, map(typed, V.tolist()), strict=True)))), names=KEYS)
    users = {f"user{n + 1}": typed(vector) for n, vector in enumerate(V.tolist())}
    with pytest.raises(dvpf.DvpfError, match=r"rows and columns cannot be told apart.*--column :rows"):
        read_table(json_file(tmp_path, users))
    check(read_table(json_file(tmp_path, users), column=":rows"), names=list(users))
    for frame in (pd.DataFrame(V), pd.DataFrame(V[:, :4]), pd.DataFrame(V[:, :9]).add_prefix("e")):
        np.testing.assert_allclose(read_table(written(tmp_path, frame.to_json(), "f.json")).load(), frame, atol=1e-6)


def test_json_leaves_nothing_out_unsaid(tmp_path):
    people = [{"identity": who, "descriptors": vectors} for who, vectors in (BY_PERSON | {"elm": []}).items()]
    with pytest.warns(dvpf.DvpfWarning, match="1 records are left out"):
        check(read_table(json_file(tmp_path, people)))
    with pytest.raises(dvpf.DvpfError, match="'embeddings' has 6 values and 'ids' 5"):
        read_table(json_file(tmp_path, {"ids": KEYS[:5], "embeddings": V.tolist()}))


JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1.5, 10**30, "a", "1", "[1, 2]", [0.5, 1.5], {"0": 1, "1": 2}]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["embedding", "data", "columns", "a", "0", "1", "$x", ""]), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(JSON_VALUES)
def test_any_json_gives_finite_data_or_a_clear_error(tmp_path, content):
    with suppress(dvpf.DvpfError):
        assert np.isfinite(read_table(json_file(tmp_path, content)).load()).all()


def packed(cells):
    return pd.DataFrame({"identity": WHO[: len(cells)], "blob": cells})


def as_npy(vector):
    np.save(buffer := io.BytesIO(), vector)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "pack",
    [
        lambda v: v.astype("<f8").tobytes(),
        lambda v: v.astype(">f4").tobytes(),
        lambda v: base64.urlsafe_b64encode(v.tobytes()).decode().rstrip("="),
        lambda v: "\\x" + v.tobytes().hex(),
        lambda v: json.dumps(v.tolist()).encode(),
        lambda v: v.tobytes().hex(),
        lambda v: base64.b64encode(v.tobytes()),
        lambda v: ",".join(map(str, v)),
        lambda v: str(v.tobytes()),
        lambda v: as_npy(v[None]),
    ],
)
def test_packed_vectors(pack):
    check(read_table(packed([pack(vector) for vector in V])))


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["<f2", "<f4", "<f8"]),
    st.sampled_from(["<f2", "<f4", "<f8"]),
    st.sampled_from([0.01, 1, 30, 1000]),
    st.sampled_from([np.positive, np.abs, lambda x: x.clip(0)]),
)
def test_the_type_of_packed_numbers_is_found(seed, computed, stored, scale, shape):
    x = (scale * shape(np.random.default_rng(seed).standard_normal((3, 128)))).astype(computed).astype(stored)
    table = read_table(pd.DataFrame({"embedding": [row.tobytes() for row in x]}))
    np.testing.assert_array_equal(table.load(), x.astype(np.float32))


def test_bytes_that_do_not_show_their_type_are_refused_until_it_is_named():
    quantised = (V * 300).round().astype(np.int8)
    bfloat16 = (V.view(np.uint32) >> 16).astype(np.uint16)
    with_length = np.c_[np.full(6, 128, np.uint32), V.view(np.uint32)]
    for x in (quantised, bfloat16, with_length):
        with pytest.raises(dvpf.DvpfError, match="--column :float32"):
            read_table(pd.DataFrame({"embedding": [row.tobytes() for row in x]})).load()
    assert (read_table(packed([row.tobytes() for row in quantised]), column="blob:int8").load() == quantised).all()


@pytest.mark.parametrize(
    ("last", "message"),
    [(V[5, 1:].tobytes(), "row 6 .*508 bytes"), (None, "row 6 .*0 bytes"), ((V[5] * np.nan).tobytes(), "row 6 .*NaN")],
)
def test_a_bad_packed_row_is_named(last, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        read_table(packed([*(vector.tobytes() for vector in V[:5]), last])).load()


def database(tmp_path, script, *inserts):
    with closing(sqlite3.connect(tmp_path / "faces #1.data")) as connection, connection:
        connection.executescript(script)
        for statement, rows in inserts:
            connection.executemany(statement, rows)
    return tmp_path / "faces #1.data"


def test_sqlite_follows_foreign_keys_and_keeps_labels_in_step_with_vectors(tmp_path):
    path = database(
        tmp_path,
        """CREATE TABLE people (id INTEGER PRIMARY KEY, identity TEXT);
        CREATE TABLE faces (note, person REFERENCES people, encoding BLOB);
        CREATE INDEX backwards ON faces (note, person);""",
        ("INSERT INTO people VALUES (?, ?)", enumerate(KEYS)),
        (
            "INSERT INTO faces VALUES (?, ?, ?)",
            zip([9, 8, 7, "x", 5, 4], map(KEYS.index, WHO), map(bytes, V), strict=True),
        ),
    )
    table = read_table(path)
    check(table)
    assert labels_of(table, "note") == list("987x54")
    database(tmp_path, "DELETE FROM faces WHERE note = 8")
    with pytest.raises(dvpf.DvpfError, match="gained or lost rows"):
        table.load()


def test_one_of_several_sqlite_tables_is_chosen(tmp_path):
    path = database(
        tmp_path,
        "CREATE TABLE a (embedding); CREATE TABLE b (id PRIMARY KEY, identity, embedding) WITHOUT ROWID;",
        ("INSERT INTO a VALUES (?)", [(pickle.dumps(V[0]),)]),
        ("INSERT INTO b VALUES (?, ?, ?)", [(n, who, str(vector)) for n, (who, vector) in enumerate(ROWS)]),
    )
    with pytest.raises(dvpf.DvpfError, match=r"--column TABLE\.COLUMN"):
        read_table(path)
    with pytest.warns(dvpf.DvpfWarning, match="also has the tables 'a'"):
        check(read_table(path, column="b.embedding"))
    with pytest.raises(dvpf.DvpfError, match="a pickle"):
        read_table(path, column="a.embedding").load()


def hdf5(path, arrays, **options):
    with h5py.File(path, "w", **options) as file:
        file.update(arrays)


def matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["features"] = V.T
        file["features"].attrs["MATLAB_class"] = np.bytes_("single")
        for n, who in enumerate(WHO):
            file[f"#refs#/{n}"] = np.array([[ord(letter)] for letter in who], np.uint16)
            file[f"#refs#/{n}"].attrs["MATLAB_class"] = np.bytes_("char")
        file["identity"] = np.array([[file[f"#refs#/{n}"].ref for n in range(6)]], h5py.ref_dtype)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


RECORDS = np.array(ROWS, [("identity", "S5"), ("face", "f4", 128)])
ARRAY_FILES = {
    "extra axes.npz": lambda p: np.savez(p, x=V[:, :, None, None], identity=np.array(WHO)[:, None]),
    "one batch.npz": lambda p: np.savez(p, feats=V[None], boxes=V[:, :4], identity=np.array(WHO, "S")),
    "several by name.npz": lambda p: np.savez(p, **BY_PERSON),
    "records.npy": lambda p: np.save(p, RECORDS),
    "rows.mat": lambda p: scipy.io.savemat(p, {"X": V, "identity": WHO}),
    "columns.mat": lambda p: scipy.io.savemat(p, {"X": V.T, "identity": np.array(WHO, object)}, do_compression=True),
    "a struct.mat": lambda p: scipy.io.savemat(p, {"db": {"X": V, "identity": WHO}}),
    "structs.mat": lambda p: scipy.io.savemat(p, {"db": np.array(ROWS, [("identity", "O"), ("face", "O")])}),
    "version 7.3.mat": matlab_73,
    "groups.h5": lambda p: hdf5(p, {"faces/X": V[:, None], "meta/identity": WHO}),
    "records.hdf": lambda p: hdf5(p, {"table": RECORDS}),
    "a group for each.h5": lambda p: hdf5(p, {f"{who}/embeddings": vectors for who, vectors in BY_PERSON.items()}),
}


@pytest.mark.parametrize("name", ARRAY_FILES)
def test_files_of_arrays(tmp_path, name):
    ARRAY_FILES[name](tmp_path / name)
    check(read_table(tmp_path / name))


def test_names_that_look_like_fields_are_names_among_others(tmp_path):
    names = ["ash", "Emb", "image", "val", "x", "y"]
    np.savez(tmp_path / "x.npz", **dict(zip(names, V, strict=True)), model="sface")
    check(read_table(tmp_path / "x.npz"), names=names)
    check(read_table(json_file(tmp_path, dict(zip(names, V.tolist(), strict=True)))), names=names)


def test_a_matrix_beside_its_statistics_is_not_a_set_of_names(tmp_path):
    np.savez(tmp_path / "x.npz", X=V, mean=V.mean(0), std=V.std(0))
    np.testing.assert_array_equal(read_table(tmp_path / "x.npz").load(), V)


def test_a_first_row_of_zeros_does_not_hide_the_type():
    x = np.r_[np.zeros((1, 96), np.float32), V[:, :96]]
    np.testing.assert_array_equal(read_table({"embedding": list(map(encoded, x))}).load(), x)


def test_one_vector_for_each_name(tmp_path):
    np.savez(tmp_path / "x.npz", **dict(zip(KEYS, V[:, None], strict=True)))
    save_file(dict(zip(KEYS, V, strict=True)), tmp_path / "x.safetensors")
    hdf5(tmp_path / "x.h5", {f"{key}/1.wav" if n else "ash/0.wav": V[n] for n, key in enumerate(KEYS)})
    check(read_table(tmp_path / "x.npz"), names=KEYS)
    check(read_table(tmp_path / "x.safetensors"), names=KEYS)
    check(read_table(tmp_path / "x.h5"), "file", ["ash/0.wav", *(f"{key}/1.wav" for key in KEYS[1:])])


@pytest.mark.parametrize("shape", [(6, 1, 128), (6, 128, 1), (6, 1, 1, 128), (6, 128, 1, 1), (1, 6, 128)])
def test_axes_of_length_one_are_dropped(tmp_path, shape):
    np.save(tmp_path / "x.npy", V.reshape(shape))
    cells = pd.DataFrame({"embedding": V.reshape(6, *shape[1 + (shape[0] == 1) :]).tolist()})
    for source in (tmp_path / "x.npy", V.reshape(shape), cells):
        np.testing.assert_array_equal(read_table(source).load(), V)


def test_a_matlab_matrix_that_may_be_transposed_is_refused_until_that_is_settled(tmp_path):
    scipy.io.savemat(tmp_path / "x.mat", {"X": V.T})
    with pytest.raises(dvpf.DvpfError, match="--column :rows or --column :columns"):
        read_table(tmp_path / "x.mat")
    np.testing.assert_array_equal(read_table(tmp_path / "x.mat", column=":columns").load(), V)
    np.testing.assert_array_equal(read_table(tmp_path / "x.mat", column="X:rows").load(), V.T)


def test_a_group_of_hdf5_comes_with_its_own_labels(tmp_path):
    hdf5(tmp_path / "x.h5", {"train/x": V[::-1], "train/identity": KEYS, "test/x": V, "test/identity": WHO})
    check(read_table(tmp_path / "x.h5", column="test/x"))


def test_hdf5_streams_and_reads_no_other_file(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("x", (10**9, 512), "f4", chunks=(64, 512))
    assert read_table(tmp_path / "huge.h5").shape == (512,)
    with h5py.File(tmp_path / "outside.h5", "w") as file:
        file.create_dataset("x", V.shape, "f4", external=[(str(written(tmp_path, V.tobytes(), "raw")), 0, V.nbytes)])
    with pytest.raises(dvpf.DvpfError, match="in other files"):
        read_table(tmp_path / "outside.h5")


def test_without_h5py_the_install_command_is_given(tmp_path, monkeypatch):
    hdf5(tmp_path / "x.h5", {"x": V})
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(dvpf.DvpfError, match=r'pip install "\.\[hdf5\]"'):
        read_table(tmp_path / "x.h5")


def archive(opening="  [ "):
    return "".join(f"{key}{opening}{' '.join(map(str, vector))} ]\n" for key, vector in zip(KEYS, V, strict=True))


BINARY_ARCHIVE = b"".join(
    f"{key} \0BFV \4".encode() + struct.pack("<i", 128) + vector.tobytes() for key, vector in zip(KEYS, V, strict=True)
)


@pytest.mark.parametrize(
    ("name", "content"),
    [("x.ark", archive()), ("x.txt", archive("  [\n  ")), ("x.1.ark", BINARY_ARCHIVE)],
    ids=list("abc"),
)
def test_kaldi_archives(tmp_path, name, content):
    check(read_table(written(tmp_path, content, name)), "file", KEYS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.ark", archive()[:-9], "line 6: .*cut short"),
        ("x.ark", BINARY_ARCHIVE[:-9], "cut short"),
        ("x.ark", "a  [\n 1 2\n 3 4 ]", "'a' is a matrix"),
        ("x.scp", "a x.ark:2", r"Give the \.ark"),
        ("x.mat", "features", "damaged"),
        ("x.h5", b"\x89HDF\r\n", "damaged"),
        ("x.db", "faces" * 99, "cannot be read as an SQLite database"),
        ("x.json", "[" * 40 + "]" * 40, "nested more than 32 deep"),
        ("x.json", '{"a":' * 10**5, "nested more than 32 deep"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_refusal_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        read_table(written(tmp_path, content, name)).load()


def test_the_limit_of_size_covers_what_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_UNPACKED_BYTES", 5000)
    scipy.io.savemat(tmp_path / "x.mat", {"cells": np.array([np.zeros(999), "a"], object)}, do_compression=True)
    hdf5(tmp_path / "x.h5", {"x": V, "notes": np.zeros(6, "S999")})
    notes = database(tmp_path, "CREATE TABLE t AS SELECT '[1, 2]' AS embedding, zeroblob(6000) AS photo")
    repeated = json_file(tmp_path, {"note": "a b" * 500, "embeddings": [[1, 2]] * 6})
    for path in (tmp_path / "x.mat", tmp_path / "x.h5", notes, repeated):
        with pytest.raises(dvpf.DvpfError, match="over 5,000 bytes"):
            read_table(path)
