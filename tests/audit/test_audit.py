import json
import shutil

import numpy as np
import pytest

import dvpf
from dvpf.audit.data import assemble
from dvpf.audit.gate import gate_sentences
from dvpf.audit.results import Audit
from dvpf.data.readers import read_table
from dvpf.report.page import render_report
from narrow_audit import auditing_only
from support import ROOT, TINY, attacking_briefly, frame, people

HOSTILE = ["<script>document.title='run'</script>", "$\\frac$ <img src=x onerror=alert(1)>"]


@pytest.fixture(scope="module")
def report(run, tmp_path_factory):
    rows, folder = people(200, seed=1), tmp_path_factory.mktemp("report")
    rows["group"] = np.array(HOSTILE)[(rows["group"] == "b").astype(int)]
    second = {**people(60, seed=2), "group": np.array(HOSTILE * 60)}
    with attacking_briefly():
        dvpf.audit(rows, "group", funnel=run, second_data=second, output_dir=folder)
    return folder


@pytest.mark.slow
def test_metrics_hold_every_part_of_the_audit(report):
    metrics = Audit.read(report).to_json()
    raw, released = metrics["raw"]["leakage"]["group"], metrics["released"]["leakage"]["group"]
    assert raw["strongest"] == max(a["balanced_accuracy"] for a in raw["attackers"].values()) > 0.9
    assert raw["by_rows"][-1]["strongest"] == raw["strongest"] and raw["several_photos"]["mean_photos"] == 2
    assert raw["second_data"]["strongest"] < 0.65 and released["repeated_releases"]["releases"] == 10
    assert metrics["raw"]["other_attributes"]["task"]["strongest"] > 0.9
    assert metrics["raw"]["utility"]["verification"]["rank_1"] > 0.9
    assert metrics["released"]["complexity"]["value"] > released["information"]["classifier_bound"]["value"]
    assert 0.3 < metrics["released"]["inversion"]["cosine_to_input"] < 1
    assert metrics["data"]["split"] == "by identity" and not any(metrics["data"]["seen_in_training"].values())


@pytest.mark.slow
def test_the_page_in_a_browser(report):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 400, "height": 800})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((report / "report.html").as_uri())
        assert page.title() == "Privacy audit: group" and page.locator("script").count() == 0
        assert all(name in page.inner_text("body") for name in HOSTILE)
        assert "can still read group" in page.inner_text("#verdict") and "already has that person" in page.inner_text(
            "#verdict"
        )
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_people_stay_on_one_side():
    parts = assemble([read_table(people())], ["group"]).parts
    assert not set(parts["attack"].identities) & set(parts["test"].identities)


def test_training_rows_and_duplicates_are_flagged(run):
    rows = {name: values for name, values in people().items() if name != "identity"}
    with auditing_only():
        metrics = dvpf.audit(sensitive="group", funnel=run, attack_data=rows, test_data=rows, quick=True)
    warnings = " ".join(metrics["warnings"])
    assert "100.0% of the test rows were used to train" in warnings and "Near-duplicates cross the split" in warnings


def test_a_tiny_audit_does_not_claim_that_nothing_leaks():
    rows = {"embedding": np.random.default_rng(0).random((45, 4)), "s": np.arange(45) % 2}
    metrics = dvpf.audit(rows, "s", quick=True, fail_above=0.1)
    assert metrics["verdict"][0]["level"] != "none" and not metrics["gate"]["passed"]


def test_what_the_utility_label_implies(run):
    rows = people(500, 1, seed=3)
    rows["task"] = np.where(np.arange(500) % 5, rows["group"] == "a", rows["group"] == "b")
    with auditing_only("implied"):
        metrics = dvpf.audit(rows, "group", funnel=run, utility="task", quick=True)
    assert metrics["released"]["leakage"]["group"]["implied_by_utility"]["strongest"] == pytest.approx(0.8, abs=0.07)


@auditing_only()
def test_the_gate_sets_the_exit_code(cli, tmp_path):
    rows = people(1800, 1)
    frame({**rows, "coin": np.random.default_rng(1).integers(2, size=1800)}).to_parquet(tmp_path / "rows.parquet")
    arguments = ["audit", "--data", tmp_path / "rows.parquet", "--quick", "--output-dir", tmp_path / "out"]
    arguments += ["--fail-above", 0.1, "--sensitive"]
    assert cli(*arguments, "group")[0] == 3
    assert "already holds a result" in cli(*arguments, "coin")[1]
    code, printed = cli(*arguments, "coin", "--overwrite")
    assert code == 0 and "strongest attacker" in printed


@auditing_only()
def test_vectors_of_two_funnels_are_never_compared(run, tmp_path):
    other = dvpf.train(people(), "group", recipe=TINY, seed=5)
    first, second = tmp_path / "a.parquet", tmp_path / "b.parquet"
    for funnel, path in ((run, first), (other, second)):
        dvpf.apply(funnel, people(40), path, keep=["group"])
    assert np.allclose(dvpf.compare(first, first).diagonal(), 1)
    assert dvpf.audit(first, "group", quick=True)["raw"] is None
    for mix in (
        lambda: dvpf.compare(first, second),
        lambda: dvpf.audit(sensitive="group", attack_data=first, test_data=second),
        lambda: read_table(tmp_path),
    ):
        with pytest.raises(dvpf.DvpfError, match="different funnels"):
            mix()


@pytest.mark.parametrize("history", [[{"epoch": 1}], [{"epoch": 1, "alpha": 1, "losses": 3}], [7], "lost"])
def test_a_damaged_training_history_is_refused_by_its_file(run, tmp_path, history):
    file = shutil.copytree(run, tmp_path / "run") / "run.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "history": history}))
    with pytest.raises(dvpf.DvpfError, match=r"run\.json is damaged: its 'history'"):
        dvpf.audit(people(), "group", funnel=file.parent, output_dir=tmp_path / "audit")


def test_a_gate_that_was_stored_without_its_checks_states_its_limit():
    metrics = json.loads((ROOT / "tests/fixtures/format_1/metrics.json").read_text())
    metrics["gate"] = {"limit": 0.2, "passed": True, "over": [], "undecided": []}
    audit = Audit.of(metrics, "It")
    assert gate_sentences(audit.gate)[1] == ["The limit was 20.0 points above chance."] and audit.to_json() == metrics


@pytest.mark.slow
def test_metrics_of_format_1_open_and_newer_ones_are_refused(tmp_path):
    path = ROOT / "tests/fixtures/format_1/metrics.json"
    audit, metrics = Audit.read(path), json.loads(path.read_text())
    assert audit.to_json() == metrics and audit.verdict[0].title in render_report(audit)
    (tmp_path / "metrics.json").write_text(json.dumps({**metrics, "format_version": 3}))
    with pytest.raises(dvpf.DvpfError, match="Upgrade"):
        Audit.read(tmp_path)
