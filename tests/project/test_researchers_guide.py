"""The examples that a researcher starts from run as they stand."""

import importlib
import inspect
import re

import datasets
import pandas as pd
import pytest
import torch
import typer.main
from PIL import Image
from transformers import AutoModel

import dvpf
from building_blocks import MODELS
from dvpf.methods import resolve
from dvpf.models.backbone import Backbone, BackboneConfig
from dvpf.training.request import Request
from dvpf_cli.main import app
from support import ROOT, frame, people, pictures

pytestmark = pytest.mark.usefixtures("brief_attacks")
README = (ROOT / "README.md").read_text()
COMMANDS = typer.main.get_command(app).commands
GUIDE = (ROOT / "docs/research.md").read_text()


@pytest.fixture
def fairface(real_data, tmp_path, monkeypatch):
    """A working folder with FairFace's files and one file of their embeddings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.syspath_prepend(ROOT / "training_scripts")
    (tmp_path / "FairFace").symlink_to(real_data / "fairface_images")
    splits = [
        pd.read_parquet(real_data / f"mbf512/fairface/{split}.parquet")
        for split in ("train", "attack", "validation", "test")
    ]
    rows = pd.concat(splits)[["file", "embedding"]]
    rows[[(tmp_path / "FairFace" / file).exists() for file in rows.file]].to_parquet("arcface.parquet")


@pytest.mark.slow
@pytest.mark.usefixtures("fairface")
def test_the_guides_code_runs_from_top_to_bottom():
    # ResNet-18 is as wide as the face model. A test downloads nothing, so it stays untrained.
    Backbone(BackboneConfig(family="timm", architecture="resnet18")).save_pretrained("timm/resnet18.a1_in1k")
    first, *others = re.findall(r"```python\n(.*?)```", GUIDE, re.S)
    variables = {"__name__": "guide"}
    exec(first, variables)
    model = variables["model"]
    assert type(AutoModel.from_pretrained("dispf")) is dvpf.DisPFModel
    assert AutoModel.from_pretrained("runs/dispf").fingerprint() == model.funnel.fingerprint()
    assert len(variables["data"]["test"]) == 400 and "leakage" in variables["out"].losses
    with pytest.raises(ValueError, match="another face model"):  # which ResNet-18 is
        variables["joined"](torch.rand(2, 3, 64, 64))
    exec(re.sub(r"\b1500\b", "2", "".join(others)), variables)


def test_the_guides_table_leads_to_functions_that_cite_their_place_in_the_paper():
    rows = re.findall(r"^\| (.*?) \|.*?\| `(\w+)Model\.(\w+)` \|", GUIDE, re.M)
    for place, model, method in rows:
        cited = inspect.getdoc(getattr(getattr(dvpf, f"{model}Model"), method))
        assert all(re.search(rf"\b{number}\b", cited) for number in re.findall(r"\((\d+)\)", place)), method
    for model in MODELS.values():
        for step in model(model.config_class(input_dim=2)).steps():
            owner = next(parent for parent in model.__mro__ if step.objective.__name__ in vars(parent))
            assert (owner.title, step.objective.__name__) in {row[1:] for row in rows}


def test_the_guide_names_every_setting_and_argument():
    names = {name for model in MODELS.values() for name in model.config_class.own_settings()} - {"parts"}
    names |= set(vars(dvpf.FunnelTrainingArguments()))
    assert [name for name in names if f"`{name}`" not in GUIDE] == []


@pytest.mark.slow
@pytest.mark.usefixtures("fairface")
def test_the_example_scripts_run(tmp_path, capsys, monkeypatch):
    importlib.import_module("train_dispf").main("FairFace", "arcface.parquet", tmp_path / "dispf", epochs=1)
    assert "The strongest attacker reads gender" in capsys.readouterr().out

    frame(people()).to_parquet("rows.parquet")
    importlib.import_module("own_loop").main("rows.parquet", tmp_path / "own", "group", updates=3)
    assert dvpf.apply(tmp_path / "own", "rows.parquet").shape == (300, 12)

    rows = pictures(side=28)
    images = [Image.fromarray(image.transpose(1, 2, 0)) for image in rows["image"]]
    digits = datasets.Dataset.from_dict({"image": images, "color": rows["color"]}).class_encode_column("color")
    monkeypatch.setattr(dvpf, "load_dataset", lambda *_, **__: {"train": digits.take(60), "test": digits.skip(60)})
    importlib.import_module("train_genpf").main(tmp_path / "genpf", updates=2)
    assert Image.open(tmp_path / "genpf/recoloured.png").size == (12 * 30 + 2, 3 * 30 + 2)


@pytest.mark.slow
def test_the_readmes_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dvpf.training.training_arguments._USUAL_UPDATES", 3)
    variables = {}
    exec(re.search(r"```python\n(.*?)```", README, re.S)[1], variables)
    assert variables["z"].shape == (8000, 16)


def test_each_command_in_the_readmes_table_trains_the_method_of_its_row():
    trained = []
    for command in re.findall(r"\| `dvpf train (.*?)` \|", README):
        given = COMMANDS["train"].make_context("train", command.split()).params
        flags = {"model": given["model"]} if given["model"] else {}
        request = Request(
            sensitive=list(given["sensitive"] or ()), utility=given["utility"], blind=given["blind"], flags=flags
        )
        trained.append(resolve(request, False, None).config.trained_as)
    assert trained == ["mixture", "blinded", "dispf", "genpf", "vib", "club", "unlink"]
