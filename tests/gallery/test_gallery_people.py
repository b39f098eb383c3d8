"""Enrolling, verifying, identifying and deleting, alike on both stores."""

from unittest.mock import Mock
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pgvector import HalfVector, Vector

from dvpf_gallery import Gallery, GalleryError, GalleryWarning, NotEnrolledError
from dvpf_gallery.funnel import Funnel
from dvpf_gallery.identities import filed_under, identity_of, key_of, places_to_look, spelling_of
from dvpf_gallery.scores import pooled, scores, unit
from dvpf_gallery.stores.records import Header
from gallery_support import WIDTH, faces, photos_of, write_funnel

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
BOTH_FUNNELS = pytest.mark.parametrize("blocks", [0, 4])


@BOTH_FUNNELS
def test_identify_gives_the_best_scores_of_pooled_templates(gallery, store, funnel, blocks):
    people = faces(300)
    photos = np.stack([photos_of(people, seed) for seed in range(3)], 1)
    gallery.enrol_many(np.arange(300).repeat(2), photos[:, :2].reshape(-1, WIDTH))
    gallery.identify(people[0], threshold=0.5)  # what it then holds in memory must follow another's writes
    other = Gallery(store, funnel)
    other.enrol_many(range(300), photos[:, 2])
    other.delete(7)
    release = Funnel(funnel).release
    templates = pooled(release(photos.reshape(-1, WIDTH))[0].reshape(photos.shape), blocks=blocks)
    expected = scores(release(people[:20])[0], templates, blocks=blocks)
    expected[:, 7] = -1
    hits = gallery.identify(people[:20], top_k=3, threshold=0.9)
    assert [[hit.identity for hit in found] for found in hits] == np.argsort(-expected)[:, :3].tolist()
    np.testing.assert_allclose([[hit.score for hit in found] for found in hits], -np.sort(-expected)[:, :3], atol=1e-5)
    assert [found[0].match for found in hits] == [person != 7 for person in range(20)]
    assert gallery.verify(3, people[4], threshold=0.9).score == pytest.approx(expected[4, 3], abs=1e-5)
    assert (len(gallery), gallery.info().photos, 7 in gallery, 8 in gallery) == (299, 897, False, True)


@pytest.mark.parametrize("blocks", [0])
def test_a_deleted_persons_place_hides_nobody_and_goes_to_the_next(gallery):
    x = faces(1)[0]
    assert gallery.identify(x) == [[]]
    gallery.enrol_many(["gone", "opposite"], [x, -x])
    gallery.identify(x)
    gallery.delete("gone")
    assert [hit.identity for hit in gallery.identify(x, top_k=1)[0]] == ["opposite"]
    gallery.enrol("new", x)
    assert [(hit.identity, hit.match) for hit in gallery.identify(x)[0]] == [("new", True), ("opposite", False)]
    for call in (lambda: gallery.delete("gone"), lambda: gallery.verify("gone", x)):
        with pytest.raises(NotEnrolledError, match="'gone' is not enrolled"):
            call()


def test_identities_are_data_and_come_back_exactly(gallery):
    names = [7, "8", "007", 2**53 + 1, -(2**70), "Ada", "ada", " bo", "e\u0301", "a\0b", "a", "\udcff", "%s"]
    names += ["'; DROP TABLE dvpf_people; --", "名" * 333]
    x = faces(len(names))
    gallery.enrol_many(names, x)
    assert list(gallery) == names == [found[0].identity for found in gallery.identify(x)]
    assert np.int64(7) in gallery and 7.0 not in gallery and None not in gallery
    for bad in (None, 1.5, True, " ", b"ada", "x" * 1001):
        with pytest.raises(GalleryError, match=r"cannot name a person|too long"):
            gallery.enrol(bad, x[0])


SPELLINGS = [
    (7, "7"),
    ("7", np.int64(7)),
    ("7.0", torch.tensor(7)),
    (-3, " -3 "),
    ("Ada L", "Ada\u00a0L"),
    ("\ufeffBo  B\t", "Bo B"),
    ("Zoe\u0308", "Zo\u00eb\u200b"),
    (str(UUID(int=5)), UUID(int=5)),
]


