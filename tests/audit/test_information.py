import numpy as np
import pytest
import torch
from scipy.special import softmax

import dvpf
from dvpf.attacks.probes import held_out_of
from dvpf.audit.information import arimoto_information, complexity_bound, renyi_information
from dvpf.audit.metrics import mutual_information_of
from dvpf.audit.mine import class_hints, mine, mine_between
from dvpf.models.divergences import f_information
from support import noise, only_attackers

ESTIMATES = ("classifier_bound", "mine_mlp", "mine_cnn", "f_kl")


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "spacing"), [(2, 1.0), (2, 3.0), (4, 2.0)])
def test_information_of_a_gaussian_mixture(classes, spacing):
    z, s = noise(12_000, 4, classes)
    z[:, 0] += spacing * s
    grid = np.linspace(-10, 20, 6000)[:, None]
    log_density = -((grid - spacing * np.arange(classes)) ** 2) / 2
    posterior = softmax(log_density, 1).clip(1e-300)
    truth = np.log2(classes) + np.average((posterior * np.log2(posterior)).sum(1), weights=np.exp(log_density).sum(1))
    with only_attackers("linear", "quadratic"):
        found = mutual_information_of(z, s)
    assert {name: found[name]["value"] for name in ESTIMATES} == pytest.approx(
        dict.fromkeys(ESTIMATES, truth), abs=0.05
    )
    assert "lower bound" in found["mine_mlp"]["kind"]


@pytest.mark.slow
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


def correlated(rows, width, correlation):
    x, other = np.random.default_rng(0).standard_normal((2, rows, width))
    return x, correlation * x + (1 - correlation**2) ** 0.5 * other


@pytest.mark.slow
@pytest.mark.parametrize(("width", "correlation", "critic"), [(2, 0.0, "mlp"), (1, 0.9, "cnn"), (4, 0.7, "mlp")])
def test_information_between_correlated_gaussians(width, correlation, critic):
    x, z = correlated(20_000, width, correlation)
    found = dvpf.load_metric("mutual_information").compute(predictions=50 * z + 7, references=x, critic=critic)
    assert found[f"mine_{critic}"]["value"] == pytest.approx(-width / 2 * np.log2(1 - correlation**2), abs=0.1)


@pytest.mark.slow
def test_mine_says_when_the_rows_limit_it():
    x, _ = correlated(400, 2, 0)
    found = mine_between(x, x)
    assert found.value <= np.log2(400 / 3) and "may be far higher" in found.note


@pytest.mark.slow
def test_mine_does_not_count_memorised_people():
    x, z = (np.repeat(rows, 10, 0) for rows in correlated(150, 8, 0))
    assert mine_between(x, z, np.repeat(np.arange(150), 10)).value < 0.1


@pytest.mark.parametrize(
    ("z", "problem"),
    [(np.ones((49, 2)), "number of rows"), (np.full((50, 2), np.nan), "finite"), (np.ones((50, 2)), "Add rows")],
)
def test_mine_refuses_unusable_vectors(z, problem):
    with pytest.raises(dvpf.DvpfError, match=problem):
        mine_between(np.ones((50, 2)), z)


@pytest.mark.slow
@pytest.mark.parametrize("widening", [1.0, 1.25])
def test_mine_finds_a_difference_of_spread_in_wide_rows_and_none_where_there_is_none(widening):
    z, s = noise(3000, 64)
    z[s == 1] *= widening
    log_ratio = np.square(z).sum(1) * (1 - widening**-2) / 2 - 64 * np.log(widening)
    truth = 1 - np.logaddexp(0, np.where(s == 1, -log_ratio, log_ratio)).mean() / np.log(2)
    with only_attackers("quadratic"):
        found = mutual_information_of(z, s)
    assert found["mine_mlp"]["value"] == pytest.approx(truth, abs=0.25 if truth > 0.1 else 0.01)


def test_no_hint_for_a_row_comes_from_its_own_person():
    z, s = (torch.from_numpy(np.repeat(values, 5, 0)) for values in noise(400, 32))
    groups = np.repeat(np.arange(400), 5)
    hints = class_hints(z, s, z[:0], 2, groups)
    assert (hints.argmax(1) == s[held_out_of(groups), None]).float().mean(0).max() < 0.7
