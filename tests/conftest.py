import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import dvpf
from dvpf.models.backbone import Backbone, BackboneConfig
from support import TINY, people

os.environ["DVPF_QUIET"] = "1"
settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("DVPF_DATA"):
        pytest.skip("set DVPF_DATA to the benchmark's data folder")
    return Path(os.environ["DVPF_DATA"])


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A sampling GenPF run on `people()`. Tests must not change it."""
    folder = tmp_path_factory.mktemp("shared") / "run"
    dvpf.train(people(), "group", model="genpf", recipe=TINY, output_dir=folder)
    return folder


@pytest.fixture
def cli(capsys):
    from dvpf_cli.main import main

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return stop.value.code, printed.out + printed.err

    return call


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    Backbone(
        BackboneConfig(family="timm", architecture="test_resnet", image_size=[32, 32], output_dim=96)
    ).save_pretrained(folder)
    return folder