def test_two_spellings_of_a_name_are_one_person(gallery):
    x = faces(1)
    for first, second in SPELLINGS:
        for enrol in (
            lambda a, b: gallery.enrol_many([a, b], [x, photos_of(x)]),
            lambda a, b: (gallery.enrol(a, x), gallery.enrol(b, photos_of(x))),
        ):
            enrol(first, second)
            assert list(gallery) == [first] and gallery.info().photos == 2 and gallery.verify(second, x)
            gallery.delete(second)
            assert first not in gallery and len(gallery) == 0


@pytest.mark.slow
@given(st.one_of(st.integers(), st.text().filter(str.strip)), st.sampled_from(["", " ", "\u00a0", "\u200b"]))
def test_a_name_is_looked_for_wherever_its_other_spellings_are_filed(name, padding):
    key, padded = key_of(name), key_of(f"{padding}{name}{padding}")
    assert identity_of(key) == name and spelling_of(key) == spelling_of(padded)
    assert filed_under(key) in places_to_look(padded) and filed_under(padded) in places_to_look(key)


def test_only_a_whole_number_loses_its_decimal_zeros():
    spellings = {"7.0": "7", "-7.00": "-7", "7.01": "7.01", "v7.0": "v7.0", "7.0 a": "7.0 a", "1-7.0": "1-7.0"}
    assert {name: identity_of(spelling_of(key_of(name))) for name in spellings} == spellings


def test_many_people_are_deleted_in_one_transaction(gallery, monkeypatch):
    gallery.enrol_many(range(5), faces(5))
    with pytest.raises(NotEnrolledError, match=r"2 people, among them 8, 9, are not enrolled.*Nobody was deleted"):
        gallery.delete_many([0, 8, 9])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Header, "encode", Mock(side_effect=KeyboardInterrupt))
        gallery.delete_many([0, 1, 2])
    assert list(gallery) == [0, 1, 2, 3, 4]
    for no_list in (b"\x01\x02", "12", 1):
        with pytest.raises(GalleryError, match="list of identities"):
            gallery.delete_many(no_list)
    gallery.delete_many([0, "0", 1, 2])
    assert list(gallery) == [3, 4] and gallery.info().photos == 2


@pytest.mark.parametrize("failed", [0, np.nan, np.inf, 1e300])
def test_a_failed_embedding_is_refused_and_nobody_is_enrolled(in_file, failed):
    x = faces(3).astype(float)
    in_file.enrol("ada", x[0])
    x[2] = failed
    for call in (lambda: in_file.enrol_many(["a", "b", "c"], iter([x[:1], x[1:]])), lambda: in_file.identify(x)):
        with pytest.raises(GalleryError, match="index 2"):
            call()
    assert list(in_file) == ["ada"]


@pytest.mark.parametrize("blocks", [0])
def test_an_import_that_fails_late_leaves_nothing(gallery):
    x = faces(2)
    with pytest.raises(GalleryError, match="cancel out"):
        gallery.enrol_many(["a", "b", "b"], iter([x[:1], np.stack([x[1], -x[1]])]), force=True)
    assert list(gallery) == [] and len(gallery) == 0


