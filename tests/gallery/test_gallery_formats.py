"""Galleries, graphs and funnels as each release stored them. The fixtures are synthetic, and never regenerated."""

import json

import numpy as np
import pytest
from transformers import AutoModel

import dvpf
from dvpf_gallery import Fitted, Gallery, GalleryError, GalleryWarning, Move, NotEnrolledError
from gallery_support import restore, write_funnel
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::dvpf_gallery.GalleryWarning")
FIXTURES = ROOT / "tests/fixtures"


def test_a_newer_format_is_refused(store, tmp_path, monkeypatch):
    funnel = write_funnel(tmp_path / "funnel.onnx")
    Gallery(store, funnel)
    monkeypatch.setattr("dvpf_gallery.stores.records.FORMAT_VERSION", 1)
    with pytest.raises(GalleryError, match=r"has format 3.*Upgrade"):
        Gallery(store, funnel)


def test_a_store_of_format_1_opens_whole_and_is_upgraded_by_the_first_write(store):
    folder = FIXTURES / "format_3/gallery"
    restore(folder, store)
    expected = np.load(folder / "expected.npz")
    gallery = Gallery(store, folder / "funnel.onnx")
    assert set(gallery) == {"Ada", "Zoë", 2**60 + 1, *range(3, 11)} and gallery.info().photos == 22
    assert gallery.info().thresholds == {"false_alarms=0.5": pytest.approx(expected["threshold"])}
    with pytest.raises(GalleryError, match=r"dvpf export RUN funnel\.onnx --data"):
        gallery.verify("Ada", expected["probes"][0])
    for version in (1, 2):
        hits = gallery.identify(expected["probes"], top_k=2, false_alarms=0.5)
        np.testing.assert_allclose([[hit.score for hit in found] for found in hits], expected["scores"], atol=1e-5)
        assert gallery.info().format_version == version
        gallery.calibrate(0.5)
    gallery.enrol_many(["Ada", "new"], expected["probes"][:2])
    score = gallery.verify("Ada", expected["probes"][1], threshold=0.5).score
    assert score == pytest.approx(expected["after_a_third_photo"], abs=1e-5)


def test_twins_and_guesses_in_a_store_of_format_1(store, cli):
    """It holds one face as 7 and "7", two faces as 8 and "8", an untidy name, and a threshold from five searches."""
    folder = FIXTURES / "format_3/gallery_with_twins"
    restore(folder, store)
    x = np.load(folder / "faces.npy")
    gallery = Gallery(store, folder / "funnel.onnx")
    assert list(gallery) == [7, "7", 8, "8", "Ada\u00a0L "] and gallery.info().thresholds == {}
    with pytest.raises(GalleryError, match="No measurement supports"):
        gallery.identify(x)
    assert all(gallery.verify(name, face, threshold=0.99) for name, face in zip(gallery, x, strict=True))
    with pytest.raises(NotEnrolledError):
        gallery.delete("nobody")
    assert gallery.info().format_version == 1
    assert gallery.enrol_many([8, "8", "Ada L"], x[2:]).photos == 3 and len(gallery) == 5
    with pytest.warns(GalleryWarning, match="Still enrolled under a like name, with another face: 8"):
        gallery.delete_many(["7", "8"])
    assert list(gallery) == [8, "Ada\u00a0L "] and gallery.info().photos == 4 and "8" not in gallery
    assert cli("gallery", "delete", store, 8)[0] == 0 and len(gallery) == 1


def test_a_store_of_format_2_opens_whole_with_its_graph(store):
    folder = FIXTURES / "format_4"
    restore(folder, store)
    expected = json.loads((folder / "expected.json").read_text())
    gallery = Gallery(store, folder / "funnel.onnx")
    assert list(gallery) == ["Ada ", 7, "Zoë"] and "Ada" in gallery
    assert gallery.info().thresholds == pytest.approx(expected["thresholds"])
    best = [hits[0] for hits in gallery.identify(expected["x"])]
    assert [hit.score for hit in best] == pytest.approx(expected["scores"], abs=1e-5) and all(best)


def test_a_store_of_format_2_keeps_its_format_and_can_be_moved(store, tmp_path):
    folder = FIXTURES / "format_4"
    restore(folder, store)
    x = np.float32(json.loads((folder / "expected.json").read_text())["x"])
    gallery = Gallery(store, folder / "funnel.onnx")
    names = [hits[0].identity for hits in gallery.identify(x)]
    gallery.enrol(names[0], x[0])
    gallery.delete(7)
    assert (gallery.info().format_version, gallery.info().fitted) == (2, None)
    new = Gallery(tmp_path / "new.db", folder / "funnel.onnx")
    assert gallery.move_to(new, names, x).missing == [] and set(new) == {"Ada ", "Zoë"}
    with pytest.raises(GalleryError, match="started by an earlier release"):
        new.move_to(gallery, names, x)


def test_a_move_from_format_1_keeps_namesakes_apart_and_a_deleted_one_out(store, tmp_path):
    folder = FIXTURES / "format_3/gallery_with_twins"
    restore(folder, store)
    x = np.load(folder / "faces.npy")
    old, new = (Gallery(place, folder / "funnel.onnx") for place in (store, tmp_path / "new.db"))
    names = list(old)
    assert old.move_to(new, names, x).moved == 5 and old.info().format_version == 1
    assert all(new.verify(name, face, threshold=0.99) for name, face in zip(names, x, strict=True))
    old.delete("8")
    assert old.move_to(new, names, x).deleted == 1 and 8 in new and "8" not in new


def test_a_store_of_format_3_knows_its_fitted_people_and_its_move(store):
    folder = FIXTURES / "format_6/gallery"
    restore(folder, store)
    gallery = Gallery(store, folder / "funnel.onnx")
    assert gallery.info().fitted == Fitted(share=1 / 3, people=1, partly=1, unknown=1, absent=1)
    with Gallery(folder / "old.db") as old:
        assert old.move_to(gallery, [], [], unchecked=True) == Move(0, 3, 0, [], 0, [])
    gallery.enrol("Cy", np.load(folder / "faces.npy")[2])
    assert gallery.info().fitted == Fitted(share=0.5, people=2, partly=1, unknown=1, absent=0)


def test_a_funnel_and_its_stamp_keep_their_evidence():
    folder = FIXTURES / "format_4"
    expected = json.loads((folder / "expected.json").read_text())
    funnel = AutoModel.from_pretrained(folder / "funnel")
    x = np.float32(expected["x"])
    np.testing.assert_allclose(funnel(x).z, expected["z"], atol=1e-4)
    assert (
        funnel.fingerprint() == expected["fingerprint"] and funnel.accepts(x).all() and not funnel.accepts(x / 3).any()
    )
    for gallery, options in ((folder / "released.parquet", {}), (expected["z"], {"funnel": funnel})):
        found = dvpf.search(gallery, expected["z"], **options)
        assert found.threshold[0] == pytest.approx(expected["search_threshold"], abs=1e-5)
