"""Each attacker and each linker, judged by its own score: a leak that it must find, and noise in which it must not."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
import torch

from dvpf.attacks.attribute_inference.regression import attack_number
from dvpf.attacks.base import ATTACKERS
from dvpf.attacks.cells import AUDIT_SETTINGS
from dvpf.attacks.linkage import LINKERS, link
from dvpf.attacks.scoring import balanced_accuracy
from dvpf.attacks.suite import AttackSuite, votes_of_other_people
from dvpf.attacks.views import Blinding, Views

KNOWN = 1000
ROWS = 2000


@dataclass(frozen=True)
class Rows:
    z: np.ndarray
    s: np.ndarray
    raw: np.ndarray | None = None
    cells: np.ndarray | None = None
    blocks: int = 0


def noise(width=8):
    rng = np.random.default_rng(0)
    return Rows(rng.standard_normal((ROWS, width)), rng.integers(2, size=ROWS), cells=rng.integers(4, size=ROWS))


def in_the_mean():
    rows = noise()
    rows.z[:, 0] += 3 * rows.s
    return rows


def in_the_variance():
    rows = noise()
    rows.z[:, :4] *= 1 + 3 * rows.s[:, None]
    return rows


def in_a_product():
    rows = noise(4)
    return replace(rows, s=(rows.z[:, 0] * rows.z[:, 1] > 0).astype(int))


def in_a_quiet_product():
    rows = in_a_product()
    return replace(rows, z=rows.z * [1e-4, 1e-4, 1, 1])


def faint(rows, columns):
    """Shrunk, and then rotated so that no column gives it away."""
    rows.z[:, :columns] *= 1e-4
    return replace(rows, z=rows.z @ np.linalg.qr(np.random.default_rng(1).standard_normal((8, 8)))[0])


def in_a_faint_mean():
    return faint(in_the_mean(), 1)


def in_a_faint_variance():
    return faint(in_the_variance(), 4)


def in_the_cells():
    """Each cell is stretched along its own direction. Those of either class add up to the same covariance."""
    rng = np.random.default_rng(0)
    cell = rng.integers(4, size=ROWS)
    angle = cell * np.pi / 4
    z = rng.standard_normal((ROWS, 6))
    z[:, :2] += 40 * rng.standard_normal((ROWS, 1)) * np.c_[np.cos(angle), np.sin(angle)]
    return Rows(z, cell % 2, raw=np.c_[z, 60 * np.eye(4)[cell]], cells=cell)


def blinded_noise():
    return replace(noise(), blocks=2)


def inside_the_blocks():
    """Each block of two leans along one diagonal or the other."""
    rows = noise()
    rows.z[:, 1::2] = (2 * rows.s[:, None] - 1) * rows.z[:, ::2] + rows.z[:, 1::2]
    return replace(rows, blocks=4)


def among_look_alikes():
    """Each row lies close to one of many centres, whose class is drawn by lot."""
    rng = np.random.default_rng(0)
    centre = rng.integers(250, size=ROWS)
    z = rng.standard_normal((250, 64))[centre] + 0.3 * rng.standard_normal((ROWS, 64))
    return Rows(z, centre % 2, cells=np.zeros(ROWS, int), blocks=8)


def among_very_close_rows():
    """In so few dimensions the usual vote takes in the neighbouring stripes."""
    rows = noise(2)
    return replace(rows, s=(np.sin(8 * np.arctan2(*rows.z.T)) > 0).astype(int), blocks=1)


def behind_the_signs():
    """The first numbers of two blocks move together, which tells their relative sign. The class is in a product of
    their second numbers, and without that sign it is gone."""
    rows = noise(4)
    rows.z[:, 2] = rows.z[:, 0] + 0.1 * rows.z[:, 2]
    rows.z[:, 3] = (2 * rows.s - 1) * rows.z[:, 1] + 0.1 * rows.z[:, 3]
    return replace(rows, blocks=2)


# The leak, and the attacker that it must beat there. That one shows that the leak is of the kind named.
LEAKS = {
    "linear": (in_the_mean, None),
    "quadratic": (in_the_variance, "linear"),
    "full_rank_linear": (in_a_faint_mean, "linear"),
    "full_rank_quadratic": (in_a_faint_variance, "quadratic"),
    "svc": (in_a_product, "linear"),
    "kernel_ridge": (in_a_quiet_product, "svc"),
    "mixture": (in_the_cells, "quadratic"),
    "funnel_cells": (in_the_cells, "quadratic"),
    "neighbours": (in_a_product, "linear"),
    "weighted_neighbours": (in_a_quiet_product, "neighbours"),
    "tuned_neighbours": (in_a_quiet_product, "neighbours"),
    "boosted_trees": (in_a_quiet_product, "linear"),
    "mlp": (in_a_product, "linear"),
    "whitened_mlp": (in_a_quiet_product, "mlp"),
    "block_quadratic": (inside_the_blocks, None),
    "blinded_neighbours": (among_look_alikes, None),
    "tuned_blinded_neighbours": (among_very_close_rows, "blinded_neighbours"),
    "signs_summed": (behind_the_signs, "block_quadratic"),
    "signs_summed_with_neighbours": (behind_the_signs, "block_quadratic"),
    "signs_guessed": (behind_the_signs, "block_quadratic"),
    "ensemble": (in_a_product, "linear"),
    "mixture_and_neighbours": (in_the_cells, "quadratic"),
    "funnel_cells_and_others": (in_the_cells, "quadratic"),
    "stack": (in_a_product, "linear"),
    "blinded_ensemble": (behind_the_signs, "block_quadratic"),
}


def views(rows, blocks=0):
    return Views(rows[:KNOWN].astype(np.float32), rows[KNOWN:].astype(np.float32), Blinding(blocks, has_signs=True))


@cache
def accuracies(leak):
    rows = leak()
    names = [name for attacker, (own, beaten) in LEAKS.items() if own is leak for name in (attacker, beaten) if name]
    names += [name for name in list(ATTACKERS) if leak is blinded_noise and name not in accuracies(noise)]
    released = views(rows.z, rows.blocks)
    suite = AttackSuite(given=released if rows.raw is None else views(rows.raw), labels=rows.s[:KNOWN], classes=2)
    scores = suite.scores(released, names or None, funnel_cells=torch.from_numpy(rows.cells[:KNOWN]))
    return {name: balanced_accuracy(rows.s[KNOWN:], values.argmax(1)) for name, values in scores.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", list(ATTACKERS))
def test_an_attacker_finds_its_own_leak(name):
    leak, beaten = LEAKS[name]
    assert accuracies(leak)[name] > 0.8
    assert beaten is None or accuracies(leak)[beaten] < 0.6


@pytest.mark.parametrize("name", list(ATTACKERS))
def test_an_attacker_reads_noise_at_chance(name):
    assert accuracies(noise if name in accuracies(noise) else blinded_noise)[name] == pytest.approx(0.5, abs=0.05)


def test_ties_go_to_the_simplest_attacker():
    assert list(ATTACKERS) == list(LEAKS)


@pytest.mark.parametrize(("leak", "expected"), [(in_a_quiet_product, 0.9), (noise, 0.5)])
def test_the_vote_of_other_people_reads_a_leak_but_not_a_persons_own_rows(leak, expected):
    rows = leak()
    twice = np.repeat(np.arange(KNOWN), 2)
    votes = votes_of_other_people(rows.z[twice], rows.s[twice], 3, twice, AUDIT_SETTINGS)
    assert votes.shape[1] == 3
    assert balanced_accuracy(rows.s[twice], votes.argmax(1)) == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize(("power", "least", "most"), [(1, 0.95, 1), (2, 0.7, 1), (None, -0.1, 0.02)])
def test_a_number_is_read_as_far_as_it_follows_the_rows(power, least, most):
    z = noise().z
    number = z[:, -1] ** (power or 1)
    z = z[:, :4] if power is None else z[:, 4:]
    unused = {"linear": np.zeros((KNOWN, 1), np.float32)}
    found = attack_number(views(z), number[:KNOWN], number[KNOWN:], np.arange(KNOWN), np.zeros(KNOWN, int), unused)
    assert least < found.r_squared <= most


WHO = np.repeat(np.arange(300), 3)


def jitter(rng, width):
    return rng.normal(size=(len(WHO), width))


def own(rng, width):
    return rng.normal(size=(300, width))[WHO]


def by_direction(rng):
    return (own(rng, 8) + 0.1 * jitter(rng, 8)) * np.exp(2 * jitter(rng, 1))


def by_one_number(rng):
    return own(rng, 1) + 1e-4 * jitter(rng, 1)


def by_quiet_directions(rng):
    return np.c_[1e-3 * (own(rng, 16) + 0.1 * jitter(rng, 16)), jitter(rng, 2)]


def behind_loud_noise(rng):
    return np.c_[1e-3 * (own(rng, 3) + 0.02 * jitter(rng, 3)), jitter(rng, 20)]


def by_a_shared_code(rng):
    """Both sides draw their people from the same few hundred codes, which the known people therefore cover."""
    codes = np.random.default_rng(9).normal(size=(300, 2))
    return np.c_[codes[rng.permutation(300)][WHO] + 0.005 * jitter(rng, 2), jitter(rng, 3)]


def by_quiet_directions_of_blocks(rng):
    return np.concatenate([by_quiet_directions(rng) for _ in range(3)], 1)


def behind_loud_noise_in_blocks(rng):
    return np.concatenate([np.c_[jitter(rng, 20), own(rng, 1) + 0.02 * jitter(rng, 1)] for _ in range(6)], 1)


def by_nothing(rng):
    return jitter(rng, 4)


LINKS = {
    "cosine": (by_direction, "euclidean"),
    "euclidean": (by_one_number, "cosine"),
    "whitened_cosine": (by_quiet_directions, "cosine"),
    "plda": (behind_loud_noise, "whitened_cosine"),
    "look_alikes": (by_a_shared_code, "whitened_cosine"),
    "blockwise_cosine": (by_quiet_directions_of_blocks, "cosine"),
    "blockwise_plda": (behind_loud_noise_in_blocks, "blockwise_cosine"),
}
BLOCKS = {by_quiet_directions_of_blocks: 3, behind_loud_noise_in_blocks: 6, by_nothing: 2}


@cache
def match_rates(draw):
    known, query = (draw(np.random.default_rng(seed)).astype(np.float32) for seed in (0, 1))
    found = link(known, WHO, query, WHO, blinding=Blinding(BLOCKS.get(draw, 0), has_signs=True))
    return {name: score.tmr for name, score in found.linkers.items()}


@pytest.mark.parametrize("name", LINKERS)
def test_a_linker_finds_its_own_leak(name):
    draw, beaten = LINKS[name]
    assert match_rates(draw)[name] > 0.5 and match_rates(draw)[beaten] < 0.2


@pytest.mark.parametrize("name", LINKERS)
def test_a_linker_links_noise_at_chance(name):
    assert match_rates(by_nothing)[name] < 0.008
