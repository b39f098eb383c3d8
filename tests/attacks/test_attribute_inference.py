import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvpf.attacks.scoring import confidence_interval
from dvpf.audit.metrics import leakage_of
from support import noise


@pytest.mark.slow
@pytest.mark.parametrize("hiding", ["variance", "xor", "tiny coordinate", "tiny coordinate among copies"])
def test_a_hidden_attribute_is_found(hiding):
    z, s = noise()
    if hiding == "variance":
        z[:, :4] *= 1 + 3 * s[:, None]
    elif hiding == "xor":
        s = (z[:, 0] * z[:, 1] > 0).astype(int)
    else:
        z[:, 0] = (z[:, 0] + 6 * s) * 1e-4
        z = np.concatenate([z, z[:, 1:], np.ones((len(z), 3))], 1) if "copies" in hiding else z
    assert leakage_of(z, s)["strongest"] > 0.88


@pytest.mark.slow
def test_independent_labels_read_as_chance_even_when_unbalanced():
    z, s = noise(3000, classes=5)
    found = leakage_of(z, s == 0)
    assert found["chance"] == 0.5 and found["strongest"] < 0.55 and found["majority_share"] > 0.75


def test_intervals_cover_the_truth_when_rows_share_a_person():
    rng, covered = np.random.default_rng(0), 0
    person = np.repeat(np.arange(100), 5)
    for _ in range(300):
        right = (rng.random(100) < 0.7)[person]
        low, high = confidence_interval(person % 2, np.where(right, person % 2, 1 - person % 2), person)
        covered += low <= 0.7 <= high
    assert 0.91 < covered / 300 < 0.99


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(0, 5)), min_size=1))
def test_an_interval_is_ordered_and_within_range(rows):
    low, high = confidence_interval(*np.array(rows).T)
    assert 0 <= low < high <= 1


@pytest.mark.slow
@pytest.mark.parametrize("spoiler", ["a faint rotated direction", "wild rows"])
def test_a_leak_is_found_despite(spoiler):
    z, s = noise()
    z[:, 0] = (z[:, 0] + 6 * s) * (5e-4 if "faint" in spoiler else 1)
    z = z @ np.linalg.qr(np.random.default_rng(1).standard_normal((16, 16)))[0]
    if spoiler == "wild rows":
        z[:6] = 1e9
    assert leakage_of(z, s)["strongest"] > 0.97
