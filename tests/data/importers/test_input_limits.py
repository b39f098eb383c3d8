"""Small files that would take much time or memory are refused, and real ones of their kind are read."""

import gzip
import os
import tracemalloc

import numpy as np
import pytest
import yaml

import dvpf
from dvpf.audit.gate import read_policy
from dvpf.data.importers import text
from dvpf.data.importers.yaml_files import read_yaml
from dvpf.data.readers import read_table
from support import written

LISTS = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(11))
MERGES = "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(14))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("leakage: " + "[" * 5000 + "]" * 5000, "line 1: .* more than 32 deep"),
        ("leakage: &self [*self]", "more than 32 deep"),
        ("a0: &a0 [1]\n" + LISTS, "aliases repeat this"),
        ("a0: &a0 {}\n" + MERGES, "aliases repeat this"),
        (f"a: &a {'x' * 30_000}\nb: [*a, *a]", "aliases repeat this"),
        ("#" * 70_000, "more than 65,536 bytes"),
        ("leakage: 2025-13-01", "not valid YAML"),
        ("leakage: \x07", "not valid YAML"),
        ("", "sets no limit"),
        ("# later\n", "sets no limit"),
        ("- leakage", "it must hold lines of the form"),
        ("leakage: 0.1", "leakage must hold lines of the form"),
    ],
    ids=lambda value: value[:14],
)
def test_a_policy_is_refused_in_plain_words(tmp_path, content, message):
    with pytest.raises(dvpf.DvpfError, match=rf"policy\.yaml.*{message}"):
        read_policy(written(tmp_path, content, "policy.yaml"))


def test_harmless_aliases_load(tmp_path):
    widths = [64, 32]
    settings = {"encoder_hidden": widths, "decoder_hidden": widths}
    assert "*" in (dumped := yaml.safe_dump(settings))
    assert read_yaml(written(tmp_path, dumped, "recipe.yaml")) == settings


@pytest.mark.slow
def test_the_widest_table_is_read_and_a_wider_one_is_refused_at_its_first_line(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 20_000)).round(3)
    np.savetxt(tmp_path / "rows.csv", x[:, :16_384], "%.3f", ",")
    np.testing.assert_allclose(read_table(tmp_path / "rows.csv").load(), x[:, :16_384], atol=1e-6)
    np.savetxt(tmp_path / "rows.csv", x, "%.3f", ",")
    with pytest.raises(dvpf.DvpfError, match=r"line 1: 20,000 cells.* transposed"):
        read_table(tmp_path / "rows.csv")


@pytest.mark.parametrize("name", ["rows.csv.gz", "rows.jsonl.gz", "rows.csv"])
def test_a_gzip_bomb_is_refused_without_being_held(tmp_path, name):
    path = written(tmp_path, gzip.compress(b"0.5,0.5\n" * 2**17) * 500, name)
    tracemalloc.start()
    try:
        with pytest.raises(dvpf.DvpfError, match="the limit for a gzipped file"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_real_embeddings_are_within_the_ratio_but_not_of_any_size(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "GZIP_BYTES_AT_ANY_RATIO", 0)
    x = np.random.default_rng(0).normal(size=(100, 64)).astype(np.float32)
    np.savetxt(path := tmp_path / "rows.csv.gz", x, delimiter=",")
    np.testing.assert_array_equal(read_table(path).load(), x)
    monkeypatch.setattr(text, "MAX_GZIP_BYTES", 1000)
    with pytest.raises(dvpf.DvpfError, match="more than 1,000 bytes"):
        read_table(path)


def test_a_device_is_not_read():
    with pytest.raises(dvpf.DvpfError, match="a pipe or a device"):
        read_policy(os.devnull)
