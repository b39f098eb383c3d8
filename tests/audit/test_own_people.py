"""Audits of rows without labels, and of the rows that a funnel was fitted on."""

import json
import shutil

import numpy as np
import pytest

import dvpf
from dvpf.attacks import fitted_rows
from dvpf.audit.results import Audit, summary_rows
from dvpf.data.atomic import read_json
from dvpf.inference.loading import load_funnel
from dvpf.training import run_folder
from dvpf_gallery.fitted import row_fingerprints
from narrow_audit import auditing_only
from support import ROOT, frame, of_one_model, only_attackers, people

GUESSED = "group (model-labelled)"
pytestmark = pytest.mark.slow


def without(rows, *columns):
    return {name: values for name, values in rows.items() if name not in columns}


def unlabelled(rows):
    return without(rows, "group", "task")


def some(rows, which):
    return {name: values[which] for name, values in rows.items()}


def joined(*tables):
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def titles(metrics):
    return [line["title"] for line in metrics["verdict"]]


PHOTOS = of_one_model(200, photos=2, seed=1)
ENROLLED, NEW_PHOTOS = some(PHOTOS, slice(0, None, 2)), some(PHOTOS, slice(1, None, 2))
LATER = of_one_model(300, seed=2)
PUBLIC = of_one_model(600, seed=3)


@pytest.fixture(autouse=True)
def few_attackers():
    with auditing_only("verification", "fairness", attackers=None), only_attackers("linear", "weighted_neighbours"):
        yield


@pytest.fixture(scope="module")
def enrolled_run(matching_run, tmp_path_factory):
    """A run whose records say that it was fitted on `ENROLLED`."""
    folder = shutil.copytree(matching_run, tmp_path_factory.mktemp("enrolled") / "run")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"enrolled": {"rows": 200, "people": 200}}))
    fingerprints = row_fingerprints(ENROLLED["embedding"])
    np.save(folder / run_folder.ENROLLED_ROWS, fingerprints)
    np.save(folder / run_folder.TRAINING_ROWS, np.union1d(np.load(folder / run_folder.TRAINING_ROWS), fingerprints))
    return folder


def test_identities_alone_give_the_page_the_cost_and_the_thresholds(matching_run, tmp_path, cli):
    run = shutil.copytree(matching_run, tmp_path / "run")
    frame(unlabelled(PHOTOS)).to_parquet(tmp_path / "rows.parquet")
    code, printed = cli(
        *("audit", "--funnel", run, "--verification", tmp_path / "rows.parquet", "--quick", "--attach"),
        *("--fail-above", 0.4, "--output-dir", tmp_path / "out"),
    )
    audit = Audit.read(tmp_path / "out")
    assert code == 3 and audit.gate.undecided == ["leakage.headline"] and "--reference" in audit.gate.checks[0].remedy
    for text in (printed, (tmp_path / "out/report.html").read_text(), (run / "README.md").read_text()):
        assert "Leakage was not measured." in text
    scored = audit.final.utility.verification
    assert scored.genuine_pairs == 200 and load_funnel(run).threshold() == scored.at_fmr["1e-3"].threshold
    with pytest.raises(dvpf.DvpfError, match="has format 2"):
        read_json(tmp_path / "out/metrics.json", 1)  # as earlier releases read it
    with pytest.warns(dvpf.DvpfWarning, match="did not measure leakage"):
        dvpf.compare_audits([tmp_path / "out", run], output_dir=tmp_path / "both")


def test_rows_that_allow_no_measurement_are_refused(matching_run):
    bare = unlabelled(LATER)
    shuffled = {**PUBLIC, "group": np.random.default_rng(0).permutation(PUBLIC["group"])}
    for data, options, message in (
        (bare["embedding"], {}, "--reference"),
        (bare, {}, "no person with two rows.*--reference"),
        (bare, {"sensitive": "group"}, "no column 'group'.*--reference"),
        (bare, {"reference": unlabelled(PUBLIC)}, "no column 'group'"),
        (bare, {"reference": shuffled}, "better than chance"),
        (bare, {"reference": some(PUBLIC, slice(50))}, "thousands of rows"),
        (bare, {"reference": people()}, "width 12"),
        (bare, {"enrolled": bare, "funnel": None}, "Give that as --funnel"),
    ):
        with pytest.raises(dvpf.DvpfError, match=message):
            dvpf.audit(data, **{"funnel": matching_run, "quick": True, **options})


