"""The Hub is never asked for a missing path unannounced."""

import re
import warnings
from pathlib import Path

import datasets
import huggingface_hub
import pytest
import timm
from transformers import PreTrainedConfig

import dvpf
from dvpf.builders import BUILDERS
from dvpf.data.readers import read_table
from dvpf.faces.backbones import load_embedder
from dvpf.inference.loading import load_funnel

OPENERS = {
    "funnel": load_funnel,
    "funnel as a path": lambda name: load_funnel(Path(name)),
    "data": read_table,
    "builder": BUILDERS["fairface"],
    "backbone": load_embedder,
}


@pytest.fixture
def events(tmp_path, monkeypatch):
    """Warnings and requests, in the order in which they come."""
    found = []

    def ask(name, *_, **__):
        found.append(f"asked for {name.removeprefix('hf-hub:')}")
        raise OSError("no such repository")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(PreTrainedConfig, "get_config_dict", ask)
    monkeypatch.setattr(datasets, "load_dataset", ask)
    monkeypatch.setattr(timm, "create_model", ask)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", ask)
    with warnings.catch_warnings(action="always", category=dvpf.DvpfWarning):
        warnings.showwarning = lambda message, *_: found.append(str(message))
        yield found


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("name", ["ann/gender", "ann/cvlface_ir50"])
def test_only_a_bare_name_draws_a_warning_before_the_request(events, tmp_path, opener, name):
    for source in (name, f"hf://{name}"):
        with pytest.raises(dvpf.DvpfError):
            OPENERS[opener](source)
    assert str(tmp_path) in events[0] and f"hf://{name}" in events[0]
    assert events[1:] == [f"asked for {name}"] * 2


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("name", ["runs/gender", "audits/x", "Data/cvlface", "here/x", "a/b/c", "../x", "hf://x"])
def test_a_missing_path_is_refused_without_a_request(events, tmp_path, opener, name):
    (tmp_path / "here").mkdir()
    with pytest.raises(dvpf.DvpfError, match=re.escape(Path(name).name)):
        OPENERS[opener](name)
    assert events == []


def test_the_prefix_reaches_any_owner_and_never_reads_a_folder(events, tmp_path):
    with pytest.raises(dvpf.DvpfError, match="from the Hub"):
        read_table("hf://datasets/data/faces:small:test")
    (tmp_path / "ann/gender").mkdir(parents=True)
    with pytest.raises(dvpf.DvpfError, match="is hidden by"):
        load_funnel("hf://ann/gender")
    assert events == ["asked for data/faces"]
