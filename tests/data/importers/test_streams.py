"""Streams, columns, torch data sets and tensors give the rows that an array gives."""

import tempfile

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset

import dvpf
from dvpf.data.importers import streams
from dvpf.data.readers import read_table, read_tables, training_splits
from support import X

SEX = ["f", "m", "f"]


class Items(torch.utils.data.Dataset):
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index % len(self)]  # never an IndexError


class Once(torch.utils.data.IterableDataset):
    def __init__(self, items):
        self.items = iter(items)

    def __iter__(self):
        return self.items


def with_gradients():
    return [torch.tensor(row, requires_grad=True) * 1 for row in X]


def values(table, name):
    return table.column(name).to_pylist()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(streams, "_ROWS_PER_BATCH", 2)


@pytest.fixture(scope="module")
def rows():
    return datasets.Dataset.from_dict({"embedding": X, "sex": SEX}).class_encode_column("sex")


@pytest.mark.parametrize("form", [None, "torch", "arrow", "pandas"])
def test_a_stream_gives_its_vectors_and_class_names(rows, form):
    stream = rows.to_iterable_dataset().with_format(form)
    for data in (stream, datasets.IterableDatasetDict(train=stream)):
        table = read_table(data)
        np.testing.assert_array_equal(table.load(), X)
        assert values(table, "sex") == SEX


def test_a_mapped_stream_runs_once(rows):
    calls = []

    def negate(row):
        calls.append(row)
        return {"embedding": -torch.tensor(row["embedding"], requires_grad=True)}

    table = read_table(rows.to_iterable_dataset().map(negate))
    for _ in range(2):
        np.testing.assert_array_equal(table.load(), -X)
    assert len(calls) == 3 and values(table, "sex") == [0, 1, 0]


def test_images_come_from_streams_columns_and_pairs():
    images = [Image.new("RGB", (5, 4), (n, 0, 9)) for n in range(3)]
    rows = datasets.Dataset.from_dict({"image": images}).rename_column("image", "photo")
    stream = rows.rename_column("photo", "image").to_iterable_dataset()
    due = np.stack(images).transpose(0, 3, 1, 2)
    pairs = Items(zip(images, SEX, strict=True)), TensorDataset(torch.tensor(due) / 255, torch.arange(3))
    for data in (stream, stream.map(lambda row: row), stream["image"], rows["photo"], *pairs):
        np.testing.assert_array_equal(read_table(data).load(), due)


def test_a_column_may_begin_with_gaps_and_an_array_may_be_reused():
    def items():
        reused = np.empty_like(X[0])
        for x, extra in zip(X, [{"sex": None, "age": 1}, {"age": 2}, {"sex": "f", "age": 2.5}], strict=True):
            reused[:] = x
            yield {"embedding": reused, **extra}

    table = read_table(Once(items()))
    np.testing.assert_array_equal(table.load(), X)
    assert (values(table, "sex"), values(table, "age")) == ([None, None, "f"], [1, 2, 2.5])


