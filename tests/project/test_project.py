"""The package as a whole: its layers and its public names."""

import ast
import inspect
import re

import pytest

import dvpf
from dvpf.methods import BY_RECIPE, BY_START
from dvpf.methods.variational.config import MODELS
from support import ROOT

PACKAGE = ROOT / "src/dvpf"


def imports_of(path):
    """The parts of dvpf that a file imports, however it spells that."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) and not node.level else ""
            names = [f"{prefix}{alias.name}".split(".") for alias in node.names]
            yield from (name[1] if name[1:] else "__init__" for name in names if name[0] == "dvpf")


def test_imports_run_in_the_order_that_the_map_states():
    table = (ROOT / "docs/contributing.md").read_text().split("| In `src/dvpf/` |")[1].split("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines()[2:]]
    level = {name: number for number, names in enumerate([*rows, ["__init__"]]) for name in names}
    owners = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert set(owners.values()) == level.keys()
    for path, own in owners.items():
        for other in imports_of(path):
            assert own != "models" and (other == own or level[other] < level[own]), f"{path} imports {other}"


def test_an_audit_and_its_report_need_no_training_code():
    for path in (*(PACKAGE / "audit").rglob("*.py"), *(PACKAGE / "report").rglob("*.py")):
        assert not {"training", "methods"} & set(imports_of(path)), path


def test_training_never_asks_which_method_runs():
    names = {*BY_RECIPE, *BY_START, *MODELS}
    for path in (PACKAGE / "training").glob("*.py"):
        comparisons = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Compare)]
        compared = {one.value for node in comparisons for one in ast.walk(node) if isinstance(one, ast.Constant)}
        assert not compared & names, path


def test_the_gallery_imports_neither_torch_nor_dvpf():
    for path in (ROOT / "src/dvpf_gallery").rglob("*.py"):
        assert not re.search(r"^\s*(from|import) (torch|dvpf|dvpf_cli)\b", path.read_text(), re.M), path


@pytest.mark.parametrize("name", [name for name in dvpf.__all__ if inspect.isfunction(getattr(dvpf, name))])
def test_an_exported_function_describes_its_arguments_and_result(name):
    function = getattr(dvpf, name)
    described = re.findall(r"^    \**(\w+):", inspect.getdoc(function).split("Returns:")[0], re.M)
    assert described == list(inspect.signature(function).parameters) and "Example:" in function.__doc__
