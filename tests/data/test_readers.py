import gzip
import pickle
from contextlib import suppress

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dvpf
from dvpf.builders.data_sets import read_idx
from dvpf.data.importers.protocols import read_pairs
from dvpf.data.importers.vectors import parse_vector
from dvpf.data.readers import read_table
from dvpf.data.writers import Vectors, write_vectors
from support import X, frame, labels_of, people, written

CLEAN = "identity,sex,e0,e1\n007,Male,0.5,-1.25\n7,NA,2,0.125\nNone,Male,-3.5,4\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def listed(*vectors):
    return 'identity,sex,embedding\n007,Male,"{}"\n7,NA,"{}"\nNone,Male,"{}"\n'.format(*vectors)


SAVED_AS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Faces, exported in May\n\n" + CLEAN,
    "padded title": "Faces;;;\n;;;\n" + SEMICOLONS,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas index": "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1, 2], CLEAN.split(), strict=True)),
    "spaces and case": CLEAN.replace(",", " , ").replace("sex", "SEX").replace("None , Male", "None , male"),
    "full stop and wide letters": CLEAN.replace("None,Male", "None,\uff2dale."),
    "repeated header": CLEAN.replace("None", "identity,sex,e0,e1\nNone"),
    "lists": listed(*X.tolist()),
    "NumPy lists": listed(*X),
    "reprs": listed(*map(repr, X)),
    "lists with decimal commas": listed("[0,5; -1,25]", "[2; 0,125]", "[-3,5; 4]"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, form):
    table = read_table(written(tmp_path, SAVED_AS[form]))
    np.testing.assert_array_equal(table.load(), X)
    assert labels_of(table, "identity") == ["007", "7", "None"]
    assert labels_of(table, "sex") == ["Male", "NA", "Male"]
    assert len(table.columns) == 2


def test_json_lines_with_comments_and_quoted_numbers(tmp_path):
    content = '// export\n{"embedding": ["0.5", "2"]}\n\n{"embedding": ["1", "-3"]}\n'
    assert read_table(written(tmp_path, content, "rows.jsonl")).load().tolist() == [[0.5, 2], [1, -3]]


def test_numbered_columns_go_by_number():
    columns = {f"e{n}": [float(n)] for n in sorted(range(12), key=str)}
    assert read_table(pd.DataFrame(columns)).load().tolist() == [list(range(12))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (listed("[1 2]", "[0.1 ... 0.9]", "[1 2]"), r"row 2 \(line 3\).*cut short with '...'"),
        (listed("[1, 2]", "[1, 2, 3]", "[1, 2]"), "row 2 .*3 numbers"),
        (listed("[1, 2]", "[1, 2]", "[1, 2"), "row 3 .*not closed"),
        (CLEAN.replace("0.125", "x"), "row 2 .*column 'e1'"),
        (CLEAN.replace("0.125", ""), "row 2 .*missing"),
        (CLEAN.replace("0.125", "1e60"), "row 2 .*infinite"),
        (CLEAN.replace("0.125", "0,125"), "line 3: 5 cells"),
        (CLEAN.replace("7,NA,", "7,"), "line 3: 3 cells"),
        (CLEAN.replace("e1", "e2"), "skip number 1"),
        (CLEAN.replace("identity", "sex"), "more than one column"),
        (CLEAN[:-3], "line 4"),
        (CLEAN + "Total,,-1,2.875\n", "line 5: this looks like a row of totals"),
        ("", "empty"),
        ("a,b\n", "no rows"),
    ],
)
def test_a_broken_csv_names_the_place_and_cause(tmp_path, content, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        read_table(written(tmp_path, content)).load()


def test_spreadsheet_dates_become_ranges_again():
    table = read_table({"embedding": np.eye(4), "age": ["03-Sep", "Oct-19", "20-29", "3-9"]})
    with pytest.warns(dvpf.DvpfWarning, match="spreadsheet"):
        assert labels_of(table, "age") == ["3-9", "10-19", "20-29", "3-9"]


def test_a_dataset_keeps_its_selection_and_class_names():
    dataset = datasets.Dataset.from_dict({"embedding": X.tolist(), "sex": [0, 1, 1]})
    table = read_table(dataset.cast_column("sex", datasets.ClassLabel(names=["m", "f"])).select([2, 0]))
    np.testing.assert_array_equal(table.load(), X[[2, 0]])
    assert labels_of(table, "sex") == ["f", "m"]


def test_a_hub_id_goes_through_load_dataset(monkeypatch):
    asked = []
    dataset = datasets.Dataset.from_dict({"embedding": X.tolist()})
    monkeypatch.setattr(datasets, "load_dataset", lambda *names, split: asked.append((*names, split)) or dataset)
    assert len(read_table("someone/faces:small:test")) == 3 and asked == [("someone/faces", "small", "test")]


@pytest.mark.parametrize("suffix", [".parquet", ".npy", ".npz", ".safetensors", ".jsonl"])
def test_truncated_and_pickled_files_are_refused(tmp_path, suffix):
    path = tmp_path / f"z{suffix}"
    write_vectors(path, Vectors([X], X.shape, {}, {}))
    for content in (path.read_bytes()[:-9], pickle.dumps(X), b""):
        path.write_bytes(content)
        with pytest.raises(dvpf.DvpfError, match=path.name):
            read_table(path).load()


def test_limits():
    with pytest.raises(dvpf.DvpfError, match="16,384"):
        read_table(np.zeros((1, 20_000)))


def test_shards_of_different_splits_are_not_merged(tmp_path):
    for name in ("part-0", "part-1"):
        frame(people(5)).to_parquet(tmp_path / f"{name}.parquet")
    assert len(read_table(tmp_path)) == 20
    for name in ("train", "test"):
        frame(people(5)).to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(dvpf.DvpfError, match="several splits"):
        read_table(tmp_path)


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=6))
def test_printed_vectors_parse_back(values):
    for printed in (str(values), np.array2string(np.array(values), precision=20), ",".join(map(str, values))):
        assert parse_vector(printed, "here") == pytest.approx(values, abs=1e-12)


