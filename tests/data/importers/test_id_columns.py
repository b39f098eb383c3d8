"""Numbers that are not coordinates, and records that are not headers."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import dvpf
from dvpf.commands.audit_inputs import _read_released
from dvpf.data.readers import read_table
from dvpf.data.table import CHUNK_ROWS
from dvpf.data.writers import Vectors, write_vectors
from support import labels_of, written

V = np.random.default_rng(0).normal(0, 0.1, (8, 32)).round(4)
CLASSES = [0, 1, 1, 0, 2, 0, 1, 2]
SAVED_AS = {
    "x.csv": lambda path, x: pd.DataFrame(x).to_csv(path, index=False),
    "x.parquet": lambda path, x: pd.DataFrame(x).add_prefix("f").to_parquet(path),
    "x.npy": np.save,
    "x.npz": np.savez,
    "x.json": lambda path, x: path.write_text(json.dumps(x.tolist())),
}


@pytest.mark.parametrize("name", SAVED_AS)
@pytest.mark.parametrize("position", [0, 7, 32])
def test_a_label_among_the_coordinates_is_refused_until_that_is_settled(tmp_path, name, position):
    x = np.insert(V, position, CLASSES, 1)
    SAVED_AS[name](tmp_path / name, x)
    with pytest.raises(dvpf.DvpfError, match=r"an id or a label.*--column :fractions.*--column :all"):
        read_table(tmp_path / name).load()
    table = read_table(tmp_path / name, column=":fractions")
    [label] = table.columns
    np.testing.assert_allclose(table.load(), V, atol=1e-6)
    assert labels_of(table, label) == list(map(str, CLASSES))
    np.testing.assert_allclose(read_table(tmp_path / name, column=":all").load(), x, atol=1e-6)


def test_a_label_in_a_release_is_attacked_with_the_rest(tmp_path):
    np.savetxt(tmp_path / "z.csv", np.c_[V, CLASSES], delimiter=",", fmt="%g")
    assert _read_released(tmp_path / "z.csv", None).load()[:, -1].tolist() == CLASSES


@pytest.mark.parametrize("name", ["z.npy", "z.npz", "z.csv", "z.safetensors"])
def test_stamped_vectors_open_whole(tmp_path, name):
    z = np.c_[V, CLASSES].astype(np.float32)
    write_vectors(tmp_path / name, Vectors([z], z.shape, {}, {"backbone": {"fingerprint": "abc"}}))
    np.testing.assert_allclose(read_table(tmp_path / name).load(), z, atol=1e-6)


def test_sorted_labels_times_and_ids_beside_whole_numbers_are_found(tmp_path):
    rows = np.tile(V, (CHUNK_ROWS // 4, 1))
    for x in (
        np.c_[rows, np.arange(len(rows)) // CHUNK_ROWS],
        np.c_[V, 1000.25 + np.arange(8)],
        np.c_[np.arange(5000, 5008), (V * 300).round()],
    ):
        np.save(tmp_path / "x.npy", x)
        with pytest.raises(dvpf.DvpfError, match="an id or a label"):
            read_table(tmp_path / "x.npy").load()


def test_dead_units_a_bias_and_quantised_vectors_are_coordinates(tmp_path):
    for x in (np.c_[np.zeros(8), V.clip(0), np.ones(8)], (V * 300).round(), V > 0):
        np.save(tmp_path / "x.npy", x)
        np.testing.assert_allclose(read_table(tmp_path / "x.npy").load(), x, atol=1e-6)


def test_names_that_pandas_numbered_with_the_coordinates_are_labels():
    table = read_table(pd.DataFrame([[name, *vector] for name, vector in zip("abcdefgh", V, strict=True)]))
    np.testing.assert_allclose(table.load(), V, atol=1e-6)
    assert labels_of(table, "0") == list("abcdefgh")


def headerless(tmp_path, x):
    lines = [",".join([name, *(f"{value:g}" for value in row)]) for name, row in zip("abcdefgh", x, strict=True)]
    return written(tmp_path, "\n".join(lines))


@pytest.mark.parametrize("x", [np.r_[np.zeros((1, 32)), V[1:]], np.r_[-np.ones((1, 32)), V[1:]], (V * 1e4).round()])
def test_a_first_record_of_whole_numbers_is_no_header(tmp_path, x):
    np.testing.assert_allclose(read_table(headerless(tmp_path, x)).load(), x, atol=1e-6)


def test_a_first_record_without_a_vector_does_not_vanish(tmp_path):
    path = headerless(tmp_path, np.r_[np.full((1, 32), np.nan), V[1:]])
    with pytest.raises(dvpf.DvpfError, match=r"row 1 .*NaN"):
        read_table(path).load()
    with pytest.warns(dvpf.DvpfWarning, match="line 1 is left out"):
        read_table(written(tmp_path, path.read_text().replace("nan", "")))


def test_a_word_or_a_total_in_a_table_without_a_header_is_an_error(tmp_path):
    text = headerless(tmp_path, np.r_[np.zeros((1, 32)), V[1:]]).read_text()
    with pytest.raises(dvpf.DvpfError, match=r"row 1 .*'n/a' is not a number"):
        read_table(written(tmp_path, text.replace("a,0,", "a,n/a,"))).load()
    with pytest.raises(dvpf.DvpfError, match=r"'\(0\.\d+\)' is not a number"):
        read_table(written(tmp_path, re.sub(r"-([\d.]+)", r"(\1)", text))).load()
    with pytest.raises(dvpf.DvpfError, match="line 9: this looks like a row of totals"):
        read_table(written(tmp_path, text + "\nTotal" + ",0.5" * 32))
