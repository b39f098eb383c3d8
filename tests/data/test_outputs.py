"""Nothing is overwritten, shared between writers, or loaded damaged."""

import errno
import os
import shutil

import numpy as np
import pytest
from transformers import AutoModel

import dvpf
from dvpf.data.atomic import scratch_prefix
from dvpf.data.outputs import locked_folder, output_file
from support import TINY, frame, people, pictures, save_photo, written


@pytest.mark.parametrize("spelling", ["tilde", "link", "hard link", "shard"])
def test_an_input_is_never_the_output(run, tmp_path, monkeypatch, spelling):
    monkeypatch.setenv("HOME", str(tmp_path))
    frame(people(5)).to_parquet(raw := tmp_path / "raw.parquet")
    source = {"tilde": "~/raw.parquet", "shard": tmp_path}.get(spelling, tmp_path / "other.parquet")
    if "link" in spelling:
        (os.symlink if spelling == "link" else os.link)(raw, source)
    with pytest.raises(dvpf.DvpfError, match="also an input"):
        dvpf.apply(run, source, raw, overwrite=True)


@pytest.mark.parametrize("name", ["z.parquet", "Z.PARQUET", "../link/z.parquet"])
def test_an_output_never_becomes_a_shard_of_its_input(run, tmp_path, name):
    (shards := tmp_path / "shards").mkdir()
    (tmp_path / "link").symlink_to(shards)
    frame(people(5)).to_parquet(shards / "part-0.parquet")
    with pytest.raises(dvpf.DvpfError, match="would be read as part of it"):
        dvpf.apply(run, shards, shards / name)
    dvpf.apply(run, shards, shards / "below/z.parquet")
    assert len(dvpf.apply(run, shards)) == 10


@pytest.mark.parametrize("name", ["faces.parquet", "metadata.csv"])
def test_an_output_never_takes_the_place_of_a_folders_photos_or_labels(tmp_path, name):
    save_photo(tmp_path / "a.png")
    with pytest.raises(dvpf.DvpfError, match="would be read as part of it"):
        dvpf.embed(tmp_path, tmp_path / name, backbone=lambda pixels: pixels[:, :, 0, 0])


def test_an_output_may_lie_in_a_folder_of_labels(tmp_path):
    written(tmp_path, "a-1 a\n", "utt2spk")
    with output_file(tmp_path / "z.parquet", overwrite=False, inputs=[tmp_path]) as target:
        assert target.parent == tmp_path


def test_a_file_system_without_locks_is_written_with_a_warning(run, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with pytest.warns(dvpf.DvpfWarning, match="offers no locks"):
        dvpf.apply(run, people(5), tmp_path / "z.parquet")
    assert [path.name for path in tmp_path.iterdir()] == ["z.parquet"]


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


def test_weights_are_checked(run, tmp_path):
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
