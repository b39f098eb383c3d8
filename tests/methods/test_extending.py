"""A method and a funnel architecture, each added as docs/contributing.md says."""

import pytest

from package_copy import copy_of_the_package
from support import ROOT, python

NEW_FUNNEL = """
from .funnel import VectorConfig, VectorFunnel


class SquashedConfig(VectorConfig):
    model_type = "dvpf_squashed"


class Squashed(VectorFunnel):
    config_class = SquashedConfig

    def __init__(self, config):
        super().__init__(config)
        self.post_init()

    def posterior(self, prepared):
        mean = self.linear(prepared).tanh()
        return mean, self.log_variance.expand_as(mean)
"""
NEW_METHOD = """
from dataclasses import dataclass
import torch
from dvpf.training.config import FitConfig
from dvpf.training.planning import Method


@dataclass(frozen=True, kw_only=True)
class NarrowestConfig(FitConfig):
    recipes = starts = ("narrowest",)
    title = "narrowest directions"

    start: str = "narrowest"
    model: str = "narrowest"
    latent_dim: int | None = 3


def fit(config, funnel, run):
    funnel.set_scaling(run.data.principal.center, run.data.principal.basis)
    funnel.set_projection(torch.eye(run.data.rank)[-config.latent_dim :])
    return funnel


METHOD = Method(NarrowestConfig, fit)
"""
FIT_IT = """
import torch, dvpf
from support import SHORT_FIT, attacking_briefly, people
with attacking_briefly():
    funnel = dvpf.train(people(), "task", recipe="narrowest", output_dir="run")
    assert torch.equal(funnel.linear.weight, torch.eye(12)[-3:]) and funnel.config.provenance["model"] == "narrowest"
    assert dvpf.train(people(), "group", recipe="run/recipe.yaml").config.provenance["model"] == "narrowest"
    assert dvpf.train(people(), "task", init_from="run").config.provenance["model"] == "narrowest"
    assert dvpf.train(people(), "group", recipe=SHORT_FIT).config.provenance["model"] == "mixture"
"""
USE_IT = """
import dvpf
from support import TINY, people
dvpf.train(people(), "group", recipe={**TINY, "architecture": "dvpf_squashed"}, release="mean", output_dir="run")
dvpf.export("run", "run.onnx")
width = dvpf.audit(people(60, seed=1), "group", funnel="run", quick=True)["released"]["width"]
print(abs(dvpf.apply("run", people())).max() <= 1, width)
"""


@pytest.mark.slow
def test_a_funnel_architecture_is_one_file(tmp_path):
    package = copy_of_the_package(tmp_path)
    (package / "models/squashed.py").write_text(NEW_FUNNEL)
    assert python("-c", USE_IT, cwd=tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT / 'tests/helpers'}").split() == [
        "True",
        "4",
    ]


@pytest.mark.slow
def test_a_method_is_one_folder_and_one_registration(tmp_path):
    package = copy_of_the_package(tmp_path)
    (package / "methods/narrowest").mkdir()
    (package / "methods/narrowest/__init__.py").write_text(NEW_METHOD)
    registry = package / "methods/__init__.py"
    registered = "from dvpf.methods import narrowest\nMETHODS: list[Method[Any]] = [narrowest.METHOD, "
    registry.write_text(registry.read_text().replace("METHODS: list[Method[Any]] = [", registered))
    python("-c", FIT_IT, cwd=tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT / 'tests/helpers'}")
