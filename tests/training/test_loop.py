import numpy as np
import pytest
import torch

import dvpf
from dvpf.data import batches
from dvpf.data.readers import read_table
from dvpf.training.stepper import Stepper
from support import BRIEF, QUICK, TINY, people, record


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_state(tmp_path, monkeypatch):
    calls, real = iter(range(1000)), dvpf.DisPFModel.distortion
    monkeypatch.setattr(
        dvpf.DisPFModel, "distortion", lambda *it: real(*it) * (float("nan") if next(calls) > 55 else 1)
    )
    with pytest.raises(dvpf.DvpfError, match="funnel loss became NaN or infinite at update 57"):
        dvpf.train(people(), "group", recipe=TINY, epochs=20, output_dir=tmp_path)
    assert np.isfinite(dvpf.apply(tmp_path / "last_good", people())).all()
    assert record(tmp_path / "last_good")["history"][-1]["epoch"] == 13
    assert not (tmp_path / "config.json").exists()


def test_a_failed_run_without_a_folder_does_not_promise_files(monkeypatch):
    calls, real = iter(range(1000)), dvpf.DisPFModel.distortion
    monkeypatch.setattr(
        dvpf.DisPFModel, "distortion", lambda *it: real(*it) * (float("nan") if next(calls) > 55 else 1)
    )
    with pytest.raises(dvpf.DvpfError, match=r"NaN.*Nothing was kept"):
        dvpf.train(people(), "group", recipe=TINY, epochs=20)


def test_accumulating_two_batches_halves_the_optimizers_steps(monkeypatch):
    counts, real = [], torch.optim.Adam.step
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: (counts[-1].setdefault(self, []).append(1), real(self)))
    for accumulation in (1, 2):
        counts.append({})
        dvpf.train(people(), "group", recipe=TINY, gradient_accumulation=accumulation)
    assert [len(calls) for count in counts for calls in count.values()] == [8 * 6, 4 * 6]


def test_a_changing_loss_scale_leaves_the_weights_as_they_were(monkeypatch):
    plain, real, scaler = (
        dvpf.train(people(), "group", recipe=TINY),
        Stepper.__init__,
        torch.amp.GradScaler("cpu", 1.0, growth_interval=3),
    )

    def with_scaler(self, model, settings, accelerator):
        accelerator.scaler = scaler
        real(self, model, settings, accelerator)

    monkeypatch.setattr(Stepper, "__init__", with_scaler)
    scaled = dvpf.train(people(), "group", recipe=TINY)
    assert scaler.get_scale() > 1000
    torch.testing.assert_close(scaled.state_dict(), plain.state_dict())


def test_streamed_shards_mix_sorted_rows_and_keep_their_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(batches, "SHARD_BYTES", 2048)
    numbers = np.arange(1024)
    source = batches.BatchSource(
        read_table(np.stack([numbers, numbers], 1)), numbers, {"n": numbers}, numbers * 0, lambda: tmp_path, 0
    )
    seen = [batch for rank in (0, 1) for batch in source.epoch(0, 32, "cpu", rank, 2)]
    assert len(list(tmp_path.iterdir())) == 4 and len(seen) == 2 * source.batches_per_epoch(32, 2)
    assert sorted(torch.cat([batch.labels["n"] for batch in seen]).tolist()) == numbers.tolist()
    assert all(torch.equal(batch.x[:, 0].long(), batch.labels["n"]) and batch.x.std() > 200 for batch in seen)
    funnel = dvpf.train(people(), "group", recipe={**BRIEF, **QUICK}, output_dir=tmp_path / "run")
    assert funnel.config.rank == 12 and not list(tmp_path.rglob(".dvpf*"))
