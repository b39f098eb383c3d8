"""A report section and an attacker, each added as docs/contributing.md says."""

import json

import numpy as np
import pytest
import torch

import dvpf
from dvpf.attacks import base
from package_copy import copy_of_the_package
from support import ROOT, people, python

NEW_SECTION = """
from dvpf.attacks.limits import SHARE, judge_floor
from dvpf.attacks.results import Result
from dvpf.audit.section import Limit, Section, not_hidden


class Signs(Result):
    positive: float


SECTION = Section(
    name="signs",
    order=85,
    result=Signs | None,
    measure=lambda vectors, so_far: Signs(positive=(vectors.features["test"] > 0).mean()),
    lines=lambda found: [not_hidden("Signs.", f"{found.final.positive:.0%} are positive.")],
    limits=[
        Limit("signs.least", SHARE, lambda found, floor: [judge_floor("it", found.final.positive, floor)], "the signs")
    ],
)
"""
AUDIT_WITH_IT = """
from pathlib import Path
import dvpf
from dvpf.audit.results import Audit
from dvpf.audit.sections.signs import SECTION, Signs
from narrow_audit import auditing_only
from support import people
rows = people(60)
rows["embedding"] = abs(rows["embedding"]) * [1, 1, 1, -1, 1, 1, 1, -1, 1, 1, 1, -1]
with auditing_only("signs"):
    for folder, policy in (("without", {"leakage": {"headline": 0.1}}), ("with", "policy.yaml")):
        dvpf.audit(rows, "group", policy=policy, output_dir=folder, quick=True)
assert SECTION.of(Audit.read(Path("with")).final) == Signs(positive=0.75)
"""


@pytest.mark.slow
def test_a_section_with_a_limit_is_one_file_and_one_template(tmp_path):
    package = copy_of_the_package(tmp_path)
    (package / "audit/sections/signs.py").write_text(NEW_SECTION)
    (package / "report/sections/signs.html.jinja").write_text("<h2>Signs: {{ final.positive | percent }}</h2>")
    (tmp_path / "policy.yaml").write_text("signs: {least: 0.8}")
    python("-c", AUDIT_WITH_IT, cwd=tmp_path, PYTHONPATH=f"{tmp_path}:{ROOT / 'tests/helpers'}")

    metrics, without = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("with", "without"))
    assert metrics["raw"]["signs"] == {"positive": 0.75} and metrics["gate"]["over"] == ["it"]
    assert "the signs" in without["gate"]["not_covered"] and "the signs" not in metrics["gate"]["not_covered"]
    page = (tmp_path / "with/report.html").read_text()
    assert "<h2>Signs: 75.0%</h2>" in page and "75% are positive." in page


@pytest.mark.slow
def test_an_attacker_is_one_function_that_gets_what_it_declares(run):
    given = []

    @base.attacker(needs_raw_rows=True, needs_people=True)
    def first_class(inputs):
        given.append((inputs.raw.known.shape[1], np.bincount(inputs.groups).max()))
        return torch.zeros(len(inputs.views.query), inputs.classes)

    try:
        metrics = dvpf.audit(people(60, seed=1), "group", funnel=run, quick=True)
    finally:
        del base.ATTACKERS["first_class"]
    assert given == [(12, 2)] and "first_class" not in metrics["raw"]["leakage"]["group"]["attackers"]
    assert metrics["released"]["leakage"]["group"]["attackers"]["first_class"]["balanced_accuracy"] == 0.5
