"""The package as a whole: its layers and its public names."""

import ast
import inspect
import json
import re

import pytest
import typer.main

import dvpf
from dvpf.fitting.recipe import setting_names
from dvpf_cli.main import app
from support import ROOT, python

# Each may import only from the rows above its own.
LAYERS = [
    {"errors", "progress", "models", "devices"},
    {"hub_names"},
    {"data", "loading"},
    {"releasing", "statistics"},
    {"evidence", "fitness", "decoding", "measures", "erasure", "attacks"},
    {"faces"},
    {"audit"},
    {"builders", "fitting", "report", "metrics"},
    {"generation", "exporting"},
    {"hub"},
    {"commands"},
    {"estimator"},
    {"__init__"},
]
COMMANDS = typer.main.get_command(app).commands
COMMANDS |= {f"gallery {name}": command for name, command in COMMANDS["gallery"].commands.items()}


def test_imports_run_one_way():
    level = {name: number for number, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "src/dvpf").rglob("*.py"):
        own = path.relative_to(ROOT / "src/dvpf").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dvpf."):
                other = node.module.split(".")[1]
                assert own != "models" and (other == own or level[other] < level[own]), f"{path} imports {node.module}"


@pytest.mark.parametrize(
    ("package", "allowed"),
    [("erasure", "erasure|statistics|errors"), ("fitting", r"(?!audit)\w+"), ("statistics", "statistics|errors|data")],
)
def test_a_package_keeps_to_what_it_may_import(package, allowed):
    for path in (ROOT / "src/dvpf" / package).rglob("*.py"):
        imported = re.findall(r"^\s*(?:from|import) dvpf(?:\.| import )(\w+)", path.read_text(), re.M)
        assert [name for name in imported if not re.fullmatch(allowed, name)] == [], path


def test_the_gallery_imports_neither_torch_nor_dvpf():
    for path in (ROOT / "src/dvpf_gallery").rglob("*.py"):
        assert not re.search(r"^\s*(from|import) (torch|dvpf|dvpf_cli)\b", path.read_text(), re.M), path


def test_untyped_records_stay_few():
    assert sum(path.read_text().count("dict[str, Any]") for path in (ROOT / "src/dvpf").rglob("*.py")) <= 60


def test_the_engine_knows_no_model_and_no_stage():
    for path in (ROOT / "src/dvpf/fitting/engine").glob("*.py"):
        assert not re.search(r"dvpf\.(models\.(?!base)|audit|fitting\.(?!engine))", path.read_text()), path


@pytest.mark.parametrize("name", [name for name in dvpf.__all__ if inspect.isfunction(getattr(dvpf, name))])
def test_an_exported_function_describes_its_arguments_and_result(name):
    function = getattr(dvpf, name)
    described = re.findall(r"^    \**(\w+):", inspect.getdoc(function).split("Returns:")[0], re.M)
    assert described == list(inspect.signature(function).parameters) and "Example:" in function.__doc__


def surface():
    functions = {
        name: list(inspect.signature(f).parameters)
        for name in dvpf.__all__
        if inspect.isfunction(f := getattr(dvpf, name))
    }
    flags = {f"dvpf {name}": [flag for option in c.params for flag in option.opts] for name, c in COMMANDS.items()}
    return {
        "names": dvpf.__all__,
        "recipe": setting_names(),
        **functions,
        **flags,
    }


@pytest.mark.parametrize("path", sorted((ROOT / "tests/fixtures").glob("surface*.json")), ids=lambda path: path.name)
def test_released_names_arguments_and_flags_still_exist(path):
    now = surface()
    for name, released in json.loads(path.read_text()).items():
        if name == "recipe":  # settings have no order
            assert set(released) <= set(now[name])
        else:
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


def test_help_imports_nothing_heavy():
    script = "import sys, dvpf_cli.main; print(sorted({'torch', 'numpy', 'dvpf'} & sys.modules.keys()))"
    assert python("-c", script).strip() == "[]"
