import csv
import errno

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import dvpf
from dvpf.data import writers
from dvpf.data.importers import text
from dvpf.data.importers.arrow import as_column
from dvpf.data.readers import read_labels, read_table
from dvpf.data.writers import Vectors, write_vectors
from support import X, written


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".tsv", ".jsonl", ".npy", ".npz", ".safetensors", ""])
def test_every_format_round_trips_with_its_stamp(tmp_path, suffix):
    x, names = np.random.default_rng(0).standard_normal((4, 3), np.float32), ["007", "=1+1", 'é, "x"', "NA"]
    columns, stamp = {} if suffix == ".npy" else {"file": as_column(names)}, {"funnel": {"fingerprint": "abc"}}
    write_vectors(tmp_path / f"z{suffix}", Vectors([x[:3], x[3:]], x.shape, columns, stamp))
    table = read_table(tmp_path / f"z{suffix}")
    np.testing.assert_array_equal(table.load(), x)
    assert table.stamp["funnel"] == stamp["funnel"]
    assert {name: column.to_pylist() for name, column in table.columns.items()} == dict.fromkeys(columns, names)


@given(st.text("='+-@a1. \t", min_size=1).filter(lambda cell: cell == cell.strip()))
@example("=cmd|' /C calc'!A0")
def test_written_text_stays_text_in_a_spreadsheet(tmp_path, cell):
    writers.write_list(tmp_path / "list.csv", ["name", "note"], [[cell, "x"]])
    stored = list(csv.reader((tmp_path / "list.csv").read_text().splitlines()))[1][0]
    assert stored[0] not in "=+-@" or text.is_number(stored)
    columns = read_labels(tmp_path / "list.csv").columns
    assert [column.to_pylist() for column in columns.values()] == [[cell], ["x"]]


def test_a_full_disk_leaves_the_old_output_and_nothing_else(tmp_path):
    def chunks():
        yield X
        raise OSError(errno.ENOSPC, "No space left on device")

    target = written(tmp_path, "old", "z.npy")
    with pytest.raises(dvpf.DvpfError, match="No space left"):
        write_vectors(target, Vectors(chunks(), (6, 2), {}, {}))
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "old"