def test_the_interval_by_guessed_labels_holds_the_true_figure_and_rules_the_gate(tmp_path):
    def rows(seed):
        """A tenth of the labels cannot be guessed, and the release gives every one away."""
        rng = np.random.default_rng(seed)
        group = rng.integers(2, size=3000)
        x = rng.standard_normal((3000, 6)).astype(np.float32)
        x[:, 0] += 2.6 * group
        x[:, 1] += 1.4 * group * (seed == 0)  # only in one's own population
        return {"embedding": x, "group": group}

    own = rows(0)
    options = {"funnel": lambda x: x[:, 1:], "quick": True, "policy": {"gaps": {"false_match_ratio": 50}}}
    true = dvpf.audit(own, "group", **options)
    guessed = dvpf.audit(unlabelled(own), reference=rows(1), fail_above=0.25, output_dir=tmp_path, **options)
    found = guessed["released"]["leakage"][GUESSED]
    low, high = found["interval"]
    assert low < found["strongest"] < true["released"]["leakage"]["group"]["strongest"] - 0.04 < high - 0.04 < 0.85
    assert found["strongest"] < 0.72 and true["gate"]["passed"]
    assert [check["remedy"] for check in guessed["gate"]["checks"]] == ["give true labels for these rows"] * 2
    accuracy = guessed["data"]["model_labelled"][GUESSED]["accuracy"]
    assert accuracy == pytest.approx(0.9, abs=0.04) and f"{accuracy:.1%}" in guessed["verdict"][0]["text"]
    assert (true["format_version"], guessed["format_version"]) == (1, 2) and len(guessed["record"]["inputs"]) == 2
    assert "Model-labelled attributes" in (tmp_path / "report.html").read_text()
    with pytest.warns(dvpf.DvpfWarning, match="against guesses"):
        table = dvpf.compare_audits([true, guessed])
    assert table[f"{GUESSED}: strongest attacker"].isna().tolist() == [True, False]


def test_enrolled_rows_are_found_anywhere_and_scored_apart(enrolled_run, tmp_path):
    attack = joined(PUBLIC, some(ENROLLED, slice(50)), some(NEW_PHOTOS, slice(80)))
    test = joined(LATER, ENROLLED, some(NEW_PHOTOS, slice(80, None)))
    metrics = dvpf.audit(
        None, "group", attack_data=attack, test_data=test, funnel=enrolled_run, quick=True, output_dir=tmp_path
    )
    assert metrics["data"]["rows"] == {"attack": 600, "test": 300, "enrolled": 200, "enrolled_pairs": 400}
    assert metrics["enrolled"]["released"]["leakage"]["group"]["test_rows"] == 200
    assert "calibrated_with_likely_cells" in metrics["enrolled"]["released"]["leakage"]["group"]["attackers"]
    assert not metrics["enrolled"]["data"]["attackers_lacked"] and "used to train" not in str(metrics["warnings"])
    scored = metrics["released"]["utility"]["enrolled_pairs"]
    assert (scored["genuine_pairs"], scored["impostor_pairs"]) == (200, 200 * 199) and scored["eer"] < 0.1
    rows = [row[0] for row in summary_rows(Audit.read(tmp_path))]
    assert rows[1:3] == ["group, enrolled people: strongest attacker", "group, later people: strongest attacker"]
    assert "group, enrolled people: strongest attacker" in dvpf.compare_audits([metrics, metrics])


def test_a_gate_judges_enrolled_rows_even_where_they_lean_the_other_way():
    later, enrolled = people(3000, 1), people(300, 1, seed=1)
    fitted = row_fingerprints(enrolled["embedding"])

    def overshooting(x):
        """Leave a trace of `group` in new rows, and turn it round in fitted ones."""
        gain = np.where(np.isin(row_fingerprints(x), fitted), -1, 0.1)[:, None]
        return x[:, :1] * gain + x[:, 3:5]

    metrics = dvpf.audit(later, "group", funnel=overshooting, enrolled=enrolled, quick=True, fail_above=0.2)
    assert {check["subject"]: check["outcome"] for check in metrics["gate"]["checks"]} == {
        "group, enrolled people": "over",
        "group, later people": "passed",
    }
    assert metrics["enrolled"]["released"]["leakage"]["group"]["strongest"] > 0.9
    assert metrics["enrolled"]["data"]["attackers_lacked"] == ["weights"]


