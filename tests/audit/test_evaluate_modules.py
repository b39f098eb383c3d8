import stat
import sys
from pathlib import Path

import evaluate
import numpy as np
import pandas as pd
import pytest
import torch

import dvpf


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(name):
        modules = evaluate.loading.init_dynamic_modules(f"modules_{tmp_path.name}", tmp_path)
        monkeypatch.setattr(evaluate.loading, "init_dynamic_modules", lambda: modules)
        return evaluate.load(dvpf.metric_path(name), cache_dir=tmp_path)

    return load


@pytest.mark.parametrize("name", ["leakage", "mutual_information", "verification"])
def test_evaluate_loads_each_metric_with_its_citation(load, name):
    metric = load(name)
    assert metric.name == dvpf.load_metric(name).name == name and "arXiv:2404.02696" in metric.citation
    assert stat.S_IMODE(Path(metric.data_dir).stat().st_mode) == 0o700


def test_an_unknown_metric_is_refused():
    for function in (dvpf.metric_path, dvpf.load_metric):
        with pytest.raises(dvpf.DvpfError, match="Choose among 'leakage'"):
            function("base")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["leakage", "mutual_information"])
def test_class_names_give_what_their_numbers_give(load, brief_attacks, name):
    z = np.random.default_rng(0).normal(size=(300, 4)).astype("float32")
    numbers = (z[:, 0] > 0).astype(int)
    metric = load(name)
    due = metric.compute(predictions=z, references=torch.tensor(numbers))
    names = pd.Series(np.array(["1", "other"])[numbers], index=range(1, 301))
    metric.add(prediction=z[0], reference=names[1])
    metric.add_batch(predictions=torch.tensor(z[1:], requires_grad=True), references=names.iloc[1:])
    key = "strongest" if name == "leakage" else "mine_mlp"
    assert metric.compute()[key] == due[key]
    assert due[key] > 0.9 if name == "leakage" else due[key]["value"] > 0.5


def test_verification_takes_names_for_the_two_kinds_of_pair(load):
    metric, scores = load("verification"), np.arange(300.0)
    due = metric.compute(predictions=scores, references=[0] * 200 + [1] * 100)
    for no, yes in (("Impostor", "genuine"), (False, True), (0.0, 1.0)):
        assert metric.compute(predictions=scores, references=[no] * 200 + [yes] * 100) == due
    assert metric.compute(predictions=scores, references=[1] * 200 + [0] * 100) != due
    with pytest.raises(dvpf.DvpfError, match="are 'a', 'b'"):
        metric.compute(predictions=scores, references=["a"] * 200 + ["b"] * 100)
