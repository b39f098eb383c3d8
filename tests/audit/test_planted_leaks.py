"""No audit with a planted fault passes, whatever the kind of limit; with the fault taken out, enough rows do."""

import numpy as np
import pytest

import dvpf
from dvpf.audit.sections import SECTIONS
from planted import PLANTED, Scene, limited_audits

ROWS = (40, 150, 500, 1500, 3000)


@pytest.fixture(autouse=True)
def quick_attackers():
    """With weaker attackers it is harder, not easier, for no fault to pass."""
    with limited_audits():
        yield


def test_every_kind_of_limit_is_planted():
    assert {limit.key for section in SECTIONS for limit in section.limits} <= PLANTED.keys()


@pytest.mark.slow
@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_fault_never_passes(kind):
    rng = np.random.default_rng(list(PLANTED).index(kind))
    outcomes = []
    for rows in ROWS:
        scene = Scene(
            rows=int(rows * rng.uniform(0.8, 1.2)),
            classes=int(rng.choice([2, 2, 3, 5, 12])),
            blanks=rng.choice([0, 0.002, 0.05, 0.4]),
            is_broken=True,
            seed=int(rng.integers(2**31)),
        )
        try:
            gate = dvpf.audit(**PLANTED[kind](scene))["gate"]
        except dvpf.DvpfError:
            assert rows < 500, "only a tiny table may be refused"
            continue
        assert not gate["passed"], (scene, gate)
        assert all(check["remedy"] for check in gate["checks"] if check["outcome"] == "undecided")
        outcomes.append(gate["outcome"])
    assert len(outcomes) >= 3


@pytest.mark.parametrize("kind", PLANTED)
def test_without_the_fault_enough_rows_pass(kind):
    gate = dvpf.audit(**PLANTED[kind](Scene(rows=3000, classes=2, blanks=0, is_broken=False, seed=0)))["gate"]
    assert gate["passed"], gate
