"""Nothing is overwritten, shared between writers, or loaded damaged."""

import os
import shutil

import numpy as np
import pytest
from transformers import AutoModel

import dvpf
from dvpf.data.atomic import scratch_prefix
from dvpf.data.outputs import locked_folder, output_file
from support import TINY, frame, people, pictures, written


@pytest.mark.parametrize("spelling", ["tilde", "link", "hard link", "shard"])
def test_an_input_is_never_the_output(run, tmp_path, monkeypatch, spelling):
    monkeypatch.setenv("HOME", str(tmp_path))
    frame(people(5)).to_parquet(raw := tmp_path / "raw.parquet")
    source = {"tilde": "~/raw.parquet", "shard": tmp_path}.get(spelling, tmp_path / "other.parquet")
    if "link" in spelling:
        (os.symlink if spelling == "link" else os.link)(raw, source)
    with pytest.raises(dvpf.DvpfError, match="also an input"):
        dvpf.apply(run, source, raw, overwrite=True)


def test_a_side_file_is_guarded_too(tmp_path, backbone):
    labels = written(tmp_path, "s\n" + "a\n" * 120, "x.npy.labels.csv")
    with pytest.raises(dvpf.DvpfError, match="also an input"):
        dvpf.embed(pictures(), tmp_path / "x.npy", backbone=backbone, labels=labels, overwrite=True)


def test_a_second_writer_is_refused(run, tmp_path):
    with locked_folder(tmp_path / "run"), pytest.raises(dvpf.DvpfError, match="Another process"):
        dvpf.train(people(), "group", recipe=TINY, output_dir=tmp_path / "run")
    with output_file(tmp_path / "z.npy", overwrite=False), pytest.raises(dvpf.DvpfError, match="Another process"):
        dvpf.apply(run, people(), tmp_path / "z.npy")
    assert not list(tmp_path.iterdir())


def test_a_rerun_clears_the_partial_vectors_of_a_killed_one(run, tmp_path):
    own, other = (tmp_path / f"{scratch_prefix(tmp_path / name)}killed" for name in ("z.safetensors", "y.npy"))
    own.mkdir(), other.mkdir()
    dvpf.apply(run, people(), tmp_path / "z.safetensors")
    assert not own.exists() and other.exists()
    assert (tmp_path / "z.safetensors").stat().st_mode == written(tmp_path, "").stat().st_mode


def test_weights_are_checked_and_are_as_readable_as_their_neighbours(run, tmp_path):
    assert len({path.stat().st_mode for path in run.rglob("*") if path.is_file()}) == 1
    assert AutoModel.from_pretrained(run, dtype="bfloat16")(np.ones((1, 12))).z.shape == (1, 4)
    weights = shutil.copytree(run, tmp_path / "run") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8] + bytes(8))
    with pytest.raises(dvpf.DvpfError, match="checksum"):
        dvpf.apply(tmp_path / "run", people())


def test_resume_checks_where_the_run_started_from(run, tmp_path):
    options = {"data": people(), "sensitive": "group", "model": "genpf", "recipe": TINY, "resume": True}
    dvpf.train(**options, seed=1, output_dir=tmp_path / "other")
    dvpf.train(**options, init_from=run, output_dir=tmp_path / "run")
    with pytest.raises(dvpf.DvpfError, match="different init_from"):
        dvpf.train(**options, init_from=tmp_path / "other", output_dir=tmp_path / "run")
    with pytest.raises(dvpf.DvpfError, match="different backbone"):
        dvpf.train(**options, seed=1, backbone="some model", output_dir=tmp_path / "other")


@pytest.mark.usefixtures("brief_attacks")
def test_a_run_does_not_claim_to_know_rows_that_its_start_did_not_record(run, tmp_path):
    AutoModel.from_pretrained(run).save_pretrained(tmp_path / "bare")
    funnel = dvpf.train(people(seed=1), "group", recipe=TINY, init_from=tmp_path / "bare", output_dir=tmp_path / "run")
    assert "no record of its training rows" in " ".join(
        dvpf.audit(people(40), "group", funnel=funnel, quick=True)["warnings"]
    )
