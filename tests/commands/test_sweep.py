import pandas as pd
import pytest

import dvpf
from dvpf.audit.information import LOWER_BOUND_ESTIMATORS
from dvpf.migrations import upgrade_sweep
from dvpf.report.sweep_results import pareto_front, write_results
from support import TINY, people

pytestmark = pytest.mark.usefixtures("brief_attacks")


@pytest.mark.slow
def test_a_sweep_resumes_and_extends(tmp_path):
    options = {"utility": "task", "recipe": TINY, "output_dir": tmp_path}
    (first,) = dvpf.sweep(people(80), "group", model="vib", beta=0.1, **options)
    finished = (tmp_path / "runs" / first["run"] / "config.json").stat().st_mtime_ns
    cells = dvpf.sweep(people(80), "group", model=["vib", "dispf"], beta=0.1, alpha=1, quick=True, **options)
    assert [cell["model"] for cell in cells] == ["vib", "dispf"]
    assert not cells[1]["by_rows"]
    points = [(cell["strongest"], cell["utility"]) for cell in cells]
    assert [cell["pareto"] for cell in cells] == pareto_front(points)
    assert (tmp_path / "runs" / first["run"] / "config.json").stat().st_mtime_ns == finished
    assert first["decoder_accuracy"].keys() == {"train", "validation", "test"}
    assert first["by_rows"] and first["estimator"] in LOWER_BOUND_ESTIMATORS
    assert "Table 2" in (tmp_path / "tables.md").read_text() and (tmp_path / "beta.png").exists()
    tables = (tmp_path / "tables.md").read_text()
    assert "| I(X;Z), at most | I(U;Z), at least | I(S;Z), at least |" in tables and "% of its rows" in tables
    assert f"| {first['complexity']:.3f} | {first['utility_information']:.3f} | {first['information']:.3f} |" in tables
    with pytest.raises(dvpf.DvpfError, match="different data"):
        dvpf.sweep(people(81), "group", model="vib", beta=0.1, **options)


def test_a_sweeps_table_marks_only_the_runs_that_none_beats(tmp_path):
    common = dict.fromkeys(("beta", "svc", "tmr")) | {"attribute": "s", "model": "dispf", "latent_dim": 2, "alpha": 1}
    common |= {"chance": 0.5, "entropy": 1, "information": 0, "utility_measure": "TMR"}
    points = {"private": (0.6, 0.8), "beaten": (0.7, 0.7), "useful": (0.8, 0.9)}
    cells = [{**common, "run": run, "strongest": leak, "utility": use} for run, (leak, use) in points.items()]
    old = upgrade_sweep({"cells": dict(enumerate(cells)), "raw": {"s": {**cells[0], "strongest": 0.95}}})
    write_results(tmp_path, list(old["cells"].values()), old["raw"])
    assert pd.read_csv(tmp_path / "results.csv").pareto.tolist() == [True, False, True]


def test_pareto_front():
    assert pareto_front([(0.6, 0.9), (0.7, 0.8), (0.5, 0.5), (0.6, 0.7)]) == [True, False, True, False]