def test_rows_may_come_as_people_hold_them_and_others_are_explained(in_file):
    x = faces(2)
    in_file.enrol("ada", x[0].tolist())
    deepface = [{"embedding": row.tolist(), "facial_area": {"x": 4}, "face_confidence": 0.9} for row in x]
    for rows in (
        *(x.astype(">f8"), x.tolist(), np.asfortranarray(x), list(x[:, None]), x[:, None], x[:, None].tolist()),
        *(pd.Series(list(x)), pd.DataFrame(x), pd.DataFrame({"embedding": list(x), "file": ["a", "b"]})),
        *(deepface, [[face] for face in deepface], [Vector(x[0]), HalfVector(x[1])]),
        *(torch.tensor(x, requires_grad=True), torch.tensor(x).bfloat16(), list(torch.tensor(x, requires_grad=True))),
    ):
        assert [found[0].match for found in in_file.identify(rows, threshold=0.999)] == [True, False]
    assert all(
        in_file.verify("ada", one)
        for one in (deepface[0], deepface[:1], Vector(x[0]), [x[:1]], memoryview(x[:1]), list(torch.tensor(x[0])))
    )
    assert [in_file.identify(no_faces) for no_faces in ([], (), np.array([]), x[:0], torch.empty(0))] == [[]] * 5
    with pytest.raises(GalleryError, match=r"index 0 has shape \(0, 64\)"):
        in_file.enrol_many(["nobody", "two"], [[], deepface])
    endless = []
    endless.append(endless)
    unreadable = ([{"box": 1}], [None], endless, [], x[:0])
    for rows in (x[:, :5], x[None], [[1], [1, 2]], "ada.jpg", None, 3.0, pd.Series(["a", "b"]), *unreadable):
        with pytest.raises(GalleryError):
            in_file.enrol("bob", rows)
    for options in ({"top_k": 0}, {"false_alarms": 1}, {"false_alarms": np.nan}, {"threshold": np.nan}):
        with pytest.raises(GalleryError, match=r"top_k|share|score from"):
            in_file.identify(x, **options)
    with pytest.raises(GalleryError, match="one embedding"):
        in_file.verify("ada", x)
    with pytest.raises(GalleryError, match="not blinded"):
        in_file.enrol("bob", x, released=True)
    assert in_file.verify("ada", x[0]) and not in_file.verify("ada", x[1])


def test_embeddings_on_another_scale_are_refused_one_by_one(tmp_path):
    lengths = {"typical": 1.4, "usual": [1.3 / 1.5, 1.5 * 1.5], "accepted": [0.4, 4.5]}  # as early graphs state them
    gallery = Gallery(tmp_path / "people.db", write_funnel(tmp_path / "funnel.onnx", lengths=lengths))
    x = unit(faces(5)) * np.float32([1.2, 1, 1.4, 2, 1.7])[:, None]
    with pytest.warns(GalleryWarning, match="'b' at index 1 has length 1, but the funnel was trained on length 1.4"):
        assert [photo.row for photo in gallery.enrol_many(list("abcde"), x).left_out] == [1, 3]
    with pytest.warns(GalleryWarning, match="not searched for: 2"):
        found = gallery.identify(x, top_k=1)
    assert [[hit.identity for hit in hits] for hits in found] == [["a"], [], ["c"], [], ["e"]]
    for call in (lambda: gallery.verify("a", x[1]), lambda: gallery.enrol_many(list("xyz"), x[1:4])):
        with pytest.raises(GalleryError, match="index 0 has length 1,"):
            call()
    assert list(gallery) == list("ace")


def test_a_random_funnel_gets_fresh_noise(tmp_path):
    gallery = Gallery(tmp_path / "people.db", write_funnel(tmp_path / "funnel.onnx", 4, noise=0.2))
    gallery.enrol("ada", faces(1))
    assert 0.8 < gallery.verify("ada", faces(1)).score != gallery.verify("ada", faces(1)).score


def test_another_funnel_is_refused_and_none_is_needed_to_delete(gallery, store, tmp_path):
    gallery.enrol("ada", faces(1))
    with pytest.raises(GalleryError, match="another funnel"):
        Gallery(store, write_funnel(tmp_path / "other.onnx", 2))
    without = Gallery(store)
    with pytest.raises(GalleryError, match="need the gallery's funnel"):
        without.identify(faces(1))
    without.delete("ada")
    assert len(gallery) == 0


def test_only_a_funnel_starts_a_gallery(store, tmp_path):
    with pytest.raises(GalleryError, match="no gallery"):
        Gallery(store)
    (tmp_path / "text.onnx").write_text("no graph")
    for funnel in (tmp_path, tmp_path / "text.onnx"):
        with pytest.raises(GalleryError, match="dvpf export"):
            Gallery(store, funnel)
    assert not (tmp_path / "people.db").exists()