PIECES = [
    *',;\t\n\r"[]{}:.-e0179 #',
    "embedding",
    "e0",
    "e1",
    "sep=",
    "null",
    "\0",
    "\u00b2",
    "9" * 30,
    '{"embedding":',
    "\\ud800",
]


@given(st.one_of(st.binary(max_size=40), st.lists(st.sampled_from(PIECES), max_size=30).map("".join)))
@pytest.mark.parametrize("name", ["f.csv", "f.jsonl", "f.npy", "f.npz", "pairs.txt", "idx"])
def test_fuzzed_files_give_finite_data_or_a_clear_error(tmp_path, name, content):
    path = written(tmp_path, content, name)
    with suppress(dvpf.DvpfError):
        found = (
            read_idx(path, 1)
            if name == "idx"
            else read_pairs(path).first
            if name == "pairs.txt"
            else read_table(path).load()
        )
        assert len(found) and np.isfinite(found).all()


def test_headers_and_indexes_of_numpy_and_pandas(tmp_path):
    np.savetxt(tmp_path / "a.csv", X, delimiter=",", header="e0,e1")
    pd.DataFrame(X).to_csv(tmp_path / "b.csv", header=False)
    for source in (tmp_path / "a.csv", tmp_path / "b.csv", pd.DataFrame({"embedding": list(torch.tensor(X))})):
        np.testing.assert_array_equal(read_table(source).load(), X)
    with pytest.raises(dvpf.DvpfError, match="a record, not a header"):
        read_table(written(tmp_path, "file,sex,,,\n" + "a.jpg,m,0.5,1.5,2.5\n" * 3))


def test_a_list_beside_numbered_columns_is_ambiguous(tmp_path):
    path = written(tmp_path, 'box,e0,e1\n"[1, 2, 3]",0.5,2\n')
    with pytest.raises(dvpf.DvpfError, match="--column"):
        read_table(path)
    assert read_table(path, column="e").load().tolist() == [[0.5, 2]]


def test_shards_go_in_natural_order(tmp_path):
    for number in range(12):
        frame({"embedding": [[number]]}).to_parquet(tmp_path / f"part-{number}.parquet")
    assert read_table(tmp_path).load()[:, 0].tolist() == list(range(12))


def test_a_list_of_tensors_with_gradients_is_read_as_their_stack():
    rows = [torch.tensor(row, requires_grad=True) for row in X]
    np.testing.assert_array_equal(read_table(rows).load(), read_table(torch.stack(rows)).load())
