import numpy as np
import pytest

import dvpf
from dvpf.data.readers import read_table
from support import X, labels_of, written


def test_labels_come_from_a_second_file_by_position_or_by_name(tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert labels_of(read_table(tmp_path / "x.npy", labels=written(tmp_path, "sex\nm\n f\nM\n")), "sex") == [
        "m",
        "f",
        "m",
    ]
    with pytest.raises(dvpf.DvpfError, match="2 rows of labels for the 3 rows"):
        read_table(tmp_path / "x.npy", labels=written(tmp_path, "sex\nm\nf\n"))
    by_name = written(tmp_path, "file,sex\nset\\C.JPG,c\nb.jpg,b\na.jpg,a\n")
    assert labels_of(
        read_table({"embedding": X, "file": ["a.jpg", "x/b.jpg", "c.jpg"]}, labels=by_name), "sex"
    ) == list("abc")


def test_shuffled_labels_follow_a_shared_key(tmp_path):
    rows = {"embedding": X, "id": [1, 2, 3]}
    assert labels_of(read_table(rows, labels=written(tmp_path, "id,sex\n3,c\n1,a\n2,b\n")), "sex") == list("abc")
    with pytest.raises(dvpf.DvpfError, match="disagree in column 'id'"):
        read_table(rows, labels=written(tmp_path, "id,sex\n3,c\n1,a\n1,b\n"))
