import re
import shlex

import pytest
import typer.main
import yaml

from dvpf_cli.main import app
from dvpf_gallery import Gallery
from support import BRIEF, ROOT, frame, people

COMMANDS = typer.main.get_command(app).commands


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands_in(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dvpf ")]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_the_manuals_commands_parse_and_its_links_lead_somewhere(page):
    for name, *arguments in commands_in(page):
        COMMANDS[name].make_context(name, arguments)
    assert [
        link for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()) if not (page.parent / link).exists()
    ] == []


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
@pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
def test_the_gallery_guide_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("train", "held_out", "gallery", "probes")):
        frame(people(300 if seed else 900, seed=seed)).rename(columns={"group": "gender"}).to_parquet(f"{name}.parquet")
    page = ROOT / "docs/gallery.md"
    (tmp_path / "brief.yaml").write_text(yaml.safe_dump(BRIEF))
    shortcuts = {"train": ["--epochs", 1, "--recipe", "brief.yaml"], "audit": ["--quick"]}
    for arguments in commands_in(page):
        code, printed = cli(*arguments, *shortcuts.get(arguments[0], []))
        assert code == 0, printed
    variables = {}
    exec("".join(blocks(page, "python")), variables)
    assert variables["matches"].shape == (600, 600)
    x = variables["x"]
    old = variables["gallery"] = Gallery("people.db", "funnel.onnx")
    new = Gallery("new.db", "funnel.onnx")
    old.enrol("ada", x[0])
    answers = [variables["log_in"](*asked)[0] for asked in (("ada", x[0]), ("bob", x[0]), ("ada", 0 * x[0]))]
    assert answers == [200, 401, 400]
    assert variables["verify_and_move"]("ada", x[0], old, new) and "ada" in new and "ada" not in old


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_the_blinded_guide_runs_and_its_index_finds_the_best_score(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("train", "held_out", "gallery", "probes")):
        frame(people(150 if seed else 600, width=32, seed=seed)).to_parquet(f"{name}.parquet")
    page = ROOT / "docs/blinded.md"
    (tmp_path / "brief.yaml").write_text(yaml.safe_dump(BRIEF))
    shortcuts = {"train": ["--recipe", "brief.yaml"], "audit": ["--quick"]}
    for arguments in commands_in(page):
        code, printed = cli(*arguments, *shortcuts.get(arguments[0], []))
        assert code == 0, printed
    variables = {}
    exec("".join(blocks(page, "python")), variables)
    scores = variables["scores"][0]
    assert (variables["best_row"], variables["best_score"]) == (scores.argmax(), pytest.approx(scores.max(), abs=1e-5))
