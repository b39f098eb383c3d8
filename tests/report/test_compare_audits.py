"""Finished audits side by side."""

import warnings

import numpy as np
import pandas as pd
import pytest

import dvpf
from dvpf.audit.results import Audit
from dvpf.report.comparison_page import trade_off
from narrow_audit import auditing_only
from support import ROOT, people

ROWS = {part: people(120, seed=seed) for seed, part in enumerate(("attack_data", "test_data"))}
TMR = "TMR at FMR 1e-3 (all pairs)"
LEAK = "group: strongest attacker"


def audit(funnel=lambda x: x[:, 2:], sensitive="group", **options):
    with auditing_only("verification", "similarity"):
        return dvpf.audit(sensitive=sensitive, funnel=funnel, quick=True, **{**ROWS, **options})


@pytest.fixture(scope="module")
def hiding():
    return audit()


@pytest.fixture(scope="module")
def leaking():
    return audit(lambda x: x[:, :6], fail_above=0.1)


def warnings_of(*audits):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dvpf.compare_audits(list(audits))
    return " ".join(str(warning.message) for warning in caught)


def test_the_table_and_the_plot_hold_each_audits_own_figures(hiding, leaking):
    table = dvpf.compare_audits([hiding, leaking], name=["_hiding", "leaking"]).set_index("audit")
    (axes,) = trade_off({"_hiding": Audit.of(hiding, ""), "leaking": Audit.of(leaking, "")}, TMR).axes
    points = {line.get_label().strip(): line.get_xydata()[0] for line in axes.get_legend_handles_labels()[0]}
    for name, metrics in (("_hiding", hiding), ("leaking", leaking)):
        side = metrics["released"]
        figures = [side["leakage"]["group"]["strongest"], side["utility"]["verification"]["at_fmr"]["1e-3"]["tmr"]]
        assert list(table.loc[name, [LEAK, TMR]]) == figures == pytest.approx(points[name] / 100)
    assert list(table["gate"]) == ["none", "failed"] and points["raw"][0] > 90


def test_the_same_rows_in_another_order_raise_no_warning(hiding):
    reversed_rows = {name: values[::-1] for name, values in ROWS["test_data"].items()}
    assert warnings_of(hiding, audit(test_data=reversed_rows)) == ""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test_data": people(120, seed=7)}, "differ in the test rows and the verification rows"),
        (
            {"attack_data": {**ROWS["attack_data"], "group": np.roll(ROWS["attack_data"]["group"], 2)}},
            "the attack rows",
        ),
        ({"test_data": {**ROWS["test_data"], "identity": np.roll(ROWS["test_data"]["identity"], 1)}}, "in the test"),
        ({"verification": people(120, seed=7)}, "differ in the verification rows"),
        ({"unlabelled": people(20, seed=7)}, "differ in the unlabelled rows"),
        ({"sensitive": "task"}, "'group' was not named in 'audit 2'"),
        ({"funnel": lambda x: x - x[0]}, "'audit 2': A row gets another release"),
    ],
)
def test_audits_that_differ_in_more_than_their_mechanism_raise_a_warning(hiding, change, message):
    assert message in warnings_of(hiding, audit(**change))


@pytest.mark.filterwarnings("always::dvpf.errors.DvpfWarning")
def test_the_command_opens_audits_of_every_format(cli, tmp_path):
    files = sorted((ROOT / "tests/fixtures").rglob("metrics.json"))
    code, printed = cli("compare-audits", *files)
    assert code == 0 and "'format_1' and 'format_2' were not measured on the same rows" in printed
    assert "'format_2' has no hashes" in printed and "95.5%" in printed

    names = ["--name", "=1+1", "--name", "<script>$\\frac$</script>"]
    arguments = ["compare-audits", *files[:2], *names, "--output-dir", tmp_path]
    assert cli(*arguments)[0] == 0 and "already holds a result" in cli(*arguments)[1]
    page = (tmp_path / "comparison.html").read_text()
    assert "not measured on the same rows" in page and "<script>" not in page and (tmp_path / "tradeoff.png").exists()
    assert pd.read_csv(tmp_path / "comparison.csv")["audit"][0] == "'=1+1"


def test_what_is_no_list_of_audits_is_refused(hiding, tmp_path):
    for audits, name, message in (
        ([hiding], (), "two audits or more"),
        (hiding, (), "two audits or more"),
        ([hiding, tmp_path], (), "holds no finished audit"),
        ([hiding, tmp_path / "absent"], (), "does not exist"),
        ([hiding, ROOT / "README.md"], (), "is not a metrics.json"),
        ([hiding, {"format_version": 1}], (), "Audit 2 is not a whole audit"),
        ([hiding, hiding], ["one"], "its own --name"),
        ([hiding, hiding], ["one", "one"], "its own --name"),
    ):
        with pytest.raises(dvpf.DvpfError, match=message):
            dvpf.compare_audits(audits, name=name)
