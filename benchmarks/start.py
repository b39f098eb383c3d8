"""How long a new process takes for a small job, beside that of the checkout whose src/ folder is given."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import typer

from timing import report, seconds

_ROOT = Path(__file__).parents[1]
_AUDIT = str(_ROOT / "tests/fixtures/format_3/audit")
_JOBS = {
    "dvpf --help": ["-m", "dvpf_cli", "--help"],
    "dvpf compare-audits": ["-m", "dvpf_cli", "compare-audits", _AUDIT, _AUDIT],
    "dvpf search": ["-m", "dvpf_cli", "search", "z.npy", "z.npy", "found.csv", "--threshold", "0.5", "--overwrite"],
    "import dvpf": ["-c", "import dvpf"],
}
_TRANSFORMERS = ["-c", "from transformers import AutoModel, PreTrainedModel, pipeline"]


def main(other_src: Path, repeats: int = 3) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "z.npy"), np.random.default_rng(0).standard_normal((100, 64), np.float32))

        def run(arguments: list[str], src: Path) -> float:
            command, environment = [sys.executable, *arguments], os.environ | {"PYTHONPATH": str(src.resolve())}
            # Both checkouts get compiled files, as an installed package has them.
            environment.pop("PYTHONDONTWRITEBYTECODE", None)
            return seconds(
                lambda: subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True), repeats
            )

        ours = {name: run(arguments, _ROOT / "src") for name, arguments in _JOBS.items()}
        for name, arguments in _JOBS.items():
            report(name, ours[name], "the other checkout's", run(arguments, other_src))
        report(
            "import dvpf", ours["import dvpf"], "the classes of transformers alone", run(_TRANSFORMERS, _ROOT / "src")
        )


if __name__ == "__main__":
    typer.run(main)
