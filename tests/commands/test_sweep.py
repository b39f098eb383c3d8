import json

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict

import dvpf
from dvpf.audit.information import LOWER_BOUND_ESTIMATORS
from dvpf.migrations import upgrade_sweep
from dvpf.report import sweep_plots
from dvpf.report.sweep_results import summary_rows, write_results
from dvpf.report.sweep_runs import pareto_front
from support import SHORT_FIT, TINY, frame, people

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


@pytest.fixture
def figures(monkeypatch):
    """The plots by name, kept and not rendered."""
    drawn = {}
    monkeypatch.setattr(sweep_plots, "save", lambda figure, path: drawn.update({path.stem: figure}))
    return drawn


def written(folder, runs):
    """Write the results of made-up runs, of which the first is also the raw rows' record."""
    common = dict.fromkeys(("beta", "svc", "tmr")) | {"attribute": "s", "model": "dispf", "latent_dim": 2, "alpha": 1}
    common |= {"chance": 0.5, "entropy": 1, "information": 0, "utility_measure": "TMR"}
    cells = {f"run{n}": {**common, "run": f"run{n}", **run} for n, run in enumerate(runs)}
    record = upgrade_sweep({"settings": {"seed": 0}, "cells": cells, "raw": {"s": cells["run0"]}})
    write_results(folder, list(record["cells"].values()), record["raw"])
    return list(record["cells"].values())


def test_a_sweeps_table_marks_only_the_runs_that_none_beats(tmp_path, figures):
    written(tmp_path, [{"strongest": leak, "utility": use} for leak, use in ((0.6, 0.8), (0.7, 0.7), (0.8, 0.9))])
    assert pd.read_csv(tmp_path / "results.csv").pareto.tolist() == [True, False, True]
    assert "seed" not in (tmp_path / "tables.md").read_text().lower() and not figures["tradeoff"].get_suptitle()


def test_lucky_seeds_do_not_hide_a_leaky_one(tmp_path, figures):
    """By its mean the first combination would beat the second."""
    lucky = {"combination": "lucky", "alpha": 1, "beta": 0.1, "decoder_accuracy": {"test": 0.9}, "attacker": "svc"}
    steady = lucky | {"combination": "steady", "alpha": 10, "strongest": 0.65, "utility": 0.8}
    cells = written(
        tmp_path,
        [
            lucky | {"seed": 0, "strongest": 0.5, "utility": 0.7, "by_rows": [{"share": 0.1, "strongest": 0.5}]},
            steady | {"seed": 0},
            lucky | {"seed": 4, "strongest": 0.8, "utility": 0.75, "attacker": "mlp", "complexity": 3.0},
            steady | {"seed": 4},
            lucky | {"seed": 5, "strongest": 0.5, "utility": 0.8},
        ],
    )
    rows = pd.read_csv(tmp_path / "results.csv")
    assert rows.seed.tolist() == [0, 0, 4, 4, 5] and rows.pareto.tolist() == [False, True, False, True, False]
    tables = (tmp_path / "tables.md").read_text(encoding="utf-8")
    assert "| α 1 β 0.1 | 3 | 75.0% (70.0% to 80.0%) |" in tables and "| α 10 β 0.1 | 2 |" in tables
    assert "| 60.0% (50.0% to 80.0%) | 80.0% (seed 4) | mlp |  |" in tables
    assert "I(X;Z), at most" not in tables and "of its rows" not in tables  # only one seed of three has them
    assert summary_rows(cells)[1] == ["lucky", "3", "80.0%", "60.0% (50.0% to 80.0%)", "75.0% (70.0% to 80.0%)", ""]

    assert {figure.get_suptitle()[:21] for figure in figures.values()} == {"Means of 2 to 3 seeds"}
    for name, panel, side in (("tradeoff", 0, 0), ("alpha", 1, 1), ("beta", 2, 1)):
        axes = figures[name].axes[panel]
        assert axes.lines[0].get_xydata()[0, side] == pytest.approx(60)
        assert axes.collections[0].get_segments()[0][:, side] == pytest.approx([50, 80])


def test_seeds_of_different_widths_share_a_row_and_those_of_different_models_do_not(tmp_path, figures):
    run = {"combination": "default", "strongest": 0.6, "utility": 0.9}
    seeds = [{"seed": 0, "model": "mixture"}, {"seed": 1, "latent_dim": 96}, {"seed": 2, "latent_dim": 104}]
    written(tmp_path, [run | seed for seed in seeds])
    tables = (tmp_path / "tables.md").read_text(encoding="utf-8")
    assert "| dispf | 96 to 104 | α 1 | 2 |" in tables and "| mixture | 2 | α 1 | 1 |" in tables


