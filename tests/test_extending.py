"""The rows of the "To add" table in docs/contributing.md, each tried for real."""

import json
import shutil
from dataclasses import dataclass, replace

import numpy as np
import torch

import dvpf
from dvpf.attacks import base
from dvpf.fitting import methods, recipe_files
from dvpf.fitting.stages.scaling import InputScaling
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
NEW_SECTION = """
from dvpf.attacks.judging import judge_floor
from dvpf.attacks.results import Result
from dvpf.audit.facts import not_hidden
from dvpf.audit.section import SHARE, Limit, Section


class Signs(Result):
    positive: float


SECTION = Section(
    name="signs",
    order=85,
    result=Signs | None,
    measure=lambda side: Signs(positive=(side.vectors.features["test"] > 0).mean()),
    lines=lambda found: [not_hidden("Signs.", f"{found.final.positive:.0%} are positive.")],
    limits=[
        Limit("signs.least", SHARE, lambda found, floor: [judge_floor("it", found.final.positive, floor)], "the signs")
    ],
)
"""
AUDIT_WITH_IT = """
from pathlib import Path
import dvpf
from dvpf.audit.results import read_audit
from dvpf.audit.sections.signs import SECTION, Signs
from narrow_audit import auditing_only
from support import people
rows = people(60)
rows["embedding"] = abs(rows["embedding"]) * [1, 1, 1, -1, 1, 1, 1, -1, 1, 1, 1, -1]
with auditing_only("signs"):
    for folder, policy in (("without", {"leakage": {"headline": 0.1}}), ("with", "policy.yaml")):
        dvpf.audit(rows, "group", policy=policy, output_dir=folder, quick=True)
assert SECTION.of(read_audit(Path("with")).final) == Signs(positive=0.75)
"""


def copy_of_the_package(folder):
    package = shutil.copytree(ROOT / "src/dvpf", folder / "dvpf")
    shutil.copytree(ROOT / "hub_cards", package / "hub_cards", dirs_exist_ok=True)
    return package


def test_a_section_with_a_limit_is_one_file_and_one_template(tmp_path):
    package = copy_of_the_package(tmp_path)
    (package / "audit/sections/signs.py").write_text(NEW_SECTION)
    (package / "report/sections/signs.html.jinja").write_text("<h2>Signs: {{ final.positive | percent }}</h2>")
    (tmp_path / "policy.yaml").write_text("signs: {least: 0.8}")
    python("-c", AUDIT_WITH_IT, cwd=tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT / 'tests'}")

    metrics, without = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("with", "without"))
    assert metrics["raw"]["signs"] == {"positive": 0.75} and metrics["gate"]["over"] == ["it"]
    assert "the signs" in without["gate"]["not_covered"] and "the signs" not in metrics["gate"]["not_covered"]
    page = (tmp_path / "with/report.html").read_text()
    assert "<h2>Signs: 75.0%</h2>" in page and "75% are positive." in page


def test_a_funnel_architecture_is_one_file(tmp_path):
    package = copy_of_the_package(tmp_path)
    (package / "models/squashed.py").write_text(NEW_FUNNEL)
    assert python("-c", USE_IT, cwd=tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT / 'tests'}").split() == ["True", "4"]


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


def test_an_attacker_is_one_function_that_gets_what_it_declares(run):
    given = []

    @base.attacker(needs_raw_rows=True, needs_people=True)
    def first_class(problem):
        given.append((problem.raw.known.shape[1], np.bincount(problem.groups).max()))
        return torch.zeros(len(problem.views.query), problem.classes)

    try:
        metrics = dvpf.audit(people(60, seed=1), "group", funnel=run, quick=True)
    finally:
        del base.ATTACKERS["first_class"]
    assert given == [(12, 2)] and "first_class" not in metrics["raw"]["leakage"]["group"]["attackers"]
    assert metrics["released"]["leakage"]["group"]["attackers"]["first_class"]["balanced_accuracy"] == 0.5
