import ast
import importlib
import json

import numpy as np
import pytest
import yaml

import dvpf
import dvpf_gallery
from dvpf.audit.information import LOWER_BOUND_ESTIMATORS
from dvpf.data.readers import read_table
from dvpf.data.splits import subsample
from support import ROOT, TINY, frame, people

pytestmark = pytest.mark.usefixtures("brief_attacks")


SCRIPTS = sorted([*ROOT.glob("training_scripts/*.py"), *ROOT.glob("datasets_builders/*.py")])
PUBLIC = {"dvpf": dvpf.__all__, "dvpf_gallery": dvpf_gallery.__all__, "dvpf_cli": []}


def private_names(source):
    """What a script imports from our packages, or reaches through them, that they do not export."""
    used, aliases = [], {}
    nodes = list(ast.walk(ast.parse(source)))
    for node in nodes:
        if isinstance(node, ast.Import):
            used += [alias.name for alias in node.names]
            aliases |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            used += [f"{node.module}.{alias.name}" for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in aliases:
            used.append(f"{aliases[node.value.id]}.{node.attr}")
    parts = (name.partition(".") for name in used)
    return [
        name for package, _, name in parts if package in PUBLIC and name not in ("", "__version__", *PUBLIC[package])
    ]


def test_a_private_name_is_found_however_it_is_reached():
    source = "import dvpf.data, dvpf as d; from dvpf import train, methods; from dvpf.audit.gate import gate; d.report"
    assert private_names(source) == ["data", "methods", "audit.gate.gate", "report"]


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_script_uses_only_public_names(path):
    assert private_names(path.read_text(encoding="utf-8")) == []


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "training_scripts")
    return importlib.import_module


@pytest.mark.slow
def test_face_tables_join_several_backbones_and_resume(script, tmp_path, monkeypatch):
    face_tables = script("face_tables")
    monkeypatch.setattr(face_tables, "ALPHAS", {"genpf": [0.1, 0.5]})
    monkeypatch.setattr(script("face_figures"), "tsne", lambda scores: scores[:, :2])  # t-SNE is slow
    monkeypatch.chdir(tmp_path)
    for backbone, width in (("narrow", 6), ("wide", 8)):
        for seed, split in enumerate(("train", "test")):
            frame(people(60, width=width, seed=seed)).to_parquet(f"{backbone}-{split}.parquet")
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    out, test = tmp_path / "out", "{backbone}-test.parquet"
    options = {"backbone": ["narrow", "wide"], "sensitive": ["group"], "recipe": "tiny.yaml", "rows": 100}
    face_tables.main("{backbone}-train.parquet", test, out, [test], quick=True, **options)
    tables = (out / "tables.md").read_text(encoding="utf-8")
    for backbone in options["backbone"]:
        section = tables.split(f"### {backbone}")[1].splitlines()[4:6]
        cells = json.loads((out / backbone / "sweep.json").read_text())["cells"].values()
        for line, cell in zip(section, cells, strict=True):
            assert f"{cell['information']:.3f} | {LOWER_BOUND_ESTIMATORS[cell['estimator']]}" in line.replace("\\", "")
    training = json.loads((out / "wide/training_rows.json").read_text())["attributes"]["group"]
    raw = json.loads((out / "wide/sweep.json").read_text())["raw"]["group"]
    assert "| I(X;S), training | I(X;S), test |" in tables and training != raw
    assert f"| {training['information']:.3f} | {raw['information']:.3f} |" in tables
    figures = {"alpha", "tsne-group", "confusion-group", "identities"}
    assert {path.stem for path in out.glob("*.png")} == figures
    monkeypatch.setattr(dvpf, "audit", lambda *_, **__: pytest.fail("The training rows were attacked again."))
    monkeypatch.setattr(face_tables, "write_figures", lambda *_: None)
    monkeypatch.setattr("dvpf.commands.sweep.train", lambda *_, **__: pytest.fail("A finished run was trained again."))
    face_tables.main("{backbone}-train.parquet", test, out, [test], quick=True, **options)
    assert (out / "tables.md").read_text(encoding="utf-8") == tables


@pytest.mark.parametrize(("path", "backbones"), [("rows.parquet", ["a", "b"]), ("{backbone}.parquet", None)])
def test_each_backbone_needs_files_of_its_own(script, tmp_path, path, backbones):
    with pytest.raises(dvpf.DvpfError, match="Give --backbone"):
        script("face_tables").main(path, path, tmp_path, [path], backbone=backbones)


def test_fewer_rows_are_those_of_earlier_releases_and_keep_their_stamp(script):
    path = ROOT / "tests/fixtures/format_4/released.parquet"
    whole, some = read_table(path), read_table(script("shared_options").at_most(path, 2))
    assert np.array_equal(some.load(), whole.take(subsample(len(whole), 2, 0))) and len(whole) > 2
    assert some.stamp == whole.stamp != {}


def test_face_tables_refuse_a_file_that_they_could_not_draw_before_training(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = frame(people(20))
    rows.to_csv("rows.csv")
    rows.rename(columns={"embedding": "vector"}).to_parquet("rows.parquet")
    for name, message in (("rows.csv", "is not Parquet"), ("rows.parquet", "lacks 'embedding'")):
        with pytest.raises(dvpf.DvpfError, match=message):
            script("face_tables").main(name, name, tmp_path / "out", [name])
    assert not (tmp_path / "out").exists()
