"""Each reason for which a good figure shows nothing leaves its check undecided, and says what would decide it."""

import re

import numpy as np
import pytest

import dvpf
from dvpf.attacks.limits import judge_floor
from dvpf.attacks.results import Check
from dvpf.audit.results import Audit
from dvpf.report.cards import model_card
from dvpf.statistics.intervals import genuine_interval, widest_difference, wilson
from dvpf.statistics.matching import MatchScores
from planted import Scene, limited_audits
from support import QUICK, attacking_briefly

SCENE = Scene(rows=2400, classes=2, blanks=0, is_broken=False, seed=0)
S = SCENE.labels()
ROWS = {"embedding": SCENE.showing(S, 1), "s": S}
HEADLINE = {"leakage": {"headline": 0.15}}


@pytest.fixture(autouse=True)
def quick_attackers():
    with limited_audits():
        yield


def hiding(x):
    return x[:, 6:]


def part(rows, chosen):
    return {name: values[chosen] for name, values in rows.items()}


def said(data=None, policy=HEADLINE, sensitive="s", **options):
    """What an undecided gate says."""
    gate = dvpf.audit(data, sensitive, policy=policy, **options)["gate"]
    assert (gate["outcome"], gate["passed"], gate["over"]) == ("undecided", False, [])
    return " ".join(str(Check(**check)) for check in gate["checks"] if check["outcome"] == "undecided")


@pytest.fixture(scope="module")
def funnel():
    """It is kept in memory only, and trained on the first 600 rows."""
    with attacking_briefly():
        return dvpf.train(part(ROWS, slice(600)), "s", recipe=QUICK, latent_dim=4, epochs=0)


def test_a_mechanism_that_hides_passes_and_says_what_it_cannot_know():
    gate = dvpf.audit(ROWS, "s", funnel=hiding, fail_above=0.15)["gate"]
    assert gate["outcome"] == "passed" and "whether these rows trained the mechanism" in gate["not_covered"]


def test_few_attack_rows_people_or_members_of_a_class():
    test = part(ROWS, slice(1200, None))
    assert "about 500 more attack rows" in said(attack_data=part(ROWS, slice(300)), test_data=test, funnel=hiding)
    few_people = {**part(ROWS, slice(1200)), "identity": np.arange(1200) % 50 * 2 + S[:1200]}
    assert "about 300 more attack people" in said(attack_data=few_people, test_data=test, funnel=hiding)
    lopsided = part(ROWS, np.concatenate([np.flatnonzero(S == 0)[:900], np.flatnonzero(S == 1)[:25]]))
    assert "about 50 more attack people of those" in said(attack_data=lopsided, test_data=test, funnel=hiding)


def test_copies_are_no_more_rows_but_a_coarse_code_passes():
    copied = part(ROWS, np.arange(1200) % 40)
    assert "97% of the attack rows are exact copies" in said(
        attack_data=copied, test_data=part(ROWS, slice(1200, None)), funnel=hiding
    )
    codes = SCENE.rng.integers(2, size=(2400, 3)).astype(np.float32)
    assert dvpf.audit({"embedding": codes, "s": S}, "s", fail_above=0.15)["gate"]["passed"]


def test_the_advised_number_of_test_people_decides():
    options = {"attack_data": part(ROWS, slice(1000)), "funnel": hiding, "policy": {"leakage": {"headline": 0.1}}}
    advice = re.search(r"about ([\d,]+) more test people", said(test_data=part(ROWS, slice(1000, 1060)), **options))
    more = part(ROWS, slice(1000, 1060 + int(advice[1].replace(",", ""))))
    assert dvpf.audit(sensitive="s", test_data=more, **options)["gate"]["passed"]


def test_the_advice_for_a_perfect_score_is_the_rule_of_a_wilson_interval():
    check = judge_floor("it", 1, 0.95, genuine_interval(np.ones(1), np.ones(1)), people=1)
    assert check.remedy == "give about 72 more test people"
    assert wilson(1, 72)[0] < 0.95 < wilson(1, 73)[0]


@pytest.mark.parametrize(
    "policy",
    [{"leakage": {"headline": 0.5}}, {"leakage": {"strangers": 0.9}}, {"utility": {"accuracy": 0}}],
)
def test_a_limit_that_no_score_could_break(policy):
    assert "no score could break" in said({**ROWS, "task": SCENE.labels()}, policy, utility="task")


