"""What a command, or `import dvpf`, loads."""

import json

import numpy as np
import pytest

import dvpf
from support import ROOT, python

# From the lightest to the heaviest, so that one process serves them all.
SCRIPT = """
import contextlib, importlib, json, sys
import dvpf_cli
from dvpf_cli.main import main

audit, rows, out = sys.argv[1:]
HEAVY = {"numpy", "torch", "transformers", "datasets", "evaluate", "sklearn", "matplotlib", "timm", "dvpf.training"}
loaded = {}
for name, arguments in {
    "help": ["--help"],
    "table": ["compare-audits", audit, audit],
    "page": ["compare-audits", audit, audit, "--output-dir", out],
    "search": ["search", rows, rows, out + "/found.csv", "--threshold", "0.5"],
}.items():
    try:
        with contextlib.redirect_stdout(sys.stderr):
            main(arguments)
    except SystemExit as end:
        assert not end.code, name
    loaded[name] = sorted(HEAVY & sys.modules.keys())
dvpf_cli.is_running = False
importlib.reload(sys.modules["dvpf"])
loaded["import"] = sorted(HEAVY & sys.modules.keys())
from transformers import CONFIG_MAPPING
from transformers.pipelines import get_supported_tasks
assert sys.modules["dvpf.models.funnel"].FunnelConfig.model_type in CONFIG_MAPPING
assert "privacy-funnel" in get_supported_tasks()
print(json.dumps(loaded))
"""


@pytest.mark.slow
def test_each_command_loads_only_what_it_needs(tmp_path):
    np.save(tmp_path / "z.npy", np.random.default_rng(0).standard_normal((20, 8), np.float32))
    audit = ROOT / "tests/fixtures/format_3/audit"
    assert json.loads(python("-c", SCRIPT, str(audit), str(tmp_path / "z.npy"), str(tmp_path / "out"))) == {
        "help": [],
        "table": ["numpy"],
        "page": ["matplotlib", "numpy"],
        "search": ["matplotlib", "numpy", "torch"],
        "import": ["matplotlib", "numpy", "torch", "transformers"],
    }


def test_every_public_name_is_found_and_no_other():
    assert [getattr(dvpf, name).__name__ for name in dvpf.__all__] == dvpf.__all__
    assert set(dvpf.__all__) <= set(dir(dvpf)) and not hasattr(dvpf, "trian")
