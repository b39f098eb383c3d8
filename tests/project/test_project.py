"""The package as a whole: its layers and its public names."""

import ast
import inspect
import re

import pytest

import dvpf
from support import ROOT, python

# Each may import only from the rows above its own.
LAYERS = [
    {"errors", "runtime", "models"},
    {"arguments", "progress", "migrations"},
    {"data"},
    {"statistics"},
    {"inference"},
    {"faces"},
    {"builders", "attacks"},
    {"training", "audit"},
    {"methods", "report"},
    {"publishing"},
    {"commands"},
    {"estimator"},
    {"__init__"},
]


def test_imports_run_one_way():
    level = {name: number for number, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "src/dvpf").rglob("*.py"):
        own = path.relative_to(ROOT / "src/dvpf").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dvpf."):
                other = node.module.split(".")[1]
                assert own != "models" and (other == own or level[other] < level[own]), f"{path} imports {node.module}"


def test_the_gallery_imports_neither_torch_nor_dvpf():
    for path in (ROOT / "src/dvpf_gallery").rglob("*.py"):
        assert not re.search(r"^\s*(from|import) (torch|dvpf|dvpf_cli)\b", path.read_text(), re.M), path


@pytest.mark.parametrize("name", [name for name in dvpf.__all__ if inspect.isfunction(getattr(dvpf, name))])
def test_an_exported_function_describes_its_arguments_and_result(name):
    function = getattr(dvpf, name)
    described = re.findall(r"^    \**(\w+):", inspect.getdoc(function).split("Returns:")[0], re.M)
    assert described == list(inspect.signature(function).parameters) and "Example:" in function.__doc__


def test_help_imports_nothing_heavy():
    script = "import sys, dvpf_cli.main; print(sorted({'torch', 'numpy', 'dvpf'} & sys.modules.keys()))"
    assert python("-c", script).strip() == "[]"
