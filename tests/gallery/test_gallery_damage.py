"""A store that is damaged, cut short or restored from a backup gives an error or the right answer."""

import shutil
from contextlib import suppress

import numpy as np
import pytest

from dvpf_gallery import Gallery, GalleryError, NotEnrolledError, StoreError
from dvpf_gallery.funnel import Funnel
from gallery_support import connect, faces, restore, write_funnel
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
X = faces(12)


@pytest.fixture
def funnel(tmp_path):
    return write_funnel(tmp_path / "funnel.onnx")


def answers(store, z):
    """What each question gives, or None where it raises. "Not enrolled" counts as an answer."""
    questions = [list, len, lambda gallery: gallery.identify(z, released=True)]
    questions += [lambda gallery, n=n: gallery.verify(n, z[n], released=True) for n in range(1, len(z))]
    found = [None] * len(questions)
    with suppress(GalleryError):
        gallery = Gallery(store)
        for number, question in enumerate(questions):
            try:
                found[number] = question(gallery)
            except GalleryError as error:
                found[number] = "not enrolled" if isinstance(error, NotEnrolledError) else None
    return found


@pytest.mark.slow
def test_no_flipped_bit_and_no_cut_changes_an_answer(tmp_path, funnel):
    path = tmp_path / "people.db"
    z, _ = Funnel(funnel).release(X)
    gallery = Gallery(path, funnel)
    gallery.enrol_many(range(len(X)), X)
    gallery.delete(0)
    right = answers(path, z)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    page_size = int.from_bytes(whole[16:18].tobytes())  # as SQLite's header states it
    pages = [np.flatnonzero(page) + page_size * number for number, page in enumerate(whole.reshape(-1, page_size))]
    damaged = [whole[:size] for size in (0, 50, page_size, len(whole) - page_size, len(whole) - 1)]
    for place in np.concatenate([rng.choice(used, 40) for used in pages]):
        damaged.append(whole.copy())
        damaged[-1][place] ^= 1 << rng.integers(8)
    noticed = 0
    for content in damaged:
        path.write_bytes(content.tobytes())
        found = answers(path, z)
        assert all(answer in (None, expected) for answer, expected in zip(found, right, strict=True))
        noticed += None in found
    assert None not in right and noticed > len(damaged) / 2


def test_an_empty_file_is_not_taken_for_a_new_gallery(tmp_path, funnel):
    (tmp_path / "people.db").touch()
    with pytest.raises(StoreError, match=r"is empty\. To start a gallery there, remove it"):
        Gallery(tmp_path / "people.db", funnel)


def test_a_person_of_format_1_is_checked_without_a_checksum(tmp_path):
    folder = ROOT / "tests/fixtures/format_3/gallery"
    whole = (folder / "people.db").read_bytes()
    name = whole.index(b"sAda")
    probes = np.load(folder / "expected.npz")["probes"]
    for place, bit in ((name - 19, 0x40), (name + 1, 1)):  # the exponent of the template's last number, and the name
        (tmp_path / "people.db").write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        gallery = Gallery(tmp_path / "people.db", folder / "funnel.onnx")
        with pytest.raises(StoreError, match="damaged"):
            gallery.verify("Ada", probes[0], threshold=0.5)
        with pytest.raises(StoreError, match="damaged"):
            gallery.identify(probes, threshold=0.5)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE dvpf_people SET part_0 = (SELECT part_0 FROM dvpf_people WHERE slot = 1) WHERE slot = 2",
        "DELETE FROM dvpf_people WHERE slot = 2",
        "UPDATE dvpf_gallery SET header = replace(header, '\"0.001\": 0.3', '\"0.001\": 0.1')",
    ],
)
def test_damage_on_the_server_is_noticed(postgres, funnel, damage):
    Gallery(postgres, funnel).enrol_many(range(len(X)), X)
    with connect(postgres) as connection:
        connection.execute(damage)
    for question in (lambda gallery: gallery.verify(1, X[0]), lambda gallery: gallery.identify(X[0], threshold=0.5)):
        with pytest.raises(StoreError, match="damaged or cut short"):
            question(Gallery(postgres, funnel))


@pytest.mark.parametrize("later", [[], [8, 9], [7, 6], [9, 8, 7, 6]], ids=str)
def test_a_running_process_follows_a_restored_backup(tmp_path, funnel, later):
    path = tmp_path / "people.db"
    service = Gallery(path, funnel)
    service.enrol_many(range(6), X[:6])
    shutil.copyfile(path, tmp_path / "backup.db")
    service.enrol_many([6, 7], X[6:8])
    service.identify(X)
    shutil.copyfile(tmp_path / "backup.db", path)
    Gallery(path, funnel).enrol_many(later, X[later])
    found = [hits[0].identity if hits[0] else None for hits in service.identify(X, top_k=1)]
    assert found == [person if person < 6 or person in later else None for person in range(len(X))]


def test_a_running_process_follows_a_backup_of_format_1(tmp_path):
    folder = ROOT / "tests/fixtures/format_3/gallery"
    store = str(tmp_path / "people.db")
    probe = np.load(folder / "expected.npz")["probes"][0]
    restore(folder, store)
    service = Gallery(store, folder / "funnel.onnx")
    for _ in range(2):
        assert service.identify(probe, threshold=0.5)[0][0].identity == "Ada"
        service.delete("Ada")
        assert service.identify(probe, threshold=0.5)[0][0].identity != "Ada"
        restore(folder, store)
