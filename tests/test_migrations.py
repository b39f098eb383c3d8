"""What the release with recipe format 2 stored. The fixtures are from synthetic rows, and are never regenerated."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel

import dvpf
from dvpf.audit.results import read_audit
from support import ROOT, people

FOLDER = ROOT / "tests/fixtures/format_2"


@pytest.mark.parametrize("name", ["mixture", "unlink"])
def test_a_funnel_keeps_its_release_and_its_fingerprint(name):
    funnel, expected = AutoModel.from_pretrained(FOLDER / name), load_file(FOLDER / name / "expected.safetensors")
    z = funnel(expected["x"], noise=expected["noise"]).z
    torch.testing.assert_close(z, expected["z"], atol=1e-4, rtol=1e-4)
    assert funnel.fingerprint() == (FOLDER / name / "fingerprint.txt").read_text()


def test_the_saved_recipe_still_folds():
    assert dvpf.train(people(600), "group", recipe=FOLDER / "mixture/recipe.yaml").config.cells > 1


def test_the_audit_opens_with_its_strangers_and_its_gate():
    audit = read_audit(FOLDER / "metrics.json")
    assert audit.released.leakage["group"].strangers.told_by == "identity" and audit.gate.checks
