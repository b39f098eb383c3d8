"""Shared fixtures. They import late, because the process that hands out the tests needs neither dvpf nor torch."""

import gc
import os
import secrets
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["DVPF_QUIET"] = "1"
settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports create lives until the end, so the garbage collector need never search it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.filterwarnings("ignore::dvpf.errors.DvpfWarning"), append=False)


@pytest.fixture
def brief_attacks():
    """For a test of what is done with the attackers' figures. One that shows that little leaks needs them all."""
    from support import attacking_briefly

    with attacking_briefly():
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("DVPF_DATA"):
        pytest.skip("set DVPF_DATA to the benchmark's data folder")
    return Path(os.environ["DVPF_DATA"])


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A sampling GenPF run on `people()`. Tests must not change it."""
    import dvpf
    from support import TINY, people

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
    import torch

    from dvpf.models.backbone import Backbone, BackboneConfig

    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    Backbone(
        BackboneConfig(family="timm", architecture="test_resnet", image_size=[32, 32], output_dim=96)
    ).save_pretrained(folder)
    return folder


@pytest.fixture
def hub(monkeypatch):
    from huggingface_hub import constants

    from hub_stand_in import Hub

    server = Hub()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    # Downloads take their address from this, which was filled in when the library was imported.
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setenv("HF_TOKEN", "hf_stand_in")
    yield server
    server.shutdown()


@pytest.fixture(scope="session")
def matching_run(tmp_path_factory):
    """A folded default funnel for `of_one_model()`. Tests must not change it."""
    import dvpf
    from support import SHORT_FIT, of_one_model

    folder = tmp_path_factory.mktemp("shared") / "run"
    recipe = {**SHORT_FIT, "cells": 8, "epochs": 40, "refinement_updates": 0}
    dvpf.train(of_one_model(1500), "group", recipe=recipe, latent_dim=12, output_dir=folder)
    return folder


@pytest.fixture
def postgres():
    """The URL of an empty database."""
    from gallery_support import scratch_database

    with scratch_database() as url:
        yield url


@pytest.fixture
def server(postgres):
    from gallery_support import connect

    with connect(postgres) as connection:
        yield connection


@pytest.fixture
def role(server):
    name = f"role_{secrets.token_hex(6)}"
    server.execute(f"CREATE ROLE {name}")
    yield name
    server.execute(f"RESET ROLE; DROP OWNED BY {name}; DROP ROLE {name}")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    return str(tmp_path / "people.db") if request.param == "sqlite" else request.getfixturevalue("postgres")


@pytest.fixture
def blocks():
    """Of the gallery's `funnel`, unless a test gives its own."""
    return 4


@pytest.fixture
def funnel(tmp_path, blocks):
    from gallery_support import write_funnel

    return write_funnel(tmp_path / "funnel.onnx", blocks)


@pytest.fixture
def gallery(store, funnel):
    from dvpf_gallery import Gallery

    with Gallery(store, funnel) as opened:
        yield opened


@pytest.fixture
def in_file(tmp_path, funnel):
    from dvpf_gallery import Gallery

    return Gallery(tmp_path / "people.db", funnel)
