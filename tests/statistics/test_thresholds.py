"""The match threshold, and the comparison that every user of it takes as an argument."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dvpf.attacks.linkage import link
from dvpf.statistics.matching import HighestImpostors, all_pairs, comparing, pair_scores, rank_one, unit
from dvpf_gallery.thresholds import false_matches_allowed, match_threshold


def test_the_threshold_lets_the_allowed_share_through():
    scores = np.arange(100.0)
    assert [match_threshold(scores, rate) for rate in (0.001, 0.01, 0.29, 1)] == [99, 98, 70, 0]
    assert match_threshold(scores[-5:], 0.02, pairs=100) == 97


@given(st.lists(st.lists(st.integers(0, 5)), min_size=1).filter(any), st.floats(0.01, 0.9))
def test_drawing_ties_by_lot_meets_the_rate_however_the_scores_are_cut_into_blocks(blocks, rate):
    scores = np.concatenate(blocks).astype(float)
    highest = HighestImpostors(rate, len(scores))
    for block in blocks:
        highest.add(np.array(block, float))
    assert highest.chance_to_match(scores).sum() == pytest.approx(false_matches_allowed(rate, len(scores)))


def test_another_comparison_is_one_function():
    def unsigned(first, second, out=None):
        return torch.matmul(first, second.mT, out=out).abs_()

    who = np.repeat(np.arange(60), 2)
    z = np.random.default_rng(0).standard_normal((60, 16), np.float32)[who]
    z[1::2] *= -1
    assert all_pairs(z, who).tmr_at(1e-3) == 0 and all_pairs(z, who, compare=unsigned).tmr_at(1e-3) == 1
    assert pair_scores(z, np.array([0]), np.array([1]), unsigned) == pytest.approx(1)
    assert rank_one(comparing(unit(z), unsigned), who) == 1
    assert link(z, who, z, who, unsigned).linkers["cosine"].tmr == 1
