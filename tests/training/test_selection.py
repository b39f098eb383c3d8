"""The selector that every choice among candidates goes through."""

import math

from hypothesis import given
from hypothesis import strategies as st

from dvpf.training.scores import Score
from dvpf.training.selection import CheckSettings, Selector, improves


@given(st.integers(1, 200), st.integers(-5, 205))
def test_bisection_finds_the_lowest_rung_that_passes_and_scores_each_once(rungs, threshold):
    asked = []
    selector = Selector(lambda rung: asked.append(rung) or Score(utility=rung))
    found = selector.search(range(rungs), lambda score: score.utility >= threshold)
    assert found == (max(threshold, 0) if threshold < rungs else None)
    assert len(set(asked)) == len(asked) <= math.log2(rungs) + 1
    assert [trial["rung"] for trial in selector.record("rung")] == asked


def test_a_checkpoint_wins_only_by_less_leakage_at_the_starts_utility():
    start = Score(utility=0.9, excess=0.2, mean_excess=0.2)
    scores = {0: start, 1: Score(utility=0.9, excess=0.1, mean_excess=0.1), 2: Score(utility=0.8)}
    assert improves(scores[1], start, start, CheckSettings())
    assert not improves(scores[2], start, start, CheckSettings())
    assert Selector(None, scores).best(lambda one, best: improves(one, best, start, CheckSettings())) == 1