def test_the_rows_wait_neither_in_memory_nor_in_a_file_that_others_could_open(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = pa.total_allocated_bytes()
    table = read_table(Once(np.full(10_000, n + 0.5, "float32") for n in range(100)))
    assert pa.total_allocated_bytes() - before < 400_000 and list(tmp_path.iterdir()) == []
    assert table.load()[:, -1].tolist() == [n + 0.5 for n in range(100)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Once([]), "no rows.*make it anew"),
        (Once(1 / n for n in [0]), "cannot be read .ZeroDivisionError"),
        (Items([(X[0], 0), (X[0], 1), (X[0], "f")]), "changes the type"),
        (Items([(X[0], 0, 1)]), "row 1 .* Yield a dict"),
        (Items([(X[0], np.eye(2)[0])]), "Yield a dict"),
        (Items([X[0], X[1], X[2] * np.nan]), "row 3"),
        (Items([X[0], X[1], X[2][1:]]), "row 3"),
        (DataLoader(Items(X)), "Give its `dataset`"),
    ],
)
def test_bad_rows_are_refused(data, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        read_table(data).load()


@pytest.mark.parametrize("form", [None, "torch", "numpy"])
def test_columns_give_the_rows_as_selected_and_the_class_names(rows, form):
    rows = rows.rename_column("embedding", "x").select([1, 0]).with_format(form)
    given = (
        read_table(rows["x"], labels=rows["sex"], label_name="sex"),
        read_table({"x": rows["x"], "sex": rows["sex"]}),
    )
    for table in given:
        np.testing.assert_array_equal(table.load(), X[[1, 0]])
        assert values(table, "sex") == ["m", "f"]


def test_a_field_inside_a_column():
    rows = datasets.Dataset.from_list([{"face": {"x": x, "sex": sex}} for x, sex in zip(X, SEX, strict=True)])
    table = read_table(rows["face"]["x"], labels=rows["face"]["sex"])
    np.testing.assert_array_equal(table.load(), X)
    assert values(table, "label") == SEX


def test_labels_are_not_taken_from_a_second_pass_over_a_stream(rows):
    stream = rows.to_iterable_dataset()
    for data, labels in ((stream["embedding"], stream["sex"]), ({"embedding": X, "sex": stream["sex"]}, None)):
        with pytest.raises(dvpf.DvpfError, match="whole stream"):
            read_table(data, labels=labels)


@pytest.mark.parametrize(
    "data",
    [
        TensorDataset(torch.tensor(X, requires_grad=True), torch.tensor([0, 1, 0])),
        Subset(TensorDataset(torch.tensor(X[::-1].copy()), torch.tensor([[0], [1], [0]])), [2, 1, 0]),
        Items([list(x), n % 2] for n, x in enumerate(X)),
        Items((x, {"sex": n % 2}) for n, x in enumerate(X)),
        Items({"inputs": x, "sex": torch.tensor(n % 2)} for n, x in enumerate(with_gradients())),
    ],
)
def test_a_torch_data_set_gives_its_label_under_the_name_that_is_asked_for(data):
    [table] = read_tables([read_table(data)], None, label_name="sex")
    np.testing.assert_array_equal(table.load(), X)
    assert list(table.columns) == ["sex"] and values(table, "sex") == [0, 1, 0]


def test_given_labels_leave_a_pairs_label_its_own_name():
    [table] = read_tables(TensorDataset(torch.tensor(X), torch.arange(3)), None, np.array(SEX), "sex")
    assert (values(table, "sex"), values(table, "label")) == (SEX, [0, 1, 2])


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda rows: [row[None] for row in rows],
        lambda rows: [list(row) for row in rows],
        lambda rows: {"embedding": [list(row) for row in rows]},
        lambda rows: {"embedding": rows},
        lambda rows: pd.DataFrame({"embedding": pd.Series(rows, dtype=object)}),
    ],
)
def test_tensors_with_gradients(form):
    [table] = read_tables(form(with_gradients()), None, SEX)
    np.testing.assert_array_equal(table.load(), X)
    assert values(table, "label") == SEX


@pytest.mark.parametrize("kind", [datasets.DatasetDict, datasets.IterableDatasetDict])
def test_training_takes_the_train_and_validation_splits_and_never_the_test_split(kind):
    full = kind(test="t", validation="v", train="a")
    assert training_splits(full, None) == training_splits(full, []) == ("a", "v")
    assert training_splits(full, "mine") == ("a", "mine")
    assert training_splits(kind(train="a", test="t"), None) == training_splits(kind(only="a"), None) == ("a", None)
    assert training_splits([full, "b", kind(train="c", validation="w")], None) == (["a", "b", "c"], ["v", "w"])
    assert training_splits(columns := {"train": X}, None)[0] is columns
    for data in (kind(test="t"), kind(validation="v", test="t"), kind(a="a", b="b")):
        with pytest.raises(dvpf.DvpfError, match="no split 'train'"):
            training_splits(data, None)


@pytest.mark.slow
def test_every_form_trains_the_same_funnel_and_gives_the_same_releases():
    x = np.random.default_rng(0).normal(size=(600, 16)).astype("float32")
    sex = (x[:, 0] > 0).astype(int)
    rows = datasets.Dataset.from_dict({"embedding": x, "sex": sex})
    stream, pairs = rows.to_iterable_dataset(), TensorDataset(torch.tensor(x), torch.tensor(sex))
    forms = rows, datasets.IterableDatasetDict(train=stream, test=None), pairs
    funnels = [dvpf.train(data, "sex", recipe="linear", latent_dim=8, epochs=0) for data in forms]
    due = dvpf.apply(funnels[0], x)
    for funnel, data in zip(funnels, (rows["embedding"], stream, pairs), strict=True):
        np.testing.assert_allclose(dvpf.apply(funnel, data), due, atol=1e-5)
