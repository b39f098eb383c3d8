import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dvpf
from dvpf.data.importers.protocols import read_protocol
from dvpf.data.names import locate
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


ORDER = np.random.default_rng(0).permutation(ROWS)


@pytest.mark.parametrize(("slip", "message"), [(9999, "no row for 100"), (103, "2 rows for"), (None, "no row for 100")])
def test_a_slip_in_a_numeric_key_never_leads_to_position(slip, message):
    labels = pd.DataFrame({"photo_number": [slip, *IDS[1:]], "sex": SEX}).iloc[ORDER].reset_index(drop=True)
    with pytest.raises(dvpf.DvpfError, match=message):
        read_table({"embedding": VECTORS, "picture": IDS}, labels=labels)


@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_join_a_bare_array_only_if_they_say_what_they_are(tmp_path, first):
    labels = pd.DataFrame({"row": ORDER + first, "sex": np.array(SEX)[ORDER]})
    assert labels_of(read_table(VECTORS, labels=labels), "sex") == SEX
    rows = {"embedding": VECTORS, "row": ORDER + first}
    assert labels_of(read_table(rows, labels=SEX, label_name="sex"), "sex") == labels.sex.tolist()
    for name in ("id", ""):
        path = written(tmp_path, labels.rename(columns={"row": name}).to_csv(index=False))
        with pytest.raises(dvpf.DvpfError, match=r"shuffled row numbers.*call that column 'row'"):
            read_table(VECTORS, labels=path)


SPEAKERS = ["id10001", "id10002", "id10001", "id10003"]
UTTERANCES = [f"{speaker}-x_Y-z-0000{n}" for n, speaker in enumerate(SPEAKERS)]
RECORDINGS = [f"{speaker}/x_Y-z/0000{n}.wav" for n, speaker in enumerate(SPEAKERS)]


def test_kaldi_maps_join_alone_together_or_as_a_folder(tmp_path):
    rows = {"embedding": VECTORS[:4], "utterance": ["a", "b", "c", "d"]}
    maps = [written(tmp_path, "d 7\nc 19\nb 26\na 19\n", "utt2spk"), written(tmp_path, "7 f\n19 m\n26 f", "spk2gender")]
    for labels in (maps, tmp_path):
        table = read_table(rows, labels=labels)
        assert (labels_of(table, "identity"), labels_of(table, "gender")) == (["19", "26", "19", "7"], list("mfmf"))
    inverse = written(tmp_path, "7 d\n19 a c\n26 b", "spk2utt")
    assert labels_of(read_table(rows, labels=inverse), "identity") == ["19", "26", "19", "7"]
    for keyed in ({"speaker": [19, 26, 19, 7]}, {"file": ["19-1", "26-1", "19-2", "7-1"]}):
        assert labels_of(read_table({"embedding": VECTORS[:4], **keyed}, labels=maps[1]), "gender") == list("mfmf")


@pytest.mark.parametrize("names", [UTTERANCES, RECORDINGS])
def test_voxceleb_lists_find_kaldi_names_and_paths(tmp_path, names):
    table = read_table({"embedding": VECTORS[:4], "utterance": names})
    meta = written(tmp_path, "VoxCeleb1 ID\tName\tGender\nid10003\tC\tf\nid10002\tB\tf\nid10001\tA\tm\n")
    with pytest.warns(dvpf.DvpfWarning, match="'VoxCeleb1 ID' .* --identity"):
        assert labels_of(read_table(table, labels=meta), "gender") == list("mfmf")
    for listed, line in (
        (RECORDINGS, "1 {0} {2}\n0 {0} {3}"),
        (UTTERANCES, "1 {0} {2}\n0 {0} {3}"),
        (UTTERANCES, "{0} {2} target\n{0} {3} nontarget"),
        (UTTERANCES, "enrol test target\n{0} {2} 1\n{0} {3} 0"),
    ):
        protocol = read_protocol(written(tmp_path, line.format(*listed), "trials"))
        assert locate(protocol.files, table.names_like(protocol.files), "the table").tolist() == [0, 2, 3]
        assert protocol.same.tolist() == [True, False]
