import importlib
import json

import pytest
import yaml

import dvpf
from dvpf.audit.information import LOWER_BOUND_ESTIMATORS
from support import ROOT, TINY, frame, people

pytestmark = pytest.mark.usefixtures("brief_attacks")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "training_scripts")
    return importlib.import_module


@pytest.mark.slow
def test_face_tables_join_several_backbones_and_resume(script, tmp_path, monkeypatch):
    face_tables = script("face_tables")
    monkeypatch.setattr(face_tables, "ALPHAS", {"genpf": [0.1, 0.5]})
    monkeypatch.setattr(script("face_figures"), "embed", lambda z, blocks: z[:, :2])  # t-SNE is slow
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
    monkeypatch.setattr(face_tables, "AuditedVectors", lambda *_: pytest.fail("The training rows were attacked again."))
    monkeypatch.setattr(face_tables, "write_figures", lambda *_: None)
    monkeypatch.setattr("dvpf.commands.sweep.train", lambda *_, **__: pytest.fail("A finished run was trained again."))
    face_tables.main("{backbone}-train.parquet", test, out, [test], quick=True, **options)
    assert (out / "tables.md").read_text(encoding="utf-8") == tables


@pytest.mark.parametrize(("path", "backbones"), [("rows.parquet", ["a", "b"]), ("{backbone}.parquet", None)])
def test_each_backbone_needs_files_of_its_own(script, tmp_path, path, backbones):
    with pytest.raises(dvpf.DvpfError, match="Give --backbone"):
        script("face_tables").main(path, path, tmp_path, [path], backbone=backbones)
