"""Every name, argument, flag and recipe key that the manual shows exists, and the manual shows every one."""

import inspect
import re

import pytest
import typer.main

import dvpf
import dvpf_gallery
from dvpf.inference.loading import load_funnel
from dvpf.inference.registration import NETWORKS
from dvpf.methods import known_settings, setting_names
from dvpf_cli.main import app
from support import ROOT

MANUAL = "\n".join(page.read_text() for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
REFERENCE = (ROOT / "docs/reference.md").read_text()
RECIPES = (ROOT / "docs/recipes.md").read_text()
COMMANDS = typer.main.get_command(app).commands


def flags_of(command):
    own = {flag for option in command.params for flag in option.opts if flag.startswith("--")}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def cells(page, heading):
    """The rows of the table whose header begins with this cell."""
    table = page[page.index(f"\n| {heading} |") :].strip().split("\n\n")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


@pytest.fixture(scope="module")
def funnel():
    return load_funnel(ROOT / "tests/fixtures/format_4/funnel")


def test_each_attribute_that_the_manual_shows_exists(funnel):
    owners = {
        "dvpf": [dvpf],
        "funnel": [funnel],
        "config": [funnel.config, *(network.config_class for network in NETWORKS.values())],
        "gallery": [dvpf_gallery.Gallery],
    }
    shown = set(re.findall(rf"(?<![\w/-])({'|'.join(owners)})\.(\w+)", MANUAL))
    shown |= {("config", name) for name in re.findall(r"`(\w+)`", REFERENCE.split("Its `config` has")[1].split(".")[0])}
    not_ours = ("onnx", "json", "parquet", "npy", "md", "py", "db", "shape")  # the last is an array's
    assert len(shown) > 25
    for owner, name in shown:
        assert name in not_ours or any(hasattr(one, name) for one in owners[owner]), f"{owner}.{name}"


def test_each_name_that_the_reference_gives_the_gallery_exists():
    section = REFERENCE.split("## The gallery")[1].split("## Flags")[0]
    names = set(re.findall(r"`([A-Z]\w+|secure_noise)\b", section))
    assert len(names) > 8 and names == set(dvpf_gallery.__all__)


def test_each_call_that_the_reference_shows_takes_those_arguments(funnel):
    calls = re.findall(r"`(\w+)\(([^`]*)\)`", REFERENCE)
    gallery_calls = re.findall(r"`(\w+)\(([^`]*)\)`", REFERENCE.split("## The gallery")[1])
    assert len(calls) > 30
    for name, arguments in calls:
        if name in ("list", "len"):
            continue
        of_the_gallery = (name, arguments) in gallery_calls
        owners = (dvpf_gallery.Gallery, dvpf_gallery) if of_the_gallery else (dvpf, funnel, dvpf.FunnelTransformer())
        function = next(getattr(owner, name) for owner in owners if hasattr(owner, name))
        parameters = inspect.signature(function).parameters
        assert set(re.findall(r"(\w+)=", arguments)) <= parameters.keys(), name


def test_the_reference_lists_exactly_the_flags_of_each_command():
    (_, common), *rows = cells(REFERENCE, "Command | Flags")
    shown = {}
    for command, flags in rows:
        shown.setdefault(re.match(r"`([\w-]+)`", command)[1], set()).update(re.findall(r"--[\w-]+", flags))
    common = set(re.findall(r"--[\w-]+", common))
    for name, command in COMMANDS.items():
        assert flags_of(command) - common == shown.get(name, set()) - common, name
    assert common <= set().union(*map(flags_of, COMMANDS.values()))


def test_the_reference_names_everything_that_is_exported():
    assert [name for name in dvpf.__all__ if name not in REFERENCE] == []


def test_the_manual_lists_exactly_the_settings_of_a_recipe():
    known = known_settings()
    top = {name for row in cells(RECIPES, "Setting") for name in re.findall(r"`(\w+)`", row[0])}
    assert top == {name for name, value in known.items() if not isinstance(value, dict)}
    shown = {group.strip("`"): set(re.findall(r"`(\w+)`", names)) for group, names in cells(RECIPES, "Group")}
    assert shown == {name: set(value) for name, value in known.items() if isinstance(value, dict) and name != "weights"}
    assert {name for row in cells(RECIPES, "Under `weights`") for name in re.findall(r"`(\w+)`", row[0])} <= set(
        known["weights"]
    )
    assert [name for name in setting_names(known) if f"`{name}`" not in RECIPES] == []
