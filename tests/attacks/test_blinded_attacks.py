"""The mathematics of the attackers that know the blinding, and what an audit finds with them."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats

import dvpf
from dvpf.attacks.attribute_inference.blinded import (
    CellEvidence,
    NeighbourEvidence,
    closeness,
    listed,
    sampled,
    sharpness_for,
    sign_terms,
    unit_rows,
)
from dvpf.attacks.cells import AUDIT_SETTINGS, Clustering
from dvpf.attacks.inversion import with_recovered_signs
from dvpf.attacks.scoring import strongest
from dvpf.attacks.suite import SIGN_SUMS, attack, cross_validated, votes_of_other_people
from dvpf.attacks.views import Blinding, Views
from dvpf.audit.runner import blinding_warnings
from dvpf.models.blinded_funnel import BlindedFunnel, BlindedFunnelConfig
from dvpf_gallery.scores import blinded
from narrow_audit import auditing_only

PATTERNS = torch.tensor(list(itertools.product([1.0, -1.0], repeat=3)))
GENERATOR = torch.Generator().manual_seed(0)
KNOWN = torch.randn(300, 3, 4, generator=GENERATOR) + torch.randn(300, 1, 4, generator=GENERATOR) + 0.5
QUERY = torch.randn(5, 3, 4, generator=GENERATOR)
Y = torch.arange(300) % 2


def under_every_pattern(rows):
    return (rows[:, None] * PATTERNS[..., None]).flatten(2)


def behind_the_signs(rows, blocks, width=8, seed=0):
    """Most of each block is shared with the others, which tells the signs. The class is in how the last numbers of
    the blocks agree, and no one block shows it."""
    rng = np.random.default_rng(seed)
    s = rng.integers(2, size=rows)
    z = rng.standard_normal((rows, 1, width)) + 0.5 * rng.standard_normal((rows, blocks, width))
    z[:, ::2, -1] *= 2 * s[:, None] - 1
    return z.reshape(rows, -1).astype(np.float32), s


def test_closeness_is_the_mean_over_every_pattern():
    query, known = unit_rows(QUERY), unit_rows(KNOWN)
    expected = (7 * under_every_pattern(query) @ known.flatten(1).T).exp().mean(1)
    torch.testing.assert_close(torch.cat(list(closeness(query, known, 7))), expected)


def test_the_neighbours_evidence_averages_to_that_closeness():
    found = NeighbourEvidence(KNOWN, Y, QUERY).of(slice(None))(PATTERNS[None]).exp().mean(1)
    close = torch.cat(list(closeness(unit_rows(QUERY), unit_rows(KNOWN), sharpness_for(KNOWN))))
    torch.testing.assert_close(found, torch.stack([close[:, c == Y].mean(1) for c in range(2)], 1))


def test_the_cells_evidence_is_their_gaussian_density_under_each_pattern():
    one_cell_each = Clustering.by_label(torch.zeros_like(Y), Y)
    found = CellEvidence(KNOWN, Y, one_cell_each, prior_rows=0).of(QUERY)(sign_terms(PATTERNS[None]))
    by_class = [KNOWN[c == Y].flatten(1).double() for c in range(2)]
    gaussians = [stats.multivariate_normal(rows.mean(0), rows.T.cov(correction=0)) for rows in by_class]
    gap = found.numpy() - np.stack([one.logpdf(under_every_pattern(QUERY)) for one in gaussians], 2)
    assert np.ptp(gap) < 1e-3  # they differ by one constant


def test_sampled_patterns_come_close_to_the_posterior_of_all_patterns():
    weights = 0.3 * torch.randn(40, 27, 4, generator=torch.Generator().manual_seed(1))

    def models(patterns):
        return (sign_terms(patterns) @ weights).unflatten(2, (2, 2))

    exact = listed(models, 6, weights.device)
    found = sampled(models, torch.ones(40, 256, 6), torch.Generator().manual_seed(0))
    assert exact.posteriors.exp().std() > 0.1
    assert (found.posteriors.exp() - exact.posteriors.exp())[:, 0].abs().mean() < 0.025
    assert torch.equal(found.likeliest, exact.likeliest)


@pytest.mark.slow
@pytest.mark.parametrize(("shuffled", "least", "most"), [(False, 0.75, 1), (True, 0.38, 0.62)])
def test_twenty_blocks_are_undone_without_listing_their_patterns(shuffled, least, most):
    z, s = behind_the_signs(1200, 20, width=4)
    s = np.random.default_rng(1).permutation(s) if shuffled else s
    scores = attack(Views(z[:1000], z[1000:], Blinding(20, has_signs=True)), s[:1000], 2, SIGN_SUMS)
    assert least < strongest(s[1000:], scores)[1] < most


def test_no_attacker_reads_a_sign_that_the_release_has_lost():
    z = np.random.default_rng(0).standard_normal((900, 6)).astype(np.float32)
    s = (z[:, 0] > 0).astype(int)
    blinding = Blinding(2, has_signs=True)
    scores = cross_validated(
        z, s, 2, groups=np.arange(900), names=("linear", "mixture_and_neighbours"), count=2, blinding=blinding
    )
    scores["votes"] = votes_of_other_people(z, s, 2, np.arange(900), AUDIT_SETTINGS, blinding)
    assert {"block_quadratic", "blinded_neighbours", "signs_guessed"} < set(scores)
    assert strongest(s, scores)[1] < 0.56


@pytest.mark.parametrize("z", [np.zeros((40, 8)), np.ones((40, 8)), np.eye(40, 8) * 1e10])
def test_degenerate_releases_give_finite_scores(z):
    z = z.astype(np.float32)
    views = Views(z[:30], z[30:], Blinding(4, has_signs=True))
    scores = attack(views, np.arange(30) % 2, 2, ("blinded_ensemble", "tuned_blinded_neighbours"))
    assert all(np.isfinite(values).all() for values in scores.values())


def test_signs_are_recovered_from_the_raw_rows():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((800, 40)).astype(np.float32)
    z = np.tanh(x @ rng.standard_normal((40, 24)) / 6).astype(np.float32)
    is_right = (with_recovered_signs(blinded(z, blocks=3), x, 3) == z)[:, ::8].mean(0)
    assert np.maximum(is_right, 1 - is_right).min() > 0.99


Z, S = behind_the_signs(1500, 2, width=12)
ROWS = {"embedding": Z, "group": S}


def only_blinding():
    funnel = BlindedFunnel(BlindedFunnelConfig(input_dim=24, latent_dim=24, cells=1, blocks=2, release="mean")).eval()
    funnel.set_projection(torch.eye(24))
    return funnel


@pytest.mark.parametrize("mechanism", [only_blinding, lambda: lambda x: blinded(x, blocks=2)])
def test_an_audit_undoes_the_blinding_of_a_funnel_or_a_function(mechanism):
    z = np.random.default_rng(1).standard_normal((100, 1, 24)) + 0.1 * np.random.default_rng(2).normal(
        size=(100, 3, 24)
    )
    pairs = {"embedding": z.reshape(300, 24).astype(np.float32), "identity": np.arange(300) // 3}
    with auditing_only("inversion", attackers=("quadratic", "mixture")):
        released = dvpf.audit(ROWS, "group", funnel=mechanism(), blocks=2, verification=pairs, quick=True)["released"]
    scores = {name: one["balanced_accuracy"] for name, one in released["leakage"]["group"]["attackers"].items()}
    assert scores["signs_summed"] > 0.72 > 0.58 > scores["block_quadratic"]
    inversion = released["inversion"]
    assert inversion["cosine_to_input"] > 0.95 and inversion["tmr_against_raw"] > 0.9
    assert abs(inversion["cosine_with_guessed_signs"]) < 0.2  # nothing here tells a row from its mirror image


def test_releases_without_their_raw_rows_meet_the_sign_free_attackers_and_a_warning():
    z = Z * np.where(np.arange(24) % 12 == 5, 1 + 4 * S[:, None], 1).astype(np.float32)
    with auditing_only(attackers=("linear", "mixture_and_neighbours")):
        metrics = dvpf.audit({"embedding": blinded(z, blocks=2), "group": S}, "group", blocks=2, quick=True)
    attackers = metrics["released"]["leakage"]["group"]["attackers"]
    assert set(attackers) == {"linear", "mixture_and_neighbours", "block_quadratic", "blinded_neighbours"}
    assert attackers["block_quadratic"]["balanced_accuracy"] > 0.7
    assert any("only attackers that need no signs" in warning for warning in metrics["warnings"])


def test_a_gate_does_not_pass_on_the_sign_free_attackers_alone():
    rng = np.random.default_rng(0)
    rows = {"embedding": blinded(rng.standard_normal((1800, 8)), blocks=2), "group": rng.integers(2, size=1800)}
    with auditing_only(attackers=("linear",)):
        plain, gate = (dvpf.audit(rows, "group", blocks=n, quick=True, fail_above=0.15)["gate"] for n in (0, 2))
    assert plain["passed"] and gate["outcome"] == "undecided" and "signs could not run" in gate["checks"][0]["reason"]


def test_too_many_blocks_to_undo_are_said_to_be():
    assert "over 64 blocks" in blinding_warnings(Blinding(128, has_signs=True))[0]
    assert blinding_warnings(Blinding(64, has_signs=True)) == blinding_warnings(Blinding()) == []
