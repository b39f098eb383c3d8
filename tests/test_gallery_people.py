"""Enrolling, verifying, identifying and deleting, alike on both stores."""

import warnings

import numpy as np
import pandas as pd
import pytest

from dvpf_gallery import Gallery, GalleryError, GalleryWarning, NotEnrolledError
from dvpf_gallery.funnel import Funnel
from dvpf_gallery.scores import pooled, scores
from gallery_support import WIDTH, faces, photos_of, write_funnel

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
BOTH_FUNNELS = pytest.mark.parametrize("blocks", [0, 4])


@pytest.fixture
def blocks():
    return 4


@pytest.fixture
def funnel(tmp_path, blocks):
    return write_funnel(tmp_path / "funnel.onnx", blocks)


@pytest.fixture
def gallery(store, funnel):
    with Gallery(store, funnel) as opened:
        yield opened


@pytest.fixture
def in_file(tmp_path, funnel):
    return Gallery(tmp_path / "people.db", funnel)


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
    templates = pooled(release(photos.reshape(-1, WIDTH)).reshape(photos.shape), blocks=blocks)
    expected = scores(release(people[:20]), templates, blocks=blocks)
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
    names = [7, "7", "007", 2**53 + 1, -(2**70), "Ada", "ada", " ada", "é", "e\u0301", "a\0b", "a", "\udcff", "%s"]
    names += ["'; DROP TABLE dvpf_people; --", "名" * 333]
    x = faces(len(names))
    gallery.enrol_many(names, x)
    assert list(gallery) == names == [found[0].identity for found in gallery.identify(x)]
    assert np.int64(7) in gallery and 7.0 not in gallery and None not in gallery
    for bad in (None, 1.5, True, " ", b"ada", "x" * 1001):
        with pytest.raises(GalleryError, match=r"cannot name a person|too long"):
            gallery.enrol(bad, x[0])


@pytest.mark.parametrize("failed", [0, np.nan, np.inf, 1e300])
def test_a_failed_embedding_is_refused_and_nobody_is_enrolled(in_file, failed):
    x = faces(3).astype(float)
    in_file.enrol("ada", x)
    x[2] = failed
    for call in (lambda: in_file.enrol_many(["a", "b", "c"], iter([x[:1], x[1:]])), lambda: in_file.identify(x)):
        with pytest.raises(GalleryError, match="index 2"):
            call()
    assert list(in_file) == ["ada"]


@pytest.mark.parametrize("blocks", [0])
def test_an_import_that_fails_late_leaves_nothing(gallery):
    x = faces(2)
    with pytest.raises(GalleryError, match="cancel out"):
        gallery.enrol_many(["a", "b", "b"], iter([x[:1], np.stack([x[1], -x[1]])]))
    assert list(gallery) == [] and len(gallery) == 0


def test_rows_may_come_as_people_hold_them_and_others_are_explained(in_file):
    x = faces(2)
    in_file.enrol("ada", x[0].tolist())
    for given in (x.astype(">f8"), x.tolist(), pd.Series(list(x)), pd.DataFrame(x), np.asfortranarray(x)):
        assert [found[0].match for found in in_file.identify(given, threshold=0.999)] == [True, False]
    for given in (x[:, :5], x[None], [[1], [1, 2]], "ada.jpg", None, 3.0, x[:0], pd.Series(["a", "b"])):
        with pytest.raises(GalleryError):
            in_file.enrol("bob", given)
    for options in ({"top_k": 0}, {"false_alarms": 1}, {"false_alarms": np.nan}, {"threshold": np.nan}):
        with pytest.raises(GalleryError, match=r"top_k|share|score from"):
            in_file.identify(x, **options)
    with pytest.raises(GalleryError, match="one embedding"):
        in_file.verify("ada", x)
    with pytest.raises(GalleryError, match="not blinded"):
        in_file.enrol("bob", x, released=True)
    assert in_file.verify("ada", x[0]) and not in_file.verify("ada", x[1])


