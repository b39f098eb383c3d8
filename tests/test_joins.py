import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dvpf
from dvpf.data.readers import read_table
from support import BRIEF, X, labels_of, people, record, written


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


ROWS = 30
FILES = [f"set/{n:05d}.jpg" for n in range(ROWS)]
SEX = [("f", "m", "x")[n * n % 7 % 3] for n in range(ROWS)]
VECTORS = np.random.default_rng(0).standard_normal((ROWS, 3), np.float32)
IDS = np.arange(ROWS) * 3 + 100


def saved(folder, name, write):
    write(folder / name)
    return folder / name


KEYED_LABELS = {
    "a file column": lambda t, d: saved(d, "l.csv", lambda p: t[["file", "sex"]].to_csv(p, index=False)),
    "an unnamed index": lambda t, d: saved(d, "l.csv", t.set_index(t.file.rename(None))[["sex"]].to_csv),
    "no header": lambda t, d: saved(d, "l.csv", lambda p: t[["file", "sex"]].to_csv(p, index=False, header=False)),
    "spaces": lambda t, d: saved(
        d, "l.txt", lambda p: t[["file", "sex"]].to_csv(p, index=False, header=False, sep=" ")
    ),
    "CelebA's list": lambda t, d: written(
        d, f"{ROWS}\nsex hat\n" + "".join(f"{f}  {s} -1\n" for f, s in zip(t.file, t.sex, strict=True)), "l.txt"
    ),
    "stems under another name": lambda t, d: pd.DataFrame({"picture": [f[4:-4] for f in t.file], "sex": t.sex.values}),
    "numbers under another name": lambda t, d: pd.DataFrame({"record": t.id.values, "sex": t.sex.values}),
    "a Parquet index": lambda t, d: saved(d, "l.parquet", t.set_index(t.file.rename(None))[["sex"]].to_parquet),
    "Feather": lambda t, d: saved(d, "l.feather", t[["file", "sex"]].reset_index(drop=True).to_feather),
    "a series": lambda t, d: t.set_index("file").sex,
    "a mapping": lambda t, d: dict(zip(t.file, t.sex, strict=True)),
    "a JSON object": lambda t, d: saved(d, "l.json", t.set_index("file").sex.to_json),
    "pandas' JSON": lambda t, d: saved(d, "l.json", t.set_index("file")[["sex"]].to_json),
    "polars": lambda t, d: pl.DataFrame({"file": t.file.tolist(), "sex": t.sex.tolist()}),
}


@pytest.mark.parametrize("form", KEYED_LABELS)
@settings(max_examples=5)
@given(st.permutations(range(ROWS)))
def test_shuffling_keyed_labels_never_changes_them(tmp_path, form, order):
    labels = KEYED_LABELS[form](pd.DataFrame({"file": FILES, "id": IDS, "sex": SEX}).iloc[order], tmp_path)
    table = read_table({"embedding": VECTORS, "file": FILES, "id": IDS}, labels=labels, label_name="sex")
    assert labels_of(table, "sex") == SEX and "position" not in table.joins[0]


@pytest.mark.parametrize("index", [FILES, range(ROWS), IDS])
def test_both_sides_may_be_keyed_by_an_index(tmp_path, index):
    rows = saved(tmp_path, "x.csv", pd.DataFrame(VECTORS, index=index).to_csv)
    labels = saved(tmp_path, "l.csv", pd.DataFrame({"sex": SEX}, index=index).sample(frac=1, random_state=0).to_csv)
    table = read_table(rows, labels=labels)
    assert labels_of(table, "sex") == SEX and np.allclose(table.load(), VECTORS)


@pytest.mark.parametrize("lines", [SEX, ["0", "1", "1"] * 10, ["1", "0", "0"] * 10, ["East Asian", "White"] * 15])
def test_a_headerless_list_keeps_its_first_label(tmp_path, lines):
    assert (
        labels_of(read_table(VECTORS, labels=written(tmp_path, "\n".join(lines), "l.txt"), label_name="s"), "s")
        == lines
    )


def test_keys_that_do_not_match_are_not_replaced_by_position():
    with pytest.raises(dvpf.DvpfError, match="the two do not match"):
        read_table({"embedding": VECTORS, "file": FILES}, labels={"name": [f"p{n}" for n in IDS], "sex": SEX})


def test_two_files_never_share_one_label_row():
    with pytest.raises(dvpf.DvpfError, match=r"for both 'train/1\.jpg' and 'val/1\.jpg'"):
        read_table({"embedding": X[:2], "file": ["train/1.jpg", "val/1.jpg"]}, labels={"file": ["1.jpg"], "sex": ["m"]})


@pytest.mark.usefixtures("brief_attacks")
def test_runs_and_audits_record_how_labels_were_joined(tmp_path):
    rows = people(60)
    dvpf.train(rows["embedding"], "group", labels=rows["group"], recipe=BRIEF, epochs=0, output_dir=tmp_path)
    metrics = dvpf.audit(rows["embedding"], "group", labels=rows["group"], quick=True)
    assert (
        record(tmp_path)["labels_joined"]
        == metrics["data"]["labels_joined"]
        == ["the labels to the array: by position"]
    )
