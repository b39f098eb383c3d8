"""Attackers that know the funnel, hold more rows, or read numbers and many classes."""

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

import dvpf
from dvpf.attacks.scoring import balanced_accuracy, summarise
from dvpf.attacks.suite import attack
from dvpf.attacks.views import Views
from dvpf.audit.measurements import CurvePoint
from dvpf.audit.sections.leakage import is_rising
from dvpf.statistics.cells import ClusterSettings, Gaussians
from dvpf.statistics.matching import same_person_cut
from support import TINY, noise, people


def leakage(rows, name="s", **options):
    return dvpf.audit(rows, name, **{"quick": True, **options})["raw"]["leakage"][name]


@pytest.mark.parametrize("rank", [3, 64, 150])
def test_cell_densities_are_gaussian_densities(rank):
    generator = torch.Generator().manual_seed(0)
    rows, query = torch.randn(2, 200, rank, generator=generator) * torch.linspace(2, 0.5, rank) + 1
    covariance = (200 * rows.T.cov(correction=0) + 2 * rank * torch.eye(rank)) / (200 + 2 * rank)
    expected = multivariate_normal(rows.mean(0), covariance).logpdf(query) + np.log(200) + rank / 2 * np.log(2 * np.pi)
    found = Gaussians.of_cells(rows, torch.zeros(200, dtype=torch.long), ClusterSettings(prior_rows=2)).log_densities(
        query
    )
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-3)


def test_cells_found_on_raw_rows_read_what_matched_moments_leave():
    rng = np.random.default_rng(0)
    cell = rng.integers(8, size=4000)
    z = rng.standard_normal((4000, 24), np.float32)
    # Each cell is stretched along its own direction. The directions of either class add up to the same covariance.
    frames = [np.linalg.qr(rng.standard_normal((4, 4)))[0] for _ in range(2)]
    z[:, :4] += 8 * rng.standard_normal((4000, 1)) * np.stack([frames[c % 2][c // 2] for c in range(8)])[cell]
    raw, s = np.concatenate([z, 30 * np.eye(8, dtype=np.float32)[cell]], 1), cell % 2
    scores = attack(Views(z[:3000], z[3000:]), s[:3000], 2, ("quadratic", "mixture"), raw=Views(raw[:3000], raw[3000:]))
    quadratic, mixture = (balanced_accuracy(s[3000:], values.argmax(1)) for values in scores.values())
    assert quadratic < 0.57 and mixture > 0.65


@pytest.mark.slow
def test_strangers_are_scored_apart_from_people_the_attacker_holds():
    rng = np.random.default_rng(0)
    centers, s = rng.standard_normal((900, 64)), rng.integers(2, size=900)
    known, test = (
        {"embedding": centers[part] + 0.2 * rng.standard_normal((600, 64)), "s": s[part]}
        for part in (slice(600), slice(300, 900))
    )
    by_name = [{**rows, "identity": np.arange(600) + first} for rows, first in ((known, 0), (test, 300))]
    for told_by, (attack_rows, test_rows) in (("similarity", (known, test)), ("identity", by_name)):
        found = leakage(None, attack_data=attack_rows, test_data=test_rows)
        assert (found["strangers"]["told_by"], found["strangers"]["rows"]) == (told_by, 300)
        assert found["strangers"]["strongest"] < 0.6 and found["known_people"]["strongest"] > 0.98
        assert found["most_confident"]["accuracy"] == 1
    assert same_person_cut(192) == pytest.approx(0.45, abs=0.005)


@pytest.mark.slow
def test_unlabelled_rows_and_repeated_attack_data_reach_the_attackers():
    halves = [people(40, 1, seed=seed) for seed in (1, 2)]
    funnel = dvpf.train(people(), "group", recipe=TINY, release="mean")
    options = {"attack_data": halves, "test_data": people(300, 1, seed=3), "funnel": funnel, "quick": True}
    metrics = dvpf.audit(sensitive="group", unlabelled=people(500, 1, seed=4)["embedding"], **options)
    assert metrics["data"]["rows"].items() >= {"attack": 80, "unlabelled": 500}.items()
    assert metrics["released"]["leakage"]["group"]["attackers"]["mixture_with_unlabelled"]["balanced_accuracy"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("digits", [0, 2])
def test_age_is_attacked_as_a_number_and_trained_in_ranges(digits):
    z, _ = noise(1500, 8)
    rows = {
        "embedding": z,
        "age": (45 + 8 * z[:, 0] + 6 * np.random.default_rng(1).standard_normal(1500)).round(digits),
    }
    found = leakage(rows, "age")
    assert len(found["classes"]) == 5 and found["as_number"]["r_squared"] == pytest.approx(0.64, abs=0.07)
    assert found["as_number"]["mean_absolute_error"] == pytest.approx(6 * (2 / np.pi) ** 0.5, abs=0.5)
    released = dvpf.apply(dvpf.train(rows, "age", epochs=0, bins=4), rows)
    assert abs(np.corrcoef(released.T, rows["age"])[-1, :-1]).max() < 0.1


@pytest.mark.slow
def test_codes_that_look_like_numbers_are_still_read_as_classes():
    z, s = noise(1800, 30, 30)
    z[np.arange(1800), s] += 6
    assert leakage({"embedding": z, "s": 1000 + 7 * s})["exact_values"]["strongest"] > 0.9


@pytest.mark.parametrize(("hiding", "attacker"), [("a faint mean", "full_rank_linear"), ("variance", "quadratic")])
def test_many_classes_are_read_by_the_attackers_that_read_few(hiding, attacker):
    z, s = noise(4000, 60, 60)
    if hiding == "variance":
        z[np.arange(4000), s] *= 10
    else:
        z[:, 0] = (z[:, 0] + 5 * s) * 1e-5
        z = z @ np.linalg.qr(np.random.default_rng(1).standard_normal((60, 60)))[0]
    scores = attack(Views(z[:3000].astype(np.float32), z[3000:].astype(np.float32)), s[:3000], 60, [attacker])
    assert balanced_accuracy(s[3000:], scores[attacker].argmax(1)) > 0.25


@pytest.mark.slow
def test_the_worst_subgroup_reaches_the_verdict():
    z, s = noise(2400, 12)
    site = np.arange(2400) % 3
    z[:, :6] *= 1 + 0.9 * (s * (site == 0))[:, None]
    metrics = dvpf.audit({"embedding": z, "s": s, "site": site}, "s")
    assert (
        metrics["raw"]["leakage"]["s"]["worst_subgroup"]["name"] == "0"
        and "Within site '0'" in metrics["verdict"][0]["text"]
    )


def test_a_curve_is_rising_only_if_its_last_step_beats_the_noise():
    truth = np.arange(1000) % 2
    headline = summarise(
        truth,
        {"mlp": np.eye(2)[np.where(np.arange(1000) < 700, truth, 1 - truth)]},
        ["a", "b"],
        np.arange(1000),
        np.ones(2),
    )
    last = CurvePoint(share=1, rows=100, strongest=0.7)
    assert [
        is_rising([CurvePoint(share=0.3, rows=30, strongest=before), last], headline) for before in (0.6, 0.69)
    ] == [True, False]
