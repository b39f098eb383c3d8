"""What an output is at every moment of its writing, and who may read it."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

import dvpf
from dvpf.data.atomic import atomic_files
from dvpf.data.outputs import Parts, locked_folder, output_file
from dvpf.data.readers import read_table
from dvpf.data.writers import Vectors, write_vectors
from support import written

STAMPS = [{}, {"funnel": {"fingerprint": "plain"}}, {"funnel": {"fingerprint": "blinded", "blocks": 2}}]
needs_modes = pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")


def write(target, version):
    """The versions are of one size, and differ only after their first 64 KiB."""
    x = np.full((300, 64), 0.125, np.float32)
    x[-1] += version
    with output_file(target, overwrite=True):
        write_vectors(target, Vectors([x], x.shape, {}, STAMPS[version]))


def version_in(target):
    table = read_table(target)
    version = int(table.load()[-1, 0])
    assert table.stamp == STAMPS[version]
    return version


def states_while_writing(target, version, copies):
    """Copies of the output's folder as a kill before or after each rename would leave it."""
    states = []

    def copying(move):
        def moved(source, destination):
            states.append(shutil.copytree(target.parent, copies / str(len(states))) / target.name)
            move(source, destination)
            states.append(shutil.copytree(target.parent, copies / str(len(states))) / target.name)

        return moved

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(Path, name, copying(getattr(Path, name)))
        write(target, version)
    return states


@pytest.mark.parametrize("name", ["z.npy", "z.npz", "z.csv", "z"])
@pytest.mark.parametrize(("old", "new"), [(1, 2), (0, 1), (2, 0)])
def test_a_kill_leaves_either_output_with_its_own_stamp(tmp_path, name, old, new):
    write(target := tmp_path / "out" / name, old)
    states = states_while_writing(target, new, tmp_path / "kills")
    assert set(map(version_in, states)) == {old, new}
    write(fresh := tmp_path / "fresh" / name, new)
    for state in (target, *states):
        write(state, new)
        assert sorted(path.name for path in state.parent.iterdir()) == sorted(p.name for p in fresh.parent.iterdir())
        for sidecar in fresh.parent.glob("*.json"):
            assert (state.parent / sidecar.name).read_bytes() == sidecar.read_bytes()


def test_a_second_kill_loses_no_stamp_either(tmp_path):
    write(target := tmp_path / "out/z.npy", 0)
    for number, state in enumerate(states_while_writing(target, 1, tmp_path / "first")):
        assert {version_in(state), 2} == set(map(version_in, states_while_writing(state, 2, tmp_path / str(number))))


def test_an_interruption_puts_the_old_folder_back(tmp_path, monkeypatch):
    def interrupted(source, destination):
        if destination == tmp_path / "z":
            raise KeyboardInterrupt
        source.rename(destination)

    write(tmp_path / "z", 1)
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "z", 2)
    assert version_in(tmp_path / "z") == 1


def test_a_changed_file_is_not_scored_as_if_it_were_not_blinded(tmp_path):
    write(target := tmp_path / "z.npy", 2)
    np.save(target, np.load(target)[:5])
    with pytest.raises(dvpf.DvpfError, match=r"blinded .* delete z\.npy\.dvpf\.json"):
        read_table(target)


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def modes(*paths):
    return {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}


@needs_modes
@pytest.mark.usefixtures("open_umask")
@pytest.mark.parametrize("name", ["z.npy", "z.parquet", "z.safetensors", "z"])
def test_an_output_is_closed_from_its_first_byte_and_its_parent_is_not(tmp_path, name):
    def chunks():
        Parts(target, "job").save(1, z=np.ones(2))
        assert modes(*target.parent.glob(".dvpf-*")) == {(True, 0o700), (False, 0o600)}
        yield np.ones((2, 2), np.float32)

    with output_file(target := tmp_path / "new" / name, overwrite=False):
        write_vectors(target, Vectors(chunks(), (2, 2), {}, STAMPS[1]))
    assert modes(*target.parent.rglob("*")) == {(True, 0o700), (False, 0o600)}
    assert modes(target.parent) == {(True, 0o777)}


@needs_modes
@pytest.mark.usefixtures("open_umask")
def test_only_a_new_or_empty_output_folder_is_closed(tmp_path):
    for name in ("empty", "used"):
        (tmp_path / name).mkdir()
    written(tmp_path / "used", "mine")
    for name, mode in {"parent/new": 0o700, "empty": 0o700, "used": 0o777}.items():
        with locked_folder(tmp_path / name) as folder:
            assert modes(folder) == {(True, mode)} and modes(
                tmp_path / "parent" if "/" in name else tmp_path / "used"
            ) == {(True, 0o777)}
    with atomic_files(tmp_path / "report", last="page") as staged:
        written(staged, "", "page")
    assert modes(tmp_path / "report", tmp_path / "report/page") == {(True, 0o700), (False, 0o600)}
