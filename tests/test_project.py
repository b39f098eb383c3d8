"""The package as a whole: its layers, its public names, its wheel and its manual."""

import ast
import inspect
import json
import re
import shlex
import shutil
import sysconfig
from dataclasses import fields

import pytest
import typer.main

import dvpf
from dvpf.objectives.steps import Weights
from dvpf.training.recipe import Recipe
from dvpf_cli.main import app
from support import ROOT, frame, people, python

# Each may import only from the rows above its own.
LAYERS = [
    {"errors", "progress", "models"},
    {"data", "loading"},
    {"objectives", "releasing"},
    {"audit", "faces", "generation"},
    {"builders", "training", "report", "metrics"},
    {"hub"},
    {"commands"},
    {"estimator"},
    {"__init__"},
]
COMMANDS = typer.main.get_command(app).commands


def test_imports_run_one_way():
    level = {name: number for number, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "src/dvpf").rglob("*.py"):
        own = path.relative_to(ROOT / "src/dvpf").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dvpf."):
                other = node.module.split(".")[1]
                assert own != "models" and (other == own or level[other] < level[own]), f"{path} imports {node.module}"


def surface():
    functions = {
        name: list(inspect.signature(f).parameters)
        for name in dvpf.__all__
        if inspect.isfunction(f := getattr(dvpf, name))
    }
    flags = {f"dvpf {name}": [flag for option in c.params for flag in option.opts] for name, c in COMMANDS.items()}
    return {
        "names": dvpf.__all__,
        "recipe": [f.name for f in (*fields(Recipe), *fields(Weights))],
        **functions,
        **flags,
    }


def test_released_names_arguments_and_flags_still_exist():
    now = surface()
    for name, released in json.loads((ROOT / "tests/fixtures/surface.json").read_text()).items():
        assert [entry for entry in now[name] if entry in released] == released


def test_the_manual_names_every_flag_and_setting():
    reference, recipes = ((ROOT / "docs" / page).read_text() for page in ("reference.md", "recipes.md"))
    now = surface()
    assert [
        flag for name in COMMANDS for flag in now[f"dvpf {name}"] if flag.startswith("--") and flag not in reference
    ] == []
    assert [name for name in now["names"] if name not in reference] + [
        name for name in now["recipe"] if name not in recipes
    ] == []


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


def test_the_gallery_guide_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("train", "held_out", "gallery", "probes")):
        frame(people(300, seed=seed)).rename(columns={"group": "gender"}).to_parquet(f"{name}.parquet")
    page = ROOT / "docs/gallery.md"
    for arguments in commands_in(page):
        code, printed = cli(
            *arguments, *["--epochs", 1] * (arguments[0] == "train"), *["--quick"] * (arguments[0] == "audit")
        )
        assert code == 0, printed
    variables = {}
    exec("".join(blocks(page, "python")), variables)
    assert variables["matches"].shape == (600, 600)


def test_help_imports_nothing_heavy():
    script = "import sys, dvpf_cli.main; print(sorted({'torch', 'numpy', 'dvpf'} & sys.modules.keys()))"
    assert python("-c", script).strip() == "[]"


def test_the_demo_from_a_wheel_installed_elsewhere(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "tests")
    )
    python("-m", "build", "--wheel", "--outdir", tmp_path, source)
    python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl"))
    expected = {
        p.relative_to(ROOT / "src") for p in (ROOT / "src").glob("dvpf*/**/*") if p.suffix in (".py", ".yaml", ".jinja")
    }
    assert [p for p in expected if not (tmp_path / "site" / p).exists()] == []
    assert (tmp_path / "site/dvpf/hub_cards/model_card.md").exists()
    # -S leaves out .pth files, and with them the editable install; the dependencies come by PYTHONPATH.
    printed = python(
        "-S", "-m", "dvpf_cli", "demo", cwd=tmp_path, PYTHONPATH=f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}"
    )
    released = json.loads((tmp_path / "runs/demo/audit/metrics.json").read_text())["released"]
    assert released["leakage"]["color"]["strongest"] <= 0.43 and released["utility"]["task"]["accuracy"] >= 0.9
    assert "report.html" in printed
