"""A gate passes only on evidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dvpf
from dvpf.attacks.limits import allowed_score, judge_attack
from dvpf.attacks.scoring import summarise
from support import noise, people, written


def outcome(truth, guess, limit, classes=None, known=None, groups=None):
    classes = classes or truth.max() + 1
    groups = np.arange(len(truth)) if groups is None else groups
    known = np.full(classes, 100) if known is None else np.array(known)
    found = summarise(truth, {"one": np.eye(classes)[guess]}, list(map(str, range(classes))), groups, known)
    return judge_attack("s", found, limit).outcome


def guessing(rows, classes):
    """Truth, and guesses that are right exactly as often as chance."""
    return np.arange(rows) % classes, np.arange(rows) // classes % classes


@pytest.mark.parametrize(("right", "expected"), [(50, "passed"), (58, "undecided"), (64, "undecided"), (70, "over")])
def test_a_hundred_rows_pass_only_if_their_interval_is_under_the_limit(right, expected):
    truth = np.arange(100) % 2
    assert outcome(truth, np.where(np.arange(100) < right, truth, 1 - truth), 0.15) == expected


@given(st.integers(2, 6), st.integers(3, 30), st.integers(1, 3), st.floats(0.02, 0.5), st.integers(0, 99))
def test_more_leakage_never_turns_a_fail_into_a_pass(classes, size, photos, limit, seed):
    truth, guess = (np.repeat(part, photos) for part in guessing(size * classes**2, classes))
    order, passes = np.random.default_rng(seed).permutation(len(truth)), []
    for share in (0, 0.03, 0.1, 0.2, 0.4, 0.7, 1):
        learnt = order[: int(share * len(truth))]
        guess[learnt] = truth[learnt]
        passes.append(outcome(truth, guess, limit, groups=np.arange(len(truth)) // photos) == "passed")
    assert passes == sorted(passes, reverse=True)


def test_classes_named_differently_never_pass():
    truth, guess = guessing(3600, 6)
    assert outcome(truth, guess, 0.1) == "passed" and outcome(truth, (truth + 1) % 6, 0.1) != "passed"
    two_swapped = np.where(truth < 2, 1 - truth, 2 + guess % 4)  # right exactly as often as chance
    assert outcome(truth, two_swapped, 0.1) == "over"


def test_one_class_read_outright_fails_however_low_the_average():
    truth, guess = guessing(4000, 20)
    assert outcome(truth, np.where(truth == 0, 0, guess.clip(1)), 0.3) == "over"


@pytest.mark.parametrize("known", [[100, 100, 0], [100, 100, 2]])
def test_a_class_that_the_attacker_hardly_saw_cannot_pass(known):
    assert outcome(*guessing(1800, 3), 0.1, known=known) == "undecided"


def test_fifteen_times_chance_is_a_leak_among_many_classes():
    truth, guess = guessing(40_000, 200)
    assert allowed_score(0.1, 0.5) == 0.6 and allowed_score(0.1, 1 / 200) == 0.05
    assert outcome(truth, guess, 0.1) == "passed"
    assert outcome(truth, np.where(guess % 14 == 0, truth, guess), 0.1) == "over"


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 15, 120])
def test_independent_labels_pass(classes):
    z, s = noise(2400, 8, classes)
    metrics = dvpf.audit({"embedding": z, "s": s}, "s", fail_above=0.1, quick=True)
    assert metrics["gate"]["passed"] and "other populations" in metrics["gate"]["not_covered"]
    assert "no clear sign of s" in " ".join(metrics["warnings"])


@pytest.mark.usefixtures("brief_attacks")
def test_attributes_that_leak_only_together_fail():
    z, a = noise(1500, 8)
    b = np.random.default_rng(1).integers(2, size=1500)
    z[:, 0] += 8 * (a ^ b)
    metrics = dvpf.audit({"embedding": z, "a": a, "b": b}, ["a", "b"], fail_above=0.15, quick=True)
    assert metrics["gate"]["over"] == ["a & b"]
    assert metrics["raw"]["joint"]["a & b"]["strongest"] == pytest.approx(0.5, abs=0.07)


@pytest.mark.slow
def test_a_policy_gates_on_scenarios_utility_and_gaps(tmp_path):
    rows = people(300, seed=1)
    rows["embedding"] += (rows["group"] == "b")[:, None] * np.random.default_rng(0).standard_normal((600, 12))
    text = (
        "leakage: {several_photos: 0.1, second_data: 0.1}\nutility: "
        "{tmr: {1e-1: 0.5, 0.00001: 0.5}, open_set: 0.99}\ngaps: {false_rejects: 0.05}"
    )
    gate = dvpf.audit(rows, "group", policy=written(tmp_path, text, "policy.yaml"))["gate"]
    assert gate["undecided"] == ["group (other populations)", "TMR at FMR 1e-5", "the gap in false rejects by task"]
    assert {
        "group (several photos of a person)",
        "open-set identification",
        "the gap in false rejects by group",
    } <= set(gate["over"])
    assert [check["subject"] for check in gate["checks"] if check["outcome"] == "passed"][:1] == ["TMR at FMR 1e-1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("leakage: {strangrs: 0.1}", "did you mean 'strangers'"),
        ("leakage: {headline: 10}", "headline must be less than 1"),
        ("leakage:\n  headline:\n  strangers: 0.1", "give headline a value"),
        ("utility: {tmr: {0.002: 0.9}}", "among 1e-1"),
        ("leakage: {}", "could never fail"),
        ("leakage: [", "not valid YAML"),
        ("utility: {tmr: {~: 0.9}}", "among 1e-1"),
        ("leakage:\n  headline: 0.05\n  'headline': 0.4", "states 'headline' twice, in lines 2 and 3"),
        ("leakage: {headline: 0.05}\nleakage: {strangers: 0.4}", "states 'leakage' twice"),
        ('{"leakage": {"headline": 0.05, "headline": 0.05}}', "twice, in line 1"),
        ("leakage: {<<: {headline: 0.05}, headline: 0.4}", "twice"),
        ("utility: {tmr: {0.001: 0.9, 1.0e-3: 0.1}}", "twice"),
        ("utility: {tmr: {1e-3: 0.9, 0.001: 0.1}}", "twice"),
        ("utility: {tmr: {1e-3: 0.9, 1E-03: 0.1}}", "twice"),
    ],
)
def test_a_bad_policy_names_its_fault(tmp_path, text, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        dvpf.audit(people(), "group", policy=written(tmp_path, text, "policy.yaml"))
