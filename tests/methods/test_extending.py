"""A method and a funnel architecture, each added as docs/contributing.md says."""

import shutil
from dataclasses import dataclass, replace

import torch

import dvpf
from dvpf.training import methods, recipe_files
from dvpf.training.stages.scaling import InputScaling
from package_copy import copy_of_the_package
from support import ROOT, SHORT_FIT, TINY, people, python

NEW_FUNNEL = """
from .vector_funnel import VectorConfig, VectorFunnel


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
USE_IT = """
import dvpf
from support import TINY, people
dvpf.train(people(), "group", recipe={**TINY, "architecture": "dvpf_squashed"}, release="mean", output_dir="run")
dvpf.export("run", "run.onnx")
width = dvpf.audit(people(60, seed=1), "group", funnel="run", quick=True)["released"]["width"]
print(abs(dvpf.apply("run", people())).max() <= 1, width)
"""


def test_a_funnel_architecture_is_one_file(tmp_path):
    package = copy_of_the_package(tmp_path)
    (package / "models/squashed.py").write_text(NEW_FUNNEL)
    assert python("-c", USE_IT, cwd=tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT / 'tests/helpers'}").split() == [
        "True",
        "4",
    ]


@dataclass(frozen=True)
class KeepNarrowest:
    width: int

    def fit(self, funnel, data, run):
        funnel.set_projection(torch.eye(data.rank)[-self.width :])
        return funnel


def test_a_stage_is_one_class_and_one_registration(monkeypatch):
    linear = next(method for method in methods.METHODS if method.recipe == "linear")
    extended = replace(linear, stages=lambda *given: [*linear.stages(*given), KeepNarrowest(4)])
    monkeypatch.setattr(methods, "METHODS", [extended, *methods.METHODS])
    assert torch.equal(dvpf.train(people(), "group", recipe=TINY).linear.weight, torch.eye(12)[-4:])


def test_a_method_is_one_row_of_the_table_with_its_recipe(tmp_path, monkeypatch):
    recipes = shutil.copytree(recipe_files._FOLDER, tmp_path / "recipes")
    (recipes / "narrowest.yaml").write_text("extends: default\nstart: narrowest\nlatent_dim: 3\n")
    monkeypatch.setattr(recipe_files, "_FOLDER", recipes)
    narrowest = methods.Method(
        applies=lambda request, earlier: request.sensitive == ["task"],
        recipe="narrowest",
        starts=("narrowest",),
        stages=lambda plan, funnel: [InputScaling(), KeepNarrowest(plan.recipe.latent_dim)],
    )
    monkeypatch.setattr(methods, "METHODS", [narrowest, *methods.METHODS])
    funnel = dvpf.train(people(), "task", output_dir=tmp_path / "run")
    assert torch.equal(funnel.linear.weight, torch.eye(12)[-3:]) and funnel.config.provenance["model"] == "narrowest"
    repeated = dvpf.train(people(), "group", recipe=tmp_path / "run/recipe.yaml")
    assert repeated.config.provenance["model"] == "narrowest"
    assert dvpf.train(people(), "group", recipe=SHORT_FIT).config.provenance["model"] == "mixture"
