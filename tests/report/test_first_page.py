"""What the first sheet tells a signatory."""

import re
from html import unescape

import pytest

from dvpf.audit.measurements import Guesser, SeveralPhotos
from dvpf.audit.results import Audit
from dvpf.audit.verification import BOTH_FITTED
from dvpf.report.first_page import first_page
from dvpf.report.page import TEMPLATES
from dvpf.report.sheet_figures import conclusion
from support import ROOT

STORED = sorted((ROOT / "tests/fixtures").rglob("metrics.json"))


def sheet(audit):
    html = TEMPLATES.get_template("first_page.html.jinja").render(audit=audit, first_page=first_page(audit), subject="")
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


def read_at(side, low, score, high, **further):
    found = side.leakage["group"].replace(strongest=score, at_least=low, at_most=high, interval=(low, high), **further)
    return side.replace(leakage={"group": found})


@pytest.fixture(scope="module")
def audit():
    """Of a funnel behind which ample attackers read 60 % in place of 90 %."""
    stored = Audit.read(ROOT / "tests/fixtures/format_3/audit")
    funnel = Audit.read(ROOT / "tests/fixtures/format_2/metrics.json").funnel
    ample = {"attack": 9000, "test": 3000}
    data = stored.data.replace(rows=stored.data.rows | ample, people=stored.data.people | ample)
    sides = {"raw": read_at(stored.raw, 0.88, 0.9, 0.92), "released": read_at(stored.raw, 0.57, 0.6, 0.632)}
    return stored.replace(funnel=funnel, data=data, gate=None, warnings=[], **sides)


def test_the_conclusion_takes_the_cautious_end(audit):
    assert "the funnel reduces" in conclusion(audit) and "group at 64% (guessing 50%)" in conclusion(audit)
    photos = SeveralPhotos(
        strongest=0.7, strongest_attacker="linear", chance=0.5, at_most=0.89, people=40, mean_photos=3
    )
    pooled = audit.replace(released=read_at(audit.released, 0.57, 0.6, 0.632, several_photos=photos))
    assert "does not show that the funnel reduces" in conclusion(pooled) and "group at 89%" in conclusion(pooled)
    assert "On the templates: 70% combining several photos" in sheet(pooled)


@pytest.mark.parametrize("doubt", [{"seen_in_training": {"test": 0.5}}, {"people": {"attack": 20}}, {"people": {}}])
def test_a_low_score_in_doubt_is_not_called_a_reduction(audit, doubt):
    assert "does not show" in conclusion(audit.replace(data=audit.data.replace(**doubt)))


def test_a_combination_counts_only_where_it_tells_more_than_its_parts(audit):
    def with_joint(score):
        joint = audit.released.leakage["group"].replace(
            strongest=score, at_most=score, chance=0.25, interval=(0, score)
        )
        return conclusion(audit.replace(released=audit.released.replace(joint={"a & b": joint})))

    assert "a & b at 50% (guessing 25%)" in with_joint(0.5) and "a & b" not in with_joint(0.35)


def test_the_worse_of_enrolled_and_later_people_decides(audit):
    later = audit.replace(data=audit.data.replace(enrolled_rows=700), released=read_at(audit.raw, 0.7, 0.75, 0.8))
    enrolled = audit.replace(data=later.data.replace(group="enrolled"))
    both = later.replace(enrolled=enrolled)
    assert "group at 80%" in conclusion(both) and "nothing was measured" not in conclusion(both)
    assert "nothing was measured for later people" in conclusion(enrolled)
    assert "group, enrolled people 50.0% 90.0% 60.0% 63.2%" in sheet(both)
    assert "tells who is enrolled" in sheet(both) and "tells who is enrolled" not in sheet(audit)


def test_guessed_labels_and_unmeasured_leakage_are_said(audit):
    guesser = Guesser(attribute="sex", reference="public", chance=0.5, accuracy=0.9, least_accuracy=0.78)
    guessed = audit.replace(data=audit.data.replace(model_labelled={"group": guesser}))
    assert "only 78% for sex" in sheet(guessed) and "sex at 64%" in conclusion(guessed)
    unlabelled = audit.replace(raw=audit.raw.replace(leakage={}), released=audit.released.replace(leakage={}))
    assert "leakage was not measured" in conclusion(unlabelled) and "reduce" not in conclusion(unlabelled)


def test_the_cost_is_rounded_up_and_never_taken_from_fitted_rows_alone():
    stored = Audit.read(ROOT / "tests/fixtures/format_6/enrolled_audit")
    pairs = stored.released.utility.enrolled_pairs
    assert pairs.at_fmr["1e-3"].interval[0] == pytest.approx(0.964, abs=0.003)
    assert "4% of genuine attempts may be refused" in conclusion(stored) and "did not pass" in conclusion(stored)
    utility = stored.released.utility.replace(enrolled_pairs=pairs.replace(protocol=BOTH_FITTED))
    fitted = stored.replace(released=stored.released.replace(utility=utility))
    assert "new photo was not measured" in conclusion(fitted) and "refused" not in conclusion(fitted)


def test_only_public_rows_are_said_to_be_nobody_of_yours(audit):
    words = "None of these figures was measured on your people"
    assert words in sheet(audit.replace(data=audit.data.replace(public_data=["fairface"])))
    assert words not in sheet(audit) and f"3,000 rows of {audit.data.names['test']}" in sheet(audit)


def test_the_system_is_text_and_warnings_lose_only_their_advice(audit):
    named = audit.replace(
        record=audit.record.replace(system="<b>Door</b> & gate", purpose="Entry"),
        warnings=["These rows differ. Train it again with --unlabelled. It hides less."],
    )
    assert "System <b>Door</b> & gate Purpose Entry Responsible What was assessed." in sheet(named)
    assert "Warning. These rows differ. It hides less." in sheet(named)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.parent.name)
def test_every_stored_audit_has_a_sheet(path):
    assert re.search(r"still biometric data.* Conclusion\. On the rows named above", sheet(Audit.read(path)))
