import re
import shlex

import numpy as np
import pytest
import typer.main
import yaml

from dvpf_cli.main import app
from dvpf_gallery import Gallery
from published_stand_ins import portrait, publish
from support import BRIEF, ROOT, SHORT_FIT, frame, people

COMMANDS = typer.main.get_command(app).commands


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands_in(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dvpf ")]


def anchors_of(page):
    """The anchors that GitHub makes of the headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    return [re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in re.findall(r"^#+ (.*)", prose, re.M)]


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_the_manuals_commands_parse_and_its_links_lead_somewhere(page):
    for name, *arguments in commands_in(page):
        COMMANDS[name].make_context(name, arguments)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{file}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text().split("## Manual")[1])
    assert sorted(linked) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))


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
        frame(people(150 if seed else 1300, width=32, seed=seed)).to_parquet(f"{name}.parquet")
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


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
@pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
def test_the_guide_leads_from_photos_to_a_page_to_sign(cli, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train, validation, own = (people(*size, 32, seed) for seed, size in enumerate(((150, 1), (350, 1), (100, 3))))
    for rows in (train, validation, own):
        rows["embedding"][:, 4:8] = rows["embedding"][:, :1] + rows["embedding"][:, 4:8] / 2  # plain to a guesser
        same = np.zeros(len(rows["group"]), int)
        rows |= {"embedding": rows["embedding"] / 7, "gender": same + (rows["group"] == "a"), "age": same, "race": same}
    publish(hub, monkeypatch, tmp_path / "hf", train, validation)
    for number, (x, person) in enumerate(zip(own["embedding"], own["identity"], strict=True)):
        (folder := tmp_path / ("photos" if number % 3 else "new_photos") / person).mkdir(parents=True, exist_ok=True)
        portrait(x, margin=9).save(folder / f"{number}.png")
    (tmp_path / "brief.yaml").write_text(yaml.safe_dump(SHORT_FIT))
    shortcuts = {"train": ["--recipe", "brief.yaml", "--latent-dim", 16], "audit": ["--quick", "--sensitive", "gender"]}
    for arguments in commands_in(ROOT / "docs/own-people.md")[:5]:  # the gallery's guide covers the rest
        code, printed = cli(*arguments, *shortcuts.get(arguments[0], []))
        assert code == 0, printed
    sheet = (tmp_path / "audits/people/report.html").read_text().partition('id="in-full"')[0]
    for words in ("Door access", "Rows of fairface, and 200 rows of the enrolled", "gender (model-labelled), enrolled"):
        assert words in sheet
    assert "on your people" not in sheet and "genuine attempts may be refused" in sheet
