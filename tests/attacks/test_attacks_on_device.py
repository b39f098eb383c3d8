"""Every attacker and linker works on the device that Accelerate picks, and reads there what it reads elsewhere."""

from unittest import mock

import numpy as np
import pytest
import torch

import dvpf
from dvpf.attacks.attribute_inference.blinded import with_guessed_signs
from dvpf.attacks.attribute_inference.regression import attack_number
from dvpf.attacks.base import ATTACKERS
from dvpf.attacks.cells import AUDIT_SETTINGS
from dvpf.attacks.linkage import LINKERS, link
from dvpf.attacks.probes import fit_probe
from dvpf.attacks.suite import AttackSuite, votes_of_other_people
from dvpf.attacks.views import Blinding, Views
from narrow_audit import auditing_only
from on_device import on_device
from support import people

ROWS = people(550)
X = ROWS["embedding"]
Y = ROWS["task"]
WHO = np.arange(len(X)) // 2
KNOWN = 1000


def one_epoch(*arguments):
    fit_probe(*arguments, epochs=1)


def everything():
    raw = Views(X[:KNOWN], X[KNOWN:])
    blinding = Blinding(3, has_signs=True)
    suite = AttackSuite(given=raw, labels=Y[:KNOWN], classes=2, groups=WHO[:KNOWN], other_labels=[WHO[:KNOWN] % 2])
    with mock.patch("dvpf.attacks.attribute_inference.classifiers.fit_probe", one_epoch):
        found = suite.scores(Views(X[:KNOWN], X[KNOWN:], blinding), funnel_cells=torch.arange(KNOWN) % 3)
    assert list(found) == list(ATTACKERS)
    found["sampled"] = with_guessed_signs(suite.inputs(Views(X[:KNOWN], X[-5:], Blinding(12, has_signs=True)))).query
    found["number"] = attack_number(raw, X[:KNOWN, 2], X[KNOWN:, 2], WHO[KNOWN:], Y[:KNOWN], found).r_squared
    for one in (Blinding(), blinding):
        found[f"votes {one}"] = votes_of_other_people(X, Y, 2, WHO, AUDIT_SETTINGS, one)
    linked = link(X[:KNOWN], WHO[:KNOWN], X[KNOWN:], WHO[KNOWN:], blinding=blinding).linkers
    assert list(linked) == list(LINKERS)
    return found | {f"linker {name}": score.tmr for name, score in linked.items()}


@pytest.mark.slow
def test_attackers_and_linkers_run_on_the_device():
    expected = everything()
    with on_device() as calls:
        found = everything()
    assert all(calls[work] for work in ("linalg_cholesky", "cholesky_solve", "linear", "topk", "logaddexp"))
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-3, err_msg=name)


def test_an_audit_estimates_information_on_the_device(brief_attacks):
    with auditing_only("information", "breakdown", "fairness"), on_device() as calls:
        metrics = dvpf.audit(people(), "group", quick=True)
    assert calls["conv1d"] and metrics["raw"]["leakage"]["group"]["information"]["mine_mlp"]["value"] > 0.3
