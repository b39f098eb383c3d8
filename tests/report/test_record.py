"""The audit as a record, and its first printed page."""

import hashlib
import json
import shutil
from datetime import UTC, datetime
from unittest import mock

import numpy as np
import pytest

import dvpf
from dvpf.attacks.results import Check
from dvpf.audit.results import Audit
from dvpf.audit.section import Line
from dvpf.data.readers import read_table
from dvpf.data.table import concatenate
from dvpf.report.first_page import first_page
from dvpf.report.page import render_report
from dvpf.report.templating import TEMPLATES
from narrow_audit import auditing_only
from support import ROOT, frame, people

LONG = "Self_reported_ETHNICITY_of_the_enrolled_person_as_recorded_at_the_front_desk_" * 2


@pytest.fixture(scope="module", autouse=True)
def without_pictures():
    with mock.patch.dict(TEMPLATES.globals, data_uri=lambda figure: ""):
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("record")
    for seed, name in enumerate(("faces/test.parquet", "pairs/test.parquet")):
        (folder / name).parent.mkdir()
        frame(people(100, seed=seed)).to_parquet(folder / name)
    attack = people(300, 1, seed=2)
    np.save(folder / "attack.npy", attack["embedding"])
    frame({"group": attack["group"]}).to_csv(folder / "labels.csv", index=False)
    with auditing_only("verification", "inversion", "scenarios", "fairness"):
        dvpf.audit(
            sensitive="group",
            funnel=lambda x: x[:, 1:],
            attack_data=folder / "attack.npy",
            labels=folder / "labels.csv",
            test_data=folder / "faces/test.parquet",
            verification=folder / "pairs/test.parquet",
            fail_above=0.1,
            policy={"utility": {"tmr": {1e-3: 0.5}}},
            quick=True,
            output_dir=folder / "audit",
        )
    return folder


@pytest.mark.slow
def test_the_record_names_and_hashes_every_input(folder):
    audit = Audit.read(folder / "audit")
    record = audit.record
    counts = {"attack.npy": 300, "labels.csv": 300, "faces/test.parquet": 200, "pairs/test.parquet": 200}
    assert {one.name: one.rows for one in record.inputs} == counts
    page = (folder / "audit/report.html").read_text()
    for one in record.inputs:
        assert one.sha256 == hashlib.sha256((folder / one.name).read_bytes()).hexdigest() and one.sha256 in page
    assert (datetime.now(UTC).date() - datetime.fromisoformat(record.date).date()).days in (0, 1)
    assert (record.version, record.fail_above) == (dvpf.__version__, 0.1)
    assert record.policy == {"utility.tmr": {"1e-3": 0.5}} and "0.5 at 1e-3" in page
    assert str(folder) not in page + (folder / "audit/metrics.json").read_text()


def test_each_figure_names_its_data_set(folder):
    audit = Audit.read(folder / "audit")
    scored_on = {one.figures.split(",")[0]: audit.data.names[one.scored_on] for one in audit.record.measured_on}
    assert audit.data.names["attack"] == "attack.npy" and scored_on["Leakage"] == "faces/test.parquet"
    for figures in ("Matching (all pairs)", "Matching after inversion", "Leakage in the second data set"):
        assert scored_on[figures] == "pairs/test.parquet"


@auditing_only()
def test_rows_in_memory_are_hashed_by_their_contents():
    rows = people(60)
    nudged = {**rows, "embedding": rows["embedding"] + np.eye(120, 12, dtype=np.float32)}
    relabelled = {**rows, "task": rows["task"][::-1]}
    audits = [dvpf.audit(data, "group", quick=True) for data in (rows, dict(rows), nudged, relabelled)]
    hashes = [audit["record"]["inputs"][0]["sha256"] for audit in audits]
    assert hashes[0] == hashes[1] and len(set(hashes)) == 3