@pytest.mark.slow
@pytest.mark.parametrize("key", ["headline", "strangers", "worst_subgroup", "several_photos", "repeated_releases"])
def test_doubts_about_the_labels_stand_against_every_scenario(key):
    person = np.arange(2400) // 2 * 2 + S
    rows = {**ROWS, "site": person // 2 % 2, "identity": person}
    policy = {"leakage": {key: 0.2}}
    assert "read it in the raw rows" in said({**rows, "embedding": ROWS["embedding"][::-1]}, policy, funnel=hiding)
    test = {**part(rows, slice(1400, None)), "s": 1 - S[1400:]}
    assert "differently" in said(None, policy, attack_data=part(rows, slice(1400)), test_data=test, funnel=hiding)


def test_two_swapped_classes_among_six_show_in_the_raw_rows():
    scene = Scene(rows=3000, classes=6, blanks=0, is_broken=False, seed=1)
    s = scene.labels()
    rows = {"embedding": scene.showing(s, 1), "s": np.where((np.arange(3000) >= 2000) & (s < 2), 1 - s, s)}
    words = said(attack_data=part(rows, slice(2000)), test_data=part(rows, slice(2000, None)), funnel=hiding)
    assert "code the classes '0', '1' differently" in words


def test_training_rows_count_unless_they_are_strays(funnel):
    assert "trained or tuned the funnel" in said(part(ROWS, slice(400, None)), funnel=funnel)
    metrics = dvpf.audit(part(ROWS, slice(596, None)), "s", funnel=funnel, fail_above=0.15)
    assert metrics["gate"]["passed"] and any(metrics["data"]["seen_in_training"].values())
    fresh = part(ROWS, slice(600, None))
    policy = {"leakage": {"second_data": 0.2}}
    assert "100% of the second data set rows" in said(fresh, policy, funnel=funnel, second_data=part(ROWS, slice(600)))


@pytest.mark.parametrize("key", ["other_attributes", "worst_subgroup"])
@pytest.mark.parametrize(
    "column",
    [np.arange(2400) % 40, np.linspace(0, 1, 2400), ["yes", None] * 1200],
    ids=["classes", "a quantity", "a flag"],
)
def test_a_skipped_column_is_named_and_a_row_id_is_not(key, column):
    rows = {"embedding": SCENE.noise(), "s": S, "site": SCENE.labels(), "file": [f"{n}.jpg" for n in range(2400)]}
    policy = {"leakage": {key: 0.2}}
    words = said({**rows, "face_region": column}, policy)
    assert "region" in words and "file" not in words


def test_subgroups_that_are_small_or_leak_in_their_own_way():
    site = np.arange(2400) % 2
    policy = {"leakage": {"worst_subgroup": 0.2}}
    tiny = {"embedding": SCENE.noise(), "s": S, "site": np.where(np.arange(2400) < 30, 2, site)}
    assert "within site '2'" in said(tiny, policy)
    opposed = {"embedding": SCENE.showing(S ^ site, 1), "s": S, "site": site}
    metrics = dvpf.audit(opposed, "s", policy=policy)
    assert metrics["gate"]["outcome"] == "failed" and metrics["verdict"][0]["level"] == "some"


def test_a_scenario_does_not_pass_a_number_that_is_read_above_its_median():
    age = SCENE.rng.integers(18, 78, size=2400)
    rows = {"embedding": SCENE.showing((age >= 48).astype(int), 0.8), "age": age}
    assert "above or below its median" in said(rows, {"leakage": {"strangers": 0.25}}, "age")


def test_combinations_too_rare_to_attack():
    rows = {"embedding": SCENE.noise(), "s": SCENE.labels(classes=10), "t": SCENE.labels(classes=10)}
    assert "s & t was not measured" in said(rows, sensitive=["s", "t"])


def test_floors_and_gaps_need_people_and_every_group():
    x, identity = SCENE.pairs(np.ones(300))
    rows = {"embedding": SCENE.noise(300, 24), "s": np.arange(300) % 3}
    one_pair = {"embedding": x[:301], "identity": identity[:301]}
    assert "more people with several rows" in said(rows, {"utility": {"tmr": {"1e-3": 0.95}}}, verification=one_pair)
    copies = {"embedding": x[identity], "identity": identity}
    assert "exact copies" in said(rows, {"utility": {"open_set": 0.9}}, verification=copies)
    two_groups = {"embedding": x, "identity": identity, "s": identity % 2}
    assert "groups '2' have too few pairs" in said(rows, {"gaps": {"false_rejects": 0.1}}, verification=two_groups)
    strangers = {"embedding": SCENE.noise(600, 24), "identity": identity, "s": identity % 3}
    assert "no room for a gap" in said(rows, {"gaps": {"false_rejects": 0.1}}, verification=strangers)


def test_many_pairs_of_few_people_show_little():
    low, high = genuine_interval(np.array([44.0, *[45] * 9]), np.full(10, 45))
    assert low == pytest.approx(10 / (10 + 1.96**2), abs=1e-3) and high > 0.99


def test_a_floor_allows_for_the_luck_of_its_threshold():
    genuine = np.full(500, 2998.5)  # above all but the highest of 3,000 impostors
    assert MatchScores(genuine, np.arange(3000.0)).tmr_at(1e-3) == 1
    assert MatchScores(genuine, np.arange(3000.0)).tmr_interval(1e-3)[0] == pytest.approx(0)
    assert MatchScores(genuine, np.arange(2990.0)).tmr_interval(1e-3) is None


def test_the_interval_of_a_gap_is_newcombes():
    rates = np.array([56 / 70, 48 / 80])
    intervals = np.stack(wilson(rates, np.array([70, 80])), 1)
    assert widest_difference(rates, intervals) == pytest.approx((0.0524, 0.3339), abs=1e-4)


def test_the_card_shows_a_gate_that_did_not_pass_and_names_no_class(funnel):
    rows = {**ROWS, "who": np.where(np.arange(2400) % 100, "most", "Ann O'Nym")}
    metrics = dvpf.audit(rows, "s", funnel=funnel, policy={"leakage": {"worst_subgroup": 0.2}})
    card = model_card(funnel, metrics=Audit.model_validate(metrics))
    assert card.index("Gate undecided") < card.index("## Intended use")
    assert "Undecided: s (the worst subgroup)" in card and "Nym" not in card
