"""Files as other tools write them."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import dvpf
from dvpf.data.importers.protocols import read_protocol
from dvpf.data.readers import read_table
from dvpf.faces.backbones import load_embedder
from dvpf.faces.detection import TEMPLATE, landmarks_of
from support import frame, labels_of, written

V = np.random.default_rng(0).standard_normal((6, 4)).round(4)
NAMES = [f"p{n}.jpg" for n in range(6)]
LAYOUTS = {
    "savetxt.txt": lambda p: np.savetxt(p, V),
    "savetxt with a header.txt": lambda p: np.savetxt(p, V, header="e0 e1 e2 e3", fmt="%9.4f"),
    "savetxt with row numbers.csv": lambda p: np.savetxt(p, np.c_[np.arange(1, 7), V], delimiter=","),
    "names, no header.csv": lambda p: pd.DataFrame(V, index=NAMES).to_csv(p, header=False),
    "ids and classes, no header.csv": lambda p: (
        pd.DataFrame(V, index=[7, 3, 9, 40, 2, 5]).assign(s=[0, 1] * 3).to_csv(p, header=False)
    ),
    "words.txt": lambda p: pd.DataFrame(V, index=list("abcdef")).to_csv(p, header=False, sep=" "),
    "cells, no header.csv": lambda p: pd.DataFrame({"e": V.tolist()}).to_csv(p, header=False),
    "a list of one array.csv": lambda p: pd.DataFrame({"embedding": [str([row]) for row in V]}).to_csv(p),
    "a list of one list.parquet": lambda p: pd.DataFrame({"embedding": V[:, None].tolist()}).to_parquet(p),
    "saved twice.csv": lambda p: pd.DataFrame(V).reset_index(names="Unnamed: 0").to_csv(p),
    "R.csv": lambda p: pd.DataFrame(V, columns=["V1", "V2", "V3", "V4"]).to_csv(p, index_label=False),
    "rows.feather": lambda p: frame({"embedding": V}).to_feather(p),
    "polars.arrow": lambda p: pl.DataFrame({"embedding": V, "file": NAMES}).write_ipc(p),
    "by name.json": lambda p: p.write_text(json.dumps(dict(zip(NAMES, V.tolist(), strict=True)), indent=2)),
    "several by name.json": lambda p: p.write_text(json.dumps({"ann": V[:2].tolist(), "bo": V[2:].tolist()})),
    "columns.json": lambda p: p.write_text(json.dumps({"embedding": V.tolist(), "file": NAMES})),
    "pandas.json": lambda p: pd.DataFrame({"embedding": V.tolist(), "file": NAMES}).to_json(p),
    "a matrix.json": lambda p: p.write_text(json.dumps(V.tolist())),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_all_rows_and_only_the_coordinates(tmp_path, name):
    LAYOUTS[name](tmp_path / name)
    np.testing.assert_allclose(read_table(tmp_path / name).load(), V, atol=1e-6)


def test_a_polars_frame():
    table = read_table(pl.DataFrame({"embedding": V, "s": pl.Series(list("ababab"), dtype=pl.Categorical)}))
    assert np.allclose(table.load(), V) and labels_of(table, "s") == list("ababab")


def test_one_split_of_an_npz_comes_with_its_own_labels(tmp_path):
    np.savez(tmp_path / "x.npz", x_train=V[:4], y_train=[0, 1, 0, 1], x_test=V[4:], y_test=[1, 0])
    assert list(read_table(tmp_path / "x.npz", column="x_test").columns) == ["y_test"]
    with pytest.raises(dvpf.DvpfError, match="several sets of vectors: 'x_train', 'x_test'"):
        read_table(tmp_path / "x.npz")


def test_no_file_in_a_folder_of_shards_is_left_out_unsaid(tmp_path):
    for name in ("a.parquet", "b.pq", "c.PARQUET"):
        frame({"embedding": V}).to_parquet(tmp_path / name)
    written(tmp_path, "e0,e1", "d.csv"), written(tmp_path, "", "_SUCCESS")
    with pytest.warns(dvpf.DvpfWarning, match=r"also holds 'd\.csv'\.$"):
        assert len(read_table(tmp_path)) == 18


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "1.jpg 2.jpg 1\n1.jpg 3.jpg -1"),
        ("list.csv", "left,right,same\n1.jpg,2.jpg,True\n1.jpg,3.jpg,False"),
        ("numbers.txt", "1 2 1\n1 3 0"),
        ("label first.txt", "1 1.jpg 2.jpg\n0 1.jpg 3.jpg"),
        ("pairs.csv", "who,first,second,\nP,1,2,\nP,1,Q,3"),
    ],
)
def test_pair_lists(tmp_path, name, text):
    protocol = read_protocol(written(tmp_path, text, name))
    assert (protocol.first.tolist(), protocol.second.tolist(), protocol.same.tolist()) == (
        [0, 0],
        [1, 2],
        [True, False],
    )


@pytest.mark.parametrize(
    "line", ["{name} 17 {points}", "{name} {points} 0.99", "{name} 5 5 90 90 {points}", "{name} {by_axis}"]
)
def test_landmarks_are_found_among_ids_boxes_and_scores(tmp_path, line):
    points, by_axis = (" ".join(map(str, values.ravel())) for values in (TEMPLATE, TEMPLATE.T))
    text = "\n".join(line.format(name=name, points=points, by_axis=by_axis) for name in NAMES)
    found = landmarks_of(read_table({"embedding": V, "file": NAMES}), written(tmp_path, text, "marks.txt"))
    np.testing.assert_allclose(found[0], TEMPLATE, atol=1e-4)


@pytest.mark.parametrize(
    ("read", "name", "content", "cause"),
    [
        (load_embedder, "face.dat", b"\x01\x02", "is a dlib model"),
        (load_embedder, "facenet.pb", b"\n\x02", "is a TensorFlow model"),
        (read_protocol, "lfw.bin", pickle.dumps([]), "verification pack"),
        (read_table, "x.json", b'{\n "a": [1, 2],\n "b": [1 2]\n}', "line 3: not valid JSON"),
    ],
)
def test_a_refusal_names_the_true_cause(tmp_path, read, name, content, cause):
    with pytest.raises(dvpf.DvpfError, match=cause):
        read(written(tmp_path, content, name))