def test_embeddings_on_another_scale_are_refused_or_reported(tmp_path):
    lengths = {"typical": 8, "usual": [5, 12], "accepted": [2, 30]}
    gallery = Gallery(tmp_path / "people.db", write_funnel(tmp_path / "funnel.onnx", lengths=lengths))
    with pytest.raises(GalleryError, match="trained on length 8"):
        gallery.enrol("ada", faces(1) / 8)
    with pytest.warns(GalleryWarning, match="unusual length"):
        gallery.enrol("ada", faces(1) * 2)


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


@BOTH_FUNNELS
def test_strangers_match_at_the_rates_asked(in_file):
    people = faces(2000)
    strangers = faces(4000, seed=2)
    in_file.enrol_many(np.tile(np.arange(2000), 2), np.vstack([photos_of(people, 1), photos_of(people, 2)]))
    with warnings.catch_warnings(action="error"):
        alarms = [found[0].match for found in in_file.identify(strangers, top_k=1, false_alarms=0.05)]
        result = in_file.verify(0, people[0], fmr=0.01)
    impostors = [hit.score for found in in_file.identify(strangers[:10], top_k=2000, threshold=1) for hit in found]
    assert np.mean(alarms) == pytest.approx(0.05, rel=0.3) and result.match and result.measured
    assert np.mean(np.array(impostors) > result.threshold) == pytest.approx(0.01, rel=0.25)


def test_the_threshold_is_stored_and_renewed_as_the_gallery_grows(gallery, store, funnel, monkeypatch):
    people = faces(1000)
    gallery.enrol_many(range(200), people[:200])
    first = gallery.identify(people[0], false_alarms=0.1)[0][0].threshold
    gallery.enrol_many(range(200, 220), people[200:220])
    with monkeypatch.context() as patch:
        patch.delattr("dvpf_gallery.rates.calibrate_search")
        assert Gallery(store, funnel).identify(people[0], false_alarms=0.1)[0][0].threshold == first
    assert gallery.info().thresholds == {"false_alarms=0.1": first}
    gallery.enrol_many(range(220, 1000), people[220:])
    assert gallery.info().thresholds == {}
    assert gallery.identify(people[0], false_alarms=0.1)[0][0].threshold > first + 0.02


@pytest.mark.parametrize("twice", [20, 600])
def test_duplicates_are_named_and_leave_the_threshold_alone(gallery, twice):
    people = faces(600)
    gallery.enrol_many(range(600), people)
    before = gallery.calibrate(0.05)
    gallery.enrol_many([f"again {n}" for n in range(twice)], photos_of(people[:twice]))
    with pytest.warns(GalleryWarning, match=rf"{twice} pairs seem to be of one person, such as (\d+) and 'again \1'"):
        assert gallery.calibrate(0.05) == pytest.approx(before, abs=0.025)
    assert {pair[:2] for pair in gallery.duplicates()} == {(n, f"again {n}") for n in range(twice)}
    assert gallery.verify(0, people[0], fmr=1e-4).threshold < 0.6


def test_a_small_gallery_says_so_every_time_and_stays_strict(in_file):
    people = faces(3)
    in_file.enrol_many(range(3), people)
    for _ in range(2):
        with pytest.warns(GalleryWarning, match="too small for false_alarms=0.01, which takes 500 people.*a guess"):
            hits = [found[0] for found in in_file.identify(faces(1000, seed=2))]
    with pytest.warns(GalleryWarning, match="too small for fmr=0.001.*audit --attach"):
        result = in_file.verify(0, photos_of(people)[0])
    assert sum(map(bool, hits)) <= 10 and not hits[0].measured and result.match and not result.measured


def test_a_small_gallery_verifies_by_the_audits_threshold_raised_for_a_template(tmp_path):
    funnel = write_funnel(tmp_path / "funnel.onnx", thresholds={"1e-2": 0.2, "1e-3": 0.3, "1e-4": 0.4})
    gallery = Gallery(tmp_path / "people.db", funnel)
    gallery.enrol_many(["one", "four", "four", "four", "four"], np.eye(WIDTH)[:5])
    with warnings.catch_warnings(action="error"):
        thresholds = [gallery.verify(name, faces(1), fmr=5e-3).threshold for name in ("one", "four")]
    assert thresholds == pytest.approx([0.3, 0.6])