@pytest.fixture
def runs_begun(monkeypatch, figures):
    """Each run's seed, and the people of its training, attack and test rows. Nothing is trained."""
    begun = []

    def run_cell(run, tables, scored, attribute, hidden, raw, **options):
        parts = [(part.table.texts("identity"), part.rows) for part in (raw.data.attack, raw.data.test)]
        audited = [{names[row] for row in rows} for names, rows in parts]
        begun.append((options["seed"], set(tables[0].texts("identity")), *audited))
        return {}, {"run": run.name, "model": "mixture"}

    monkeypatch.setattr("dvpf.commands.sweep._run_cell", run_cell)
    monkeypatch.setattr("dvpf.report.sweep_results.write_results", lambda *_: None)
    return begun


def test_added_seeds_meet_the_rows_that_the_first_seed_picked(tmp_path, runs_begun):
    def stored_format():
        return json.loads((tmp_path / "sweep/sweep.json").read_text())["format_version"]

    dvpf.sweep(people(), "group", seed=3, output_dir=tmp_path / "sweep")
    assert stored_format() == 1
    cells = dvpf.sweep(people(), "group", seed=[1, 3, 0, 1], output_dir=tmp_path / "sweep")
    assert stored_format() == 2  # which earlier releases refuse
    assert [cell["run"] for cell in cells] == ["group-default", "group-default-seed1", "group-default-seed0"]
    assert [cell["seed"] for cell in cells] == [seed for seed, *_ in runs_begun] == [3, 1, 0]
    dvpf.sweep(people(), "group", seed=range(1, 2), output_dir=tmp_path / "other")
    first, second, third, elsewhere = (rows for _, *rows in runs_begun)
    assert first == second == third != elsewhere


@pytest.mark.parametrize("seed", [[], [0, -1], [0.5], "12", None])
def test_a_bad_seed_is_refused_before_anything_is_written(tmp_path, seed):
    with pytest.raises(dvpf.DvpfError, match="seed must be"):
        dvpf.sweep(people(), "group", seed=seed, output_dir=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_a_dataset_dict_gives_the_training_and_the_test_rows(tmp_path, runs_begun):
    train, test, other = (Dataset.from_dict(people(60, seed=seed)) for seed in range(3))
    dvpf.sweep(DatasetDict(train=train, test=test), "group", output_dir=tmp_path / "a")
    dvpf.sweep(DatasetDict(train=train, test=test), "group", test_data=other, output_dir=tmp_path / "b")
    dvpf.sweep(DatasetDict(train=train, test=test), "group", attack_data=other, output_dir=tmp_path / "c")
    dvpf.sweep(DatasetDict(train=train, validation=other), "group", output_dir=tmp_path / "d")
    origins = ["".join("".join({name[0] for name in part}) for part in parts) for _, *parts in runs_begun]
    assert origins == ["011", "022", "021", "000"]  # a person's name begins with the seed of `people`
    with pytest.raises(dvpf.DvpfError, match="no 'train'"):
        dvpf.sweep(DatasetDict(first=train, test=test), "group", output_dir=tmp_path / "e")


@pytest.mark.slow
def test_the_command_trains_each_seed(cli, tmp_path, monkeypatch, figures):
    monkeypatch.chdir(tmp_path)
    frame(people(80)).to_parquet("rows.parquet")
    (tmp_path / "tiny.yaml").write_text(json.dumps(TINY))
    arguments = "sweep --data rows.parquet --sensitive group --recipe tiny.yaml --quick --output-dir out"
    code, printed = cli(*arguments.split(), "--seed", 0, "--seed", 1)
    assert code == 0, printed
    rows = pd.read_csv("out/results.csv")
    assert rows.seed.tolist() == [0, 1] and f"{rows.strongest.max():.1%}" in printed and "worst" in printed
    assert len({(tmp_path / "out/runs" / run / "model.safetensors").read_bytes() for run in rows.run}) == 2


def test_test_rows_that_the_funnel_refuses_are_not_scored(tmp_path):
    foreign = people(seed=1)
    foreign["embedding"] *= 100
    with pytest.raises(dvpf.DvpfError, match="The funnel refuses 300 of the 300 rows"):
        dvpf.sweep(people(), "group", test_data=foreign, recipe=SHORT_FIT, quick=True, output_dir=tmp_path)
    assert not (tmp_path / "tables.md").exists()


def test_pareto_front():
    assert pareto_front([(0.6, 0.9), (0.7, 0.8), (0.5, 0.5), (0.6, 0.7)]) == [True, False, True, False]
