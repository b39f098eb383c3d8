"""Which files of a folder are photos, and what is left of a picture of more than 8 bits."""

import io
import os

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import dvpf
from dvpf.data.importers import images
from dvpf.data.importers.images import PhotoFolder
from support import save_photo

RAMP = np.linspace(0, 1, 1024).reshape(32, 32)


def corner(pixels):
    return pixels[:, :, 0, 0]


def sorted_out(folder):
    photos = PhotoFolder(folder)
    names = [path.relative_to(folder).as_posix() for path in photos.files]
    return names, {one.file: one.reason for one in photos.left_out}


def saved(pixels, kind="TIFF"):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def test_whatever_pillow_opens_is_a_photo_and_every_other_file_has_its_reason(tmp_path):
    folder = tmp_path / "photos"
    litter = {
        "ann/@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg": "a thumbnail",
        "#recycle/1.jpg": "in a recycle bin",
        "$Recycle.Bin/S-1/1.jpg": "in a recycle bin",
        "@Recently-Snapshot/GMT+01/1.jpg": "in a snapshot",
        "__MACOSX/1.jpg": "a system file",
        "ann/._1.jpg": "hidden",
        "made/sheet.png": "written by dvpf",
    }
    for name in [*litter, "@ann/1.png", "album.jpg/1.png"]:
        save_photo(folder / name)
    kinds = {"a.jfif": "JPEG", "b.AVIF": "AVIF", "c.jp2": "JPEG2000", "d": "PNG", "e.jpg_large": "JPEG", "f.sgi": "SGI"}
    for name, kind in {**kinds, "raw.NEF": "TIFF", "drawing.eps": "EPS"}.items():
        Image.new("RGB", (112, 112), "red").save(folder / name, kind)
    (folder / "made/generation.json").write_text('{"format_version": 1}')
    (folder / "notes.txt").write_text("P1 is the first person")
    with pytest.warns(dvpf.DvpfWarning, match="Left out 11 of the files.*in a recycle bin: 2"):
        summary = dvpf.embed(folder, tmp_path / "x.parquet", backbone=corner)
    found = pd.read_parquet(tmp_path / "x.parquet")
    assert set(found.file) == {*kinds, "@ann/1.png", "album.jpg/1.png"} and summary["skipped"] == []
    assert all(vector[0] > 0 > vector[1] for vector in found.embedding)
    reasons = litter | dict.fromkeys(["notes.txt", "drawing.eps"], "not an image that Pillow opens")
    reasons |= {"raw.NEF": "a camera's raw file (export it as JPEG)", "made/generation.json": "written by dvpf"}
    assert {one["file"]: one["reason"] for one in summary["left_out"]} == reasons
    assert len(pd.read_csv(tmp_path / "x.parquet.skipped.csv")) == 11


def test_linked_folders_are_read_once(tmp_path):
    for name in ("photos/bo/1.png", "disk/1.png", "beside.png"):
        save_photo(tmp_path / name)
    links = {"ann": "../disk", "alias": "bo", "bo/root": "..", "up": "..", "self": "self", "../disk/back": "../photos"}
    for name, target in links.items():
        (tmp_path / "photos" / name).symlink_to(target)
    os.mkfifo(tmp_path / "photos/pipe")
    names, left_out = sorted_out(tmp_path / "photos")
    assert names == ["ann/1.png", "bo/1.png"]
    assert left_out.keys() == {"alias", "bo/root", "up", "self", "ann/back", "pipe"}


def test_a_huge_snapshot_is_not_listed_to_its_end(tmp_path):
    (tmp_path / "#snapshot").mkdir()
    for number in range(10_003):
        (tmp_path / f"#snapshot/{number}.png").touch()
    left_out = sorted_out(tmp_path)[1]
    assert len(left_out) == 10_001 and "uncounted" in left_out["#snapshot"]


def test_heic_names_its_extra_and_is_embedded_once_that_is_installed(tmp_path, monkeypatch):
    pytest.importorskip("pillow_heif")
    formats = images.readable_formats()
    save_photo(tmp_path / "photos/IMG_1.HEIC", size=(112, 112))
    with monkeypatch.context() as patch:
        patch.setattr(Image, "ID", [name for name in formats if name != "HEIF"])
        with pytest.raises(dvpf.DvpfError, match=r"pip install .*heic"):
            dvpf.embed(tmp_path / "photos", tmp_path / "x.parquet", backbone=corner)
    assert dvpf.embed(tmp_path / "photos", tmp_path / "x.parquet", backbone=corner)["rows"] == 1


@given(
    kind=st.sampled_from([np.uint16, np.int32, np.float32]),
    black=st.integers(0, 30_000),
    span=st.integers(64, 35_000),
    unit=st.sampled_from([1, -1e-4, 1e-4]),
)
def test_deep_grey_keeps_its_contrast(kind, black, span, unit):
    values = ((black + span * RAMP) * (unit if kind is np.float32 else 1)).astype(kind)
    grey = np.asarray(images.decode(saved(values)))[..., 0]
    assert np.ptp(grey) >= 63 and np.corrcoef(grey.ravel(), values.ravel())[0, 1] > 0.99


@pytest.mark.parametrize(("kind", "white"), [(np.uint16, 65_535), (np.uint16, 255), (np.float32, 1), (np.float32, 255)])
def test_deep_grey_that_uses_its_scale_equals_the_8_bit_picture(kind, white):
    grey = (40 + 150 * RAMP).round()
    assert np.array_equal(np.asarray(images.decode(saved((grey * (white / 255)).astype(kind))))[..., 0], grey)


def test_a_hot_or_missing_pixel_does_not_set_the_range():
    values = (1000 * RAMP).astype(np.float32)
    values[0, :2] = 65_535, np.nan
    grey = np.asarray(images.decode(saved(values)))[..., 0]
    assert grey[0, :2].tolist() == [255, 0] and grey[16, 0] == pytest.approx(127, abs=2)


@pytest.mark.parametrize("ending", [".png", ".tif", ".ppm"])
def test_deep_colour_is_refused_where_8_bits_would_flatten_it(ending):
    def encoded(white):
        return cv2.imencode(ending, np.stack([white * RAMP] * 3, 2).astype(np.uint16))[1].tobytes()

    assert np.ptp(np.asarray(images.decode(encoded(65_535)))) == 255
    with pytest.raises(dvpf.DvpfError, match="16-bit"):
        images.decode(encoded(1023))


def test_floating_point_colour_is_refused_by_name():
    with pytest.raises(dvpf.DvpfError, match="floating-point"):
        images.decode(cv2.imencode(".tif", np.ones((8, 8, 3), np.float32))[1].tobytes())
