import json
import shutil
import sysconfig

import pytest

from support import ROOT, python


@pytest.mark.slow
def test_the_demo_from_a_wheel_installed_elsewhere(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "tests")
    )
    python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", source)  # by way of a wheel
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