def test_a_team_with_only_its_enrolled_rows_is_told_what_was_not_measured(enrolled_run, tmp_path):
    trained_on = of_one_model(1500)
    options = {"funnel": enrolled_run, "reference": trained_on, "quick": True, "output_dir": tmp_path}
    policy = {"leakage": {"headline": 0.45}, "utility": {"tmr": {"1e-1": 0.5}}}
    metrics = dvpf.audit(unlabelled(ENROLLED), verification=unlabelled(NEW_PHOTOS), policy=policy, **options)
    assert metrics["data"]["rows"] == {"attack": 1500, "test": 200, "enrolled_pairs": 400}
    assert list(Audit.of(metrics, "").groups) == ["enrolled"]
    assert {"Leakage was not measured for later people.", "The figures for enrolled people may be too low."} < set(
        titles(metrics)
    )
    assert metrics["gate"]["undecided"] == [f"{GUESSED}, enrolled people", "the group of later people"]
    assert metrics["gate"]["over"] == []


def test_pairs_of_two_fitted_rows_give_no_threshold_and_pass_no_gate(matching_run):
    policy = {"utility": {"tmr": {"1e-1": 0.5}}}
    metrics = dvpf.audit(funnel=matching_run, enrolled=unlabelled(PHOTOS), quick=True, policy=policy)
    scored = metrics["released"]["utility"]["enrolled_pairs"]
    assert scored["protocol"] == "two fitted rows" and scored["at_fmr"]["1e-1"]["tmr"] > 0.9
    assert not any(point["threshold"] for point in scored["at_fmr"].values())
    assert metrics["gate"]["outcome"] == "undecided"


def test_an_audit_without_the_enrolled_rows_says_so(enrolled_run):
    namesakes = {**LATER, "identity": np.r_[ENROLLED["identity"], LATER["identity"][200:]]}
    metrics = dvpf.audit(namesakes, "group", funnel=enrolled_run, quick=True, fail_above=0.45)
    assert "Leakage was not measured for enrolled people." in titles(metrics)
    assert "the group of enrolled people" in metrics["gate"]["undecided"]
    metrics = dvpf.audit(namesakes, "group", funnel=enrolled_run, enrolled=ENROLLED, quick=True)
    assert metrics["data"]["rows"] == {"attack": 200, "test": 100, "enrolled": 200}
    assert "do not look like them" in str(metrics["warnings"])


def test_a_reading_is_one_function_and_the_calibrator_finds_only_what_is_there(monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=600)
    x = rng.standard_normal((600, 40)).astype(np.float32)
    known = fitted_rows.Labelled(x, labels)
    holdings = fitted_rows.Holdings(
        funnel=None,
        releases=x,
        blocks=0,
        labels=labels,
        known=known,
        public=None,
        classes=2,
        raw=x,
        people=np.arange(600),
    )

    def noise(holdings):
        return holdings.releases

    def telling(holdings):
        return holdings.releases[:, :1] - 3 * labels[:, None]

    monkeypatch.setattr(fitted_rows, "READINGS", [noise, telling])
    scores = fitted_rows.calibrated(holdings, {"linear": x[:, 1:3]})
    accuracy = {name: (values.argmax(1) == labels).mean() for name, values in scores.items()}
    assert accuracy["calibrated_with_noise"] < 0.55 and accuracy["calibrated_with_all_readings"] > 0.9


def test_a_stored_audit_of_guessed_labels_and_enrolled_rows_opens():
    audit = Audit.read(ROOT / "tests/fixtures/format_6/enrolled_audit")
    assert list(audit.groups) == ["enrolled", "later"] and audit.data.model_labelled[GUESSED].attribute == "group"
    assert audit.enrolled.final.leakage[GUESSED].is_model_labelled


def test_a_column_that_cannot_be_guessed_is_left_out_unless_it_was_named():
    reference = without(PUBLIC, "task") | {"lot": np.random.default_rng(0).choice(["x", "y"], 600)}
    options = {"funnel": lambda x: x[:, :32], "reference": reference, "quick": True}
    with pytest.warns(dvpf.DvpfWarning, match="leaves out 'lot', as a model of the reference does not guess it"):
        metrics = dvpf.audit(unlabelled(LATER), **options)
    assert list(metrics["released"]["leakage"]) == [GUESSED]
    with pytest.raises(dvpf.DvpfError, match="does not guess 'lot'"):
        dvpf.audit(unlabelled(LATER), ["group", "lot"], **options)
