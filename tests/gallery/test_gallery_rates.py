"""A gallery decides only at a threshold that measurements support, and pools only photos of one person."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dvpf_gallery import Gallery, GalleryError, GalleryWarning
from dvpf_gallery.thresholds import NOTHING_FOUND, Evidence, Finding, Impostors, errors_supporting, trials_needed
from gallery_support import WIDTH, faces, photos_of, write_funnel

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
BOTH_FUNNELS = pytest.mark.parametrize("blocks", [0, 4])
FITTED = Evidence(Impostors({1e-4: 0.4, 1e-2: 0.2}, mean=0.0, deviation=0.1, pairs=10**5))


@given(st.floats(1e-7, 0.5), st.integers(0, 10**6))
def test_the_errors_allowed_are_those_of_a_poisson_bound(rate, trials):
    errors = errors_supporting(rate, trials)
    assert stats.poisson.cdf(errors, rate * trials) <= 0.1 + 1e-6 < stats.poisson.cdf(errors + 1, rate * trials) + 2e-6
    assert (errors >= 0) == (trials >= trials_needed(rate))


@pytest.mark.parametrize(
    ("evidence", "rate", "own", "expected"),
    [
        (FITTED, 1e-3, NOTHING_FOUND, 0.3 + 6 * 0.1 / 10),
        (FITTED, 1e-3, Finding(value=0.1, trials=3, is_enough=False, mean=0.2), 0.3 + 1.25 * 0.2),
        (FITTED, 1e-3, Finding(value=0.7, trials=3, is_enough=False, mean=0.0), 0.7),
        (FITTED, 1e-3, Finding(value=0.25, trials=10**5), 0.3),
        (FITTED, 1e-3, Finding(value=0.33, trials=10**5), 0.33),
        (FITTED, 1e-5, Finding(value=0.33, trials=10**6), 0.4),
        (FITTED, 1e-5, Finding(value=0.33, trials=3, is_enough=False), None),
        (Evidence(), 0.1, NOTHING_FOUND, None),
        (Evidence(audited={1e-2: 0.5}), 1e-3, Finding(value=0.33, trials=10**5), 0.5),
        (Evidence(audited={1e-2: 0.5}), 1e-3, NOTHING_FOUND, None),
    ],
)
def test_the_strictest_measurement_holds_if_any_supports_the_rate(evidence, rate, own, expected):
    assert evidence.threshold(rate, own, width=100, gain=1) == pytest.approx(expected)


@pytest.mark.slow
@BOTH_FUNNELS
def test_strangers_match_at_the_rates_asked(in_file):
    people = faces(2000)
    strangers = faces(4000, seed=2)
    in_file.enrol_many(np.tile(np.arange(2000), 2), np.vstack([photos_of(people, 1), photos_of(people, 2)]))
    with warnings.catch_warnings(action="error"):
        alarms = [found[0].match for found in in_file.identify(strangers, top_k=1, false_alarms=0.05)]
        result = in_file.verify(0, people[0], fmr=0.01)
    impostors = [hit.score for found in in_file.identify(strangers[:10], top_k=2000, threshold=1) for hit in found]
    assert 0.025 < np.mean(alarms) < 0.055 and result.match and result.measured
    assert 0.0075 < np.mean(np.array(impostors) > result.threshold) < 0.0115


def test_the_threshold_is_stored_and_renewed_as_the_gallery_grows(gallery, store, funnel, monkeypatch):
    people = faces(1000)
    gallery.enrol_many(range(200), people[:200])
    first = gallery.identify(people[0], false_alarms=0.1)[0][0].threshold
    gallery.enrol_many(range(200, 220), people[200:220])
    with monkeypatch.context() as patch:
        patch.delattr("dvpf_gallery.calibration._search_finding")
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


@BOTH_FUNNELS
@pytest.mark.parametrize(("count", "shared"), [(1, 0), (3, 0), (100, 0), (20, 0.6)])
def test_a_small_gallery_keeps_its_rates_by_the_funnels_scores(in_file, count, shared):
    """`shared` is what all people of this population have in common, and the funnel has not seen."""
    people, strangers = faces(count) + shared, faces(2000, seed=2) + shared
    in_file.enrol_many(range(count), people)
    with warnings.catch_warnings(action="error"):
        alarms = [found[0].match for found in in_file.identify(strangers, top_k=1)]
        result = in_file.verify(0, photos_of(people)[0])
        assert all(found[0].match and found[0].measured for found in in_file.identify(photos_of(people)))
    claims = in_file.identify(strangers[: 20_000 // count], top_k=count, threshold=result.threshold)
    assert np.mean(alarms) <= 0.01 and np.mean([list(map(bool, hits)) for hits in claims]) <= 0.0015
    assert result.match and result.measured


def test_a_gallery_without_evidence_refuses_until_its_own_people_support_the_rate(store, tmp_path):
    gallery = Gallery(store, write_funnel(tmp_path / "funnel.onnx", impostors=None))
    x = faces(461)
    gallery.enrol_many(range(68), x[:68])
    with pytest.raises(GalleryError, match=r"fmr=0\.001.*takes 69 different people.*dvpf export RUN .* --data"):
        gallery.verify(0, x[0])
    assert gallery.info().thresholds == {} and gallery.verify(0, x[0], threshold=0.9)
    gallery.enrol_many(range(68, 460), x[68:460])
    assert gallery.verify(0, x[0])
    for call in (lambda: gallery.identify(x[0]), gallery.calibrate):
        with pytest.raises(GalleryError, match="takes 461 different people, and the gallery holds 460"):
            call()
    gallery.enrol(460, x[460])
    gallery.calibrate()
    assert gallery.identify(x[0])[0][0]


def test_the_store_keeps_the_funnels_scores_for_a_caller_without_the_funnel(gallery, store):
    gallery.enrol_many(range(3), faces(3))
    assert Gallery(store).calibrate() == gallery.identify(faces(1))[0][0].threshold
    with pytest.raises(GalleryError, match="measured down to a false match rate of 1e-05"):
        gallery.verify(0, faces(1), fmr=1e-6)


def test_an_audits_threshold_serves_a_graph_without_impostor_scores_and_is_raised_for_a_template(tmp_path):
    funnel = write_funnel(tmp_path / "funnel.onnx", impostors=None, thresholds={"1e-2": 0.2, "1e-3": 0.3, "1e-4": 0.4})
    gallery = Gallery(tmp_path / "people.db", funnel)
    gallery.enrol_many(["one", "four", "four", "four", "four"], np.eye(WIDTH)[:5], force=True)
    thresholds = [gallery.verify(name, faces(1), fmr=5e-3).threshold for name in ("one", "four")]
    assert [*thresholds, gallery.calibrate()] == pytest.approx(np.array([1, 2, 2]) * (0.3 + 6 / WIDTH))


@BOTH_FUNNELS
def test_a_strangers_photo_is_left_out_wherever_it_comes(gallery):
    ada, bo, cy, stranger = faces(4)
    photos = photos_of(np.stack([stranger, ada, bo, ada, stranger, cy]))
    with pytest.raises(GalleryError, match="nothing tells which is meant"):
        gallery.enrol("ada", [stranger, ada])
    with pytest.warns(GalleryWarning, match="Left out: 2 of 6 photos.*'ada' at index 0 seems to show another person"):
        done = gallery.enrol_many(["ada", "ada", "bo", "ada", "bo", "cy"], iter([photos[:1], photos[1:]]))
    assert (done.photos, done.people) == (4, 3)
    assert [(photo.row, photo.identity) for photo in done.left_out] == [(0, "ada"), (4, "bo")]
    with pytest.raises(GalleryError, match=r"Nothing was enrolled.*force=True"):
        gallery.enrol("cy", [stranger] * 3)
    assert [photo.row for photo in gallery.enrol("cy", [cy, stranger, cy]).left_out] == [1]
    assert gallery.info().photos == 6 and not gallery.identify(stranger)[0][0]
    assert [found[0].identity for found in gallery.identify([ada, bo, cy]) if found[0]] == ["ada", "bo", "cy"]
    assert gallery.enrol("bo", stranger, force=True).left_out == [] and gallery.verify("bo", stranger)


@pytest.mark.slow
@pytest.mark.parametrize("evidence", [{}, {"impostors": None}], ids=["with evidence", "without"])
@pytest.mark.parametrize("in_one_call", [True, False])
def test_few_strangers_are_pooled_even_in_a_population_of_look_alikes(tmp_path, evidence, in_one_call):
    gallery = Gallery(tmp_path / "people.db", write_funnel(tmp_path / "funnel.onnx", **evidence))
    people, strangers = faces(1000) + 0.6, faces(1000, seed=2) + 0.6
    rows = [people, strangers, photos_of(people)]
    for call in [rows] if in_one_call else [rows[:1], rows[1:]]:
        done = gallery.enrol_many(list(range(1000)) * len(call), np.vstack(call))
    first_stranger = 1000 * in_one_call
    assert len(done.left_out) >= 978 and all(0 <= photo.row - first_stranger < 1000 for photo in done.left_out)


@pytest.mark.parametrize("repeats", [1, 60])
def test_one_photo_that_is_like_both_does_not_join_two_people(in_file, repeats):
    x = np.eye(WIDTH)[::-1] + 1e-6
    rows = np.tile([x[1], x[1], x[1], x[2], x[2], 1.2 * x[1] + x[2]], (repeats, 1))
    order = np.random.default_rng(0).permutation(len(rows))
    for _ in ("a new person", "an enrolled one"):
        left_out = [order[photo.row] % 6 for photo in in_file.enrol("ada", rows[order]).left_out]
        assert sorted(left_out) == [3] * repeats + [4] * repeats


@pytest.mark.parametrize("blocks", [0])
def test_one_face_under_two_names_is_named_and_leaves_a_small_gallerys_thresholds_alone(in_file):
    x = np.eye(WIDTH)
    in_file.enrol_many(range(5), x[:5])
    before = [in_file.verify(1, x[1]).threshold, in_file.calibrate()]
    in_file.enrol("again", x[0] + x[9])
    with pytest.warns(GalleryWarning, match="such as 0 and 'again' \\(0.71\\)"):
        assert [in_file.verify(1, x[1]).threshold, in_file.calibrate()] == pytest.approx(before, abs=0.01)
    in_file.enrol("third", x[0] + 0.9 * x[9] + x[10] / 2)  # three who are alike may be a family
    assert in_file.verify(1, x[1]).threshold > 0.69


def test_without_any_evidence_only_an_unmistakable_photo_is_pooled(tmp_path):
    gallery = Gallery(tmp_path / "people.db", write_funnel(tmp_path / "funnel.onnx", impostors=None))
    x = np.eye(WIDTH)
    gallery.enrol("ada", x[0])
    assert [photo.row for photo in gallery.enrol("ada", [x[0] + 2 * x[1], x[0] + x[2]]).left_out] == [0]


def test_a_deletion_leaves_the_stored_scores_as_they_are(tmp_path):
    store = tmp_path / "people.db"
    newer = write_funnel(tmp_path / "newer.onnx", thresholds={"1e-2": 0.9})
    Gallery(store, newer).enrol_many(range(3), faces(3))
    Gallery(store, write_funnel(tmp_path / "older.onnx", thresholds={"1e-2": 0.1})).delete(0)
    assert Gallery(store).calibrate() == 0.9
