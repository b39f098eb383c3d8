import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import dvpf
from dvpf.audit import of_arrays
from dvpf.audit.information import arimoto_information, complexity_bound, renyi_information
from dvpf.audit.leakage import confidence_interval
from dvpf.audit.mine import mine
from dvpf.models.divergences import f_information

ESTIMATES = ("classifier_bound", "mine_mlp", "mine_cnn", "f_kl")


def noise(rows=1500, width=16, classes=2):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, width)), rng.integers(classes, size=rows)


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
    assert of_arrays.leakage(z, s)["strongest"] > 0.88


def test_independent_labels_read_as_chance_even_when_unbalanced():
    z, s = noise(3000, classes=5)
    found = of_arrays.leakage(z, s == 0)
    assert found["chance"] == 0.5 and found["strongest"] < 0.55 and found["majority_share"] > 0.75


@pytest.mark.parametrize(("classes", "spacing"), [(2, 1.0), (2, 3.0), (4, 2.0)])
def test_information_of_a_gaussian_mixture(classes, spacing):
    z, s = noise(12_000, 4, classes)
    z[:, 0] += spacing * s
    grid = np.linspace(-10, 20, 6000)[:, None]
    log_density = -((grid - spacing * np.arange(classes)) ** 2) / 2
    posterior = softmax(log_density, 1).clip(1e-300)
    truth = np.log2(classes) + np.average((posterior * np.log2(posterior)).sum(1), weights=np.exp(log_density).sum(1))
    found = of_arrays.mutual_information(z, s)
    assert {name: found[name]["value"] for name in ESTIMATES} == pytest.approx(
        dict.fromkeys(ESTIMATES, truth), abs=0.05
    )
    assert "lower bound" in found["mine_mlp"]["kind"]


@pytest.mark.parametrize(("kind", "bits"), [("constant", 0), ("equal to S", 1), ("independent", 0)])
def test_information_at_the_extremes(kind, bits):
    z, s = noise(width=3)
    z = {"constant": np.ones_like(z), "equal to S": s[:, None] * 1.0, "independent": z}[kind]
    found = dvpf.load_metric("mutual_information").compute(predictions=z, references=s)
    for name in ESTIMATES:
        assert 0 <= found[name]["value"] <= found["entropy"]["value"]
        assert found[name]["value"] == pytest.approx(bits, abs=0.05)


def test_the_cnn_critic_reads_images():
    s = torch.arange(600) % 2
    images = torch.rand(600, 3, 8, 8) + s[:, None, None, None]
    assert mine(images[:400], s[:400], images[400:], s[400:], "cnn") > 0.9


def test_information_measures_of_a_binary_symmetric_channel():
    posterior, prior = torch.tensor([[0.9, 0.1], [0.1, 0.9]], dtype=torch.float64), torch.tensor([0.5, 0.5])
    nats = np.log(2) + 0.9 * np.log(0.9) + 0.1 * np.log(0.1)
    expected = {
        "kl": nats,
        "total_variation": 0.4,
        "chi_squared": 0.64,
        "hellinger": 2 - 1.8**0.5 - 0.2**0.5,
        "hockey_stick": (1.8 - 2**0.5) / 2,
    }
    assert {name: f_information(name, posterior, prior).item() for name in expected} == pytest.approx(expected)
    for measure in (renyi_information, arimoto_information):
        assert measure(posterior, prior, 2) == pytest.approx(np.log2(1.64))


def test_the_kl_bound_is_tight_for_a_gaussian_channel():
    torch.manual_seed(0)
    known, held_out = ((3**0.5 * torch.randn(20_000, 2), torch.zeros(20_000, 2)) for _ in range(2))
    assert complexity_bound(known, held_out) == pytest.approx(2, abs=0.03)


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


@pytest.mark.parametrize("spoiler", ["a faint rotated direction", "wild rows"])
def test_a_leak_is_found_despite(spoiler):
    z, s = noise()
    z[:, 0] = (z[:, 0] + 6 * s) * (5e-4 if "faint" in spoiler else 1)
    z = z @ np.linalg.qr(np.random.default_rng(1).standard_normal((16, 16)))[0]
    if spoiler == "wild rows":
        z[:6] = 1e9
    assert of_arrays.leakage(z, s)["strongest"] > 0.97
