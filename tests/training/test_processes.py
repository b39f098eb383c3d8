"""Several ranks, kills and interruptions."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.svm import SVC
from transformers import AutoModel

import dvpf
from building_blocks import trained_with_fixed_noise
from dvpf.data import batches
from dvpf.data.readers import read_table
from dvpf.inference.loading import best_device, load_funnel
from dvpf.models.backbone import Backbone, BackboneConfig
from dvpf.training import checkpoint, run_folder
from dvpf.training.loop import Loop
from support import (
    BRIEF,
    FOLDED,
    FULL_PRECISION_FIT,
    ROOT,
    TINY,
    faces,
    people,
    pictures,
    python,
    same_weights,
    write_job,
)

# OpenMP reads its settings when torch loads, so the import is cut short at the next heavy library.
UP_TO_TORCH = """
import contextlib, sys
sys.modules["transformers"] = None
with contextlib.suppress(ImportError):
    import dvpf
import torch
"""


def launch(*arguments, precision="no"):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", port]
    environment = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    launcher = "from accelerate.commands.launch import main; main()"
    return python("-c", launcher, *options, "--mixed_precision", precision, *arguments, **environment)


@pytest.mark.slow
def test_two_ranks_end_with_the_same_weights_and_one_ranks_quality(tmp_path):
    Backbone(BackboneConfig(family="timm", architecture="test_resnet", image_size=[32, 32])).save_pretrained(
        tmp_path / "backbone"
    )
    launch(ROOT / "tests/helpers/two_ranks.py", tmp_path)
    assert [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in (0, 1)] == [[2, "gloo"]] * 2
    alone = trained_with_fixed_noise(tmp_path / "one", 64)
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"fixed-{rank}.pt"), alone, atol=2e-5, rtol=0)
    np.testing.assert_array_equal(np.load(tmp_path / "weights-0.npy"), np.load(tmp_path / "weights-1.npy"))
    np.testing.assert_allclose(*(np.load(tmp_path / f"projection-{rank}.npy") for rank in (0, 1)), atol=1e-5)
    np.testing.assert_allclose(
        np.load(tmp_path / "z.npy"), dvpf.apply(tmp_path / "genpf", np.ones((9000, 12)), seed=1), atol=1e-5
    )
    dvpf.embed(pictures(), tmp_path / "alone.parquet", backbone=tmp_path / "backbone")
    np.testing.assert_allclose(
        *(read_table(tmp_path / name).load() for name in ("x.parquet", "alone.parquet")), atol=1e-4
    )

    unseen = people(2000, 1, seed=1)

    def readings(funnel):
        z = dvpf.apply(funnel, unseen, seed=0)
        return [
            SVC().fit(z[:1000], unseen[name][:1000]).score(z[1000:], unseen[name][1000:]) for name in ("task", "group")
        ]

    alone = dvpf.train(people(1000), "group", utility="task", epochs=40, batch_size=256)
    assert readings(tmp_path / "quality") == pytest.approx(readings(alone), abs=0.06)
    assert readings(tmp_path / "projection")[1] < 0.6
    assert readings(tmp_path / "mixture")[1] < 0.6
    with mock.patch.multiple(batches, IN_MEMORY_BYTES=0, SHARD_BYTES=40_000):
        alone = dvpf.train(people(1000), "group", epochs=1, unlabelled=people(300, seed=2), recipe=FOLDED)
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path / "mixture").roots, alone.roots, atol=1e-3, rtol=0)

    rows = faces(1500, width=32)
    with mock.patch.multiple(batches, IN_MEMORY_BYTES=0, SHARD_BYTES=40_000):
        alone = dvpf.train(rows, blind=True, blocks=2, recipe=FULL_PRECISION_FIT)
    together, single = (dvpf.apply(funnel, rows["embedding"][:50]) for funnel in (tmp_path / "blinded", alone))
    np.testing.assert_allclose(*(dvpf.compare(z, z, blocks=2) for z in (together, single)), atol=0.02)


@pytest.mark.slow
def test_the_training_script_on_two_ranks_in_mixed_precision(tmp_path):
    launch(ROOT / "training_scripts/train.py", *write_job(tmp_path), "--output-dir", tmp_path / "run", precision="bf16")
    settings = run_folder.read_record(tmp_path / "run")["settings"]
    assert (settings["ranks"], settings["mixed_precision"]) == (2, "bf16")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("precision", ["no", "bf16", "fp16"])
@pytest.mark.slow
def test_every_model_learns_on_a_gpu(tmp_path, precision):
    python(ROOT / "tests/helpers/gpu_training.py", tmp_path, precision)


@pytest.mark.parametrize(
    ("variable", "name"), [("ACCELERATE_USE_DEEPSPEED", "DeepSpeed"), ("ACCELERATE_USE_FSDP", "FSDP")]
)
def test_a_sharding_config_is_refused(cli, run, tmp_path, monkeypatch, variable, name):
    monkeypatch.setenv(variable, "true")
    code, printed = cli("train", *write_job(tmp_path), "--output-dir", tmp_path / "run")
    assert code == 1 and f"configured for {name}" in printed and not (tmp_path / "run").exists()
    with pytest.raises(dvpf.DvpfError, match=name):
        dvpf.apply(run, people())


def test_training_says_where_it_runs(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DVPF_QUIET", "0")
    printed = cli("train", *write_job(tmp_path), "--output-dir", tmp_path / "run")[1]
    assert f"Running in 1 process on {best_device().type}." in printed


def test_a_funnel_is_loaded_onto_the_device_that_accelerate_picks(run, monkeypatch):
    def state(cpu, timeout):
        return mock.Mock(device=torch.device("cpu" if cpu else "meta"))

    monkeypatch.setattr("accelerate.PartialState", state)
    assert load_funnel(run, best_device()).device.type == "meta"
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    assert best_device().type == "cpu"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU OpenMP for its settings")
@pytest.mark.parametrize(("chosen", "spins"), [({}, 1000), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)])
def test_waiting_threads_spin_briefly_unless_the_user_chose(chosen, spins):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    done = subprocess.run(
        [sys.executable, "-c", UP_TO_TORCH],
        env={**environment, **chosen, "OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr)) == {str(spins)}


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_bits(cli, tmp_path):
    job, log = write_job(tmp_path, epochs=25), tmp_path / "killed/losses.jsonl"
    process = subprocess.Popen([sys.executable, "-m", "dvpf_cli", "train", *job, "--output-dir", log.parent])
    while process.poll() is None and not (log.exists() and log.read_bytes().count(b"\n") > 60):
        time.sleep(0.01)
    process.kill()
    assert process.wait() != 0 and not run_folder.is_finished(log.parent)
    assert "different seed" in cli("train", *job, "--output-dir", log.parent, "--resume", "--seed", 1)[1]
    assert cli("train", *job, "--output-dir", log.parent, "--resume")[0] == 0
    assert cli("train", *job, "--output-dir", tmp_path / "unbroken")[0] == 0
    for name in ("model.safetensors", "label_discriminator/model.safetensors", "losses.jsonl", "run.json"):
        assert (log.parent / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def unbroken():
    """The options of a run that saves three checkpoints or more, and its funnel."""
    options = {"recipe": {**BRIEF, "extends": "linear"}, "epochs": 30, "batch_size": 64}
    return options, dvpf.train(people(), "group", **options)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["checkpoint", "final save"])
def test_a_kill_during_a_save_loses_nothing(tmp_path, monkeypatch, unbroken, moment):
    options, expected = unbroken
    real_save, real_replace, saves = checkpoint.save_file, os.replace, iter(range(99))

    def half_written(tensors, path, metadata):
        real_save(tensors, path, metadata)
        if next(saves) == 2:
            os.truncate(path, 100)
            raise Killed

    def dies_before_the_marker(source, target):
        if target == tmp_path / "config.json":
            raise Killed
        real_replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(
            *(
                (checkpoint, "save_file", half_written)
                if moment == "checkpoint"
                else (os, "replace", dies_before_the_marker)
            )
        )
        dvpf.train(people(), "group", output_dir=tmp_path, **options)
    assert same_weights(dvpf.train(people(), "group", output_dir=tmp_path, resume=True, **options), expected)


def test_ctrl_c_saves_in_the_middle_of_an_epoch_and_says_how_to_go_on(cli, tmp_path, monkeypatch):
    arguments, real = ["train", *write_job(tmp_path), "--output-dir", tmp_path / "run"], Loop._update

    def interrupted(loop, *rest):
        if loop.progress.update == 5:
            signal.raise_signal(signal.SIGINT)
        return real(loop, *rest)

    monkeypatch.setattr(Loop, "_update", interrupted)
    code, printed = cli(*arguments)
    assert code == 130 and "--resume" in printed
    assert cli(*arguments, "--resume")[0] == 0
    monkeypatch.undo()
    assert same_weights(AutoModel.from_pretrained(tmp_path / "run"), dvpf.train(people(), "group", recipe=TINY))