@auditing_only()
def test_a_list_of_pairs_and_a_released_table_are_inputs_too(tmp_path):
    rows = {**people(60), "file": np.array([f"{n}.jpg" for n in range(120)])}
    pairs = tmp_path / "pairs.txt"
    pairs.write_text("".join(f"{n}.jpg {n + 1}.jpg {1 - n % 2}\n" for n in range(100)))
    released = {"file": rows["file"], "embedding": rows["embedding"][:, 2:]}
    record = dvpf.audit(rows, "group", released=released, verification=pairs, quick=True)["record"]
    assert [(one["holds"], one["rows"]) for one in record["inputs"]] == [
        ("rows", 120),
        ("releases", 120),
        ("pairs", 100),
    ]
    assert record["inputs"][-1]["sha256"] == hashlib.sha256(pairs.read_bytes()).hexdigest()


def crowded(audit, count, name):
    outcomes = ["passed"] * count + ["undecided", "over"]
    reason = "is read at 58.5%, and at 67.6% at most, where 70.0% is allowed"
    checks = [Check(subject=f"{name}{n}", outcome=outcome, reason=reason) for n, outcome in enumerate(outcomes)]
    findings = [Line(level="none", topic="hidden", title=f"No leak of {name}.", text=f"Of {name}. " * 9)] * count
    return audit.replace(
        gate=audit.gate.replace(checks=checks, passed=False, over=[checks[-1].subject]),
        verdict=[*findings, *audit.verdict],
        warnings=[f"The raw rows show no clear sign of {name} {n}. Check the labels." for n in range(count)],
    )


def test_a_crowded_first_page_keeps_the_worst_and_counts_the_rest(folder):
    audit = Audit.read(folder / "audit")
    whole = first_page(audit)
    assert not whole.is_shortened
    audit = crowded(audit, 60, LONG)
    page = first_page(audit)
    assert [entry.level for entry in page.checks.entries[:2]] == ["failed", "undecided"]
    assert len(page.checks.entries) + page.checks.left_out == 62 and "1 failed, 1 undecided, 60" in page.gate.text
    assert page.findings[0].level == "clear" and page.gate.text.endswith(whole.gate.text.partition("Not covered")[2])
    html = render_report(audit)
    assert page.is_shortened and all(str(check) in html for check in audit.gate.checks)


@pytest.mark.slow
def test_the_first_page_fits_on_one_sheet(folder):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    audit = Audit.read(folder / "audit")
    audits = [audit, crowded(audit, 4, "gender"), crowded(audit, 60, LONG), crowded(audit, 9, "WM wm " * 30)]
    own = Audit.read(ROOT / "tests/fixtures/format_6/enrolled_audit")
    audits += [crowded(own.replace(record=own.record.replace(system=LONG, purpose="Wm " * 400)), 3, "age")]
    a4_width, letter_height = (round(millimetres / 25.4 * 96) for millimetres in (210 - 28, 279 - 26))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": a4_width, "height": letter_height})
        page.emulate_media(media="print")
        for one in audits:
            page.set_content(render_report(one))
            assert page.evaluate("document.querySelector('#verdict').getBoundingClientRect().bottom") < letter_height
            assert page.evaluate("document.documentElement.scrollWidth") <= a4_width
            text = page.inner_text("#verdict")
            for words in ("Gate failed", "can still read group", "Not covered", "Signature", one.funnel.fingerprint):
                assert words in text


@pytest.mark.parametrize("path", sorted((ROOT / "tests/fixtures").glob("format_[12]/metrics.json")))
def test_an_older_audit_says_that_it_has_no_record(path):
    assert "stored without its date" in render_report(Audit.read(path))


def test_a_stored_record_opens_whole_and_its_hashes_still_hold():
    path = ROOT / "tests/fixtures/format_3/audit/metrics.json"
    stored = Audit.read(path)
    assert stored.to_json() == json.loads(path.read_text())
    with auditing_only():
        again = dvpf.audit(people(100), "group", quick=True)["record"]
    assert again["parts"] == stored.record.to_json()["parts"]


def test_a_selection_of_rows_counts_as_an_input_beside_whole_tables():
    whole = read_table(people(20))
    part = read_table(people(20, seed=1)).select(np.arange(40) < 10)
    assert [len(source.rows) for source in concatenate([part, whole], "both").sources] == [10, 40]
