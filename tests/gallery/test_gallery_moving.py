"""Moving a gallery to a new funnel."""

from pathlib import Path

import numpy as np
import pytest

from dvpf_gallery import Gallery, GalleryError, GalleryWarning, Move
from gallery_support import faces, fitted_on, photos_of, write_funnel

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
PEOPLE = faces(20)
NAMES = ["Ada ", *range(1, 20)]


@pytest.fixture
def old(tmp_path, funnel):
    gallery = Gallery(tmp_path / "old.db", funnel)
    gallery.enrol_many(NAMES, PEOPLE)
    return gallery


@pytest.fixture
def new_funnel(tmp_path):
    return write_funnel(tmp_path / "new.onnx", **fitted_on(PEOPLE))


@pytest.fixture
def new(store, new_funnel):
    with Gallery(store, new_funnel) as gallery:
        yield gallery


def test_a_move_gives_what_enrolling_gives_and_leaves_the_old_store_alone(old, new, new_funnel, tmp_path):
    names, rows = ["Ada", *map(str, range(1, 20)), *NAMES[:5]], np.vstack([PEOPLE, photos_of(PEOPLE)[:5]])
    before = Path(old.info().store).read_bytes()
    assert old.move_to(new, names, iter(np.array_split(rows, 4))) == Move(20, 20, 0, [], 0, [])
    assert Path(old.info().store).read_bytes() == before and set(new) == set(NAMES)
    enrolled = Gallery(tmp_path / "enrolled.db", new_funnel)
    enrolled.enrol_many(NAMES + NAMES[:5], rows)
    assert (new.info().photos, new.info().fitted) == (25, enrolled.info().fitted)
    for name, probe in zip(NAMES, photos_of(PEOPLE, seed=2), strict=True):
        assert new.verify(name, probe).score == pytest.approx(enrolled.verify(name, probe).score, abs=1e-6)


def test_an_interrupted_move_resumes_and_reads_only_what_is_left(old, new):
    def interrupted():
        yield from (PEOPLE[:5], PEOPLE[5:10], PEOPLE[10:15])
        raise KeyboardInterrupt

    def read(mask):
        asked.extend(np.flatnonzero(mask))
        return rows[mask]

    names, rows, asked = [*NAMES, 2], np.vstack([PEOPLE, photos_of(PEOPLE)[2]]), []
    with pytest.raises(KeyboardInterrupt):
        old.move_to(new, names, interrupted())
    assert len(new) == 9 and 2 not in new  # whose second photo was still to come
    assert old.move_to(new, names, read).moved == 11
    assert asked == [2, *range(10, 21)] and new.info().photos == 21


def test_nobody_comes_back_who_was_deleted_before_between_or_during_runs(old, new):
    def deleting():
        yield from (PEOPLE[:5], PEOPLE[5:10])
        old.delete_many([2, 19])
        yield PEOPLE[10:]

    old.delete(1)
    old.move_to(new, NAMES, deleting())
    assert set(new) == set(NAMES) - {1, 2, 19}
    old.delete(3)
    with pytest.warns(GalleryWarning, match="new funnel holds a trace of.*: 4"):
        assert old.move_to(new, NAMES, PEOPLE) == Move(0, 16, 1, [], 4, [])
    assert set(new) == set(old)


def test_a_name_that_has_passed_to_someone_else_loses_its_moved_template(old, new):
    old.move_to(new, NAMES, PEOPLE)
    successor = faces(1, seed=5)
    old.delete(4)
    old.enrol(4, successor)
    with pytest.warns(GalleryWarning) as warnings:
        move = old.move_to(new, NAMES, PEOPLE)
    assert move.missing == [4] and 4 not in new and "People not moved" in str(warnings[0].message)
    assert old.move_to(new, [4], successor).missing == [] and new.verify(4, successor)


def test_wrong_and_failed_rows_are_left_out_and_their_people_named(old, new):
    rows = PEOPLE[[0, 2, 1, *range(3, 19)]]
    rows[5] = np.nan
    move = old.move_to(new, NAMES[:19], rows)
    assert move.missing == [1, 2, 5, 19] and len(new) == 16
    reasons = {1: "seems to show another person", 2: "seems to show another person", 5: "is a failed embedding"}
    assert {photo.row: photo.reason for photo in move.left_out} == reasons


def test_rows_in_the_wrong_order_or_number_move_nobody(old, new):
    with pytest.raises(GalleryError, match="most rows do not fit: the one at index 1"):
        old.move_to(new, NAMES, PEOPLE[[0, *range(2, 20), 1]])
    for rows in (PEOPLE[1:], iter([faces(21)])):
        with pytest.raises(GalleryError, match="20 identities for"):
            old.move_to(new, NAMES, rows, unchecked=True)
    assert len(new) == 0


def test_another_face_model_needs_unchecked_and_still_pools_one_face(old, tmp_path):
    new = Gallery(tmp_path / "new.db", write_funnel(tmp_path / "narrow.onnx", width=48))
    rows = np.vstack([PEOPLE, PEOPLE[7]])[:, :48]
    with pytest.raises(GalleryError, match="--unchecked"):
        old.move_to(new, [*NAMES, 3], rows)
    move = old.move_to(new, [*NAMES, 3], rows, unchecked=True)
    assert (move.moved, [photo.row for photo in move.left_out], new.info().photos) == (20, [20], 20)


def test_a_store_with_a_life_of_its_own_is_refused(old, new, funnel, tmp_path):
    with pytest.raises(GalleryError, match="is the old gallery"):
        old.move_to(old, NAMES, PEOPLE)
    old.move_to(new, NAMES, PEOPLE)
    with pytest.raises(GalleryError, match="filled from another gallery"):
        Gallery(tmp_path / "other.db", funnel).move_to(new, NAMES, PEOPLE)
    new.calibrate()
    assert old.move_to(new, NAMES, PEOPLE).moved == 0
    new.delete(1)
    with pytest.raises(GalleryError, match="deletions of its own"):
        old.move_to(new, NAMES, PEOPLE)
    assert len(new) == 19
