"""A gallery behind a funnel that was fitted on some of its people."""

import numpy as np
import pytest

from dvpf_gallery import Fitted, Gallery, GalleryError, GalleryWarning
from dvpf_gallery.scores import unit
from gallery_support import WIDTH, faces, fitted_on, photos_of, write_funnel

PEOPLE = faces(10)


@pytest.fixture
def funnel(tmp_path):
    return write_funnel(tmp_path / "funnel.onnx", **fitted_on(PEOPLE[:8]))


def test_only_the_very_rows_of_the_fit_count_as_fitted(gallery, store):
    gallery.enrol_many(range(4), PEOPLE[:4].astype(np.float64).tolist())
    gallery.enrol(3, photos_of(PEOPLE)[3])
    gallery.enrol("from another photo", photos_of(PEOPLE)[4])
    gallery.enrol("embedded again", np.nextafter(PEOPLE[5], 9))
    gallery.enrol("released", PEOPLE[6, ::-1], released=True)
    gallery.enrol("later", PEOPLE[9])
    assert Gallery(store).info().fitted == Fitted(share=3 / 8, people=3, partly=1, unknown=4, absent=4)
    gallery.enrol("from another photo", PEOPLE[4])
    gallery.enrol("later", photos_of(PEOPLE)[9])
    assert gallery.info().fitted == Fitted(share=3 / 8, people=3, partly=2, unknown=3, absent=3)


def test_a_deleted_person_is_counted_as_a_trace_until_enrolled_again(gallery, store):
    gallery.enrol_many(range(10), PEOPLE)
    without_funnel = Gallery(store)
    with pytest.warns(GalleryWarning, match="fitted on this person, so it still holds a trace.*dvpf gallery move"):
        without_funnel.delete(0)
    with pytest.warns(GalleryWarning, match="may still hold a trace of this person"):
        without_funnel.delete(9)
    with pytest.warns(GalleryWarning, match="fitted on 1 of those deleted.*may of the others"):
        without_funnel.delete_many([1, 8])
    assert gallery.info().fitted == Fitted(share=1, people=6, partly=0, unknown=0, absent=2)
    gallery.enrol(0, PEOPLE[0])
    assert gallery.info().fitted.absent == 1


def test_a_graph_without_its_rows_knows_nobody_and_a_damaged_one_is_refused(tmp_path):
    stated = fitted_on(PEOPLE)
    gallery = Gallery(tmp_path / "people.db", write_funnel(tmp_path / "a.onnx", enrolled=stated["enrolled"]))
    gallery.enrol_many(range(10), PEOPLE)
    assert gallery.info().fitted == Fitted(share=0, people=0, partly=0, unknown=10, absent=10)
    for damage in ({"enrolled_rows": "AAAA"}, {"enrolled": {"people": "many"}}):
        with pytest.raises(GalleryError, match="does not describe a funnel"):
            Gallery(tmp_path / "people.db", write_funnel(tmp_path / "b.onnx", **stated | damage))


def test_later_people_keep_the_rates_although_fitted_rows_score_lower(tmp_path):
    """New rows crowd into half of the dimensions, and fitted rows fill them all."""
    fitted, new = faces(1200), faces(3500, seed=1) * (np.arange(WIDTH) < WIDTH // 2)
    later, strangers = new[:500], new[500:]
    gallery = Gallery(tmp_path / "people.db", write_funnel(tmp_path / "funnel.onnx", **fitted_on(fitted)))
    gallery.enrol_many(range(1700), np.vstack([fitted, later]))
    for person, rows in ((0, fitted), (1699, later)):
        threshold = gallery.verify(person, strangers[0], fmr=1e-3).threshold
        assert 1e-4 < (unit(strangers) @ unit(rows).T > threshold).mean() < 1.1e-3
    assert np.mean([hits[0].match for hits in gallery.identify(strangers, top_k=1, false_alarms=0.05)]) < 0.055
