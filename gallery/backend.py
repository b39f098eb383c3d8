"""The build backend: setuptools, run on a copy of this folder to which the code is added.

The code lies above this folder in a clone, and a distribution can hold only what lies inside it.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from setuptools import build_meta

_HERE = Path(__file__).resolve().parent


@contextmanager
def _in_a_whole_copy() -> Iterator[None]:
    root = _HERE if (_HERE / "src").is_dir() else _HERE.parent  # an unpacked sdist holds its own
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for file in (_HERE / "pyproject.toml", _HERE / "backend.py", _HERE / "LICENSE"):
            shutil.copy(file, folder)
        for package in ("dvpf_cli", "dvpf_gallery"):
            shutil.copytree(root / "src" / package, Path("src", package))
        Path("MANIFEST.in").write_text("include backend.py\n")
        yield


def build_wheel(
    wheel_directory: str, config_settings: dict | None = None, metadata_directory: str | None = None
) -> str:
    target = str(Path(wheel_directory).resolve())
    with _in_a_whole_copy():
        return build_meta.build_wheel(target, config_settings)


def build_sdist(sdist_directory: str, config_settings: dict | None = None) -> str:
    target = str(Path(sdist_directory).resolve())
    with _in_a_whole_copy():
        return build_meta.build_sdist(target, config_settings)
