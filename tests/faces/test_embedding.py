from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import dvpf
from dvpf.commands import embed as embed_command
from dvpf.data.importers import images
from dvpf.data.readers import read_table
from dvpf.faces import embedding
from dvpf.faces.detection import TEMPLATE, align
from onnx_stand_in import save_mean_colour
from published_stand_ins import BrightSquares
from support import save_photo


@pytest.mark.parametrize("scale", [1.5, 6])
def test_alignment_brings_landmarks_to_the_template(scale):
    turned = (TEMPLATE @ [1, 1j]) * scale * np.exp(0.4j) + 60 * scale
    points, photo = np.stack([turned.real, turned.imag], 1), Image.new("RGB", (int(200 * scale),) * 2)
    for point in points:
        ImageDraw.Draw(photo).circle(tuple(point), 3 * scale, fill="white")
    crop = np.asarray(align(photo, points, (112, 112)))[..., 0]
    ys, xs = np.nonzero(crop > 128)
    for target in TEMPLATE:
        near = np.hypot(xs - target[0], ys - target[1]) < 8
        assert (xs[near].mean(), ys[near].mean()) == pytest.approx(tuple(target), abs=0.8)


def test_photos_of_every_mode_come_out_as_upright_rgb(tmp_path, monkeypatch):
    grey = Image.new("RGB", (8, 4), (120, 120, 120))
    for mode, suffix in (("L", "png"), ("RGBA", "png"), ("CMYK", "jpg")):
        grey.convert(mode).save(tmp_path / f"a.{suffix}")
        assert np.asarray(images.decode(tmp_path / f"a.{suffix}")) == pytest.approx(np.asarray(grey), abs=2)
    Image.fromarray(np.full((4, 8), 120 * 257, np.uint16)).save(tmp_path / "deep.png")
    assert np.array_equal(images.decode(tmp_path / "deep.png"), grey)
    exif = Image.Exif()
    exif[0x0112] = 6
    grey.save(tmp_path / "turned.jpg", exif=exif)
    assert images.decode(tmp_path / "turned.jpg").size == (4, 8)
    monkeypatch.setattr(images, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(dvpf.DvpfError, match="more than 10 pixels"):
        images.decode(tmp_path / "turned.jpg")


@pytest.fixture
def album(tmp_path):
    for number in range(6):
        save_photo(tmp_path / f"photos/{number}.png", (40 * number, 0, 0), (112, 112))
    pd.DataFrame({"file": [f"{n}.png" for n in range(5, -1, -1)], "n": range(5, -1, -1)}).to_csv(
        tmp_path / "labels.csv"
    )
    return tmp_path


def test_skipped_images_are_listed_and_labels_stay_aligned(album, backbone):
    marks = pd.DataFrame([TEMPLATE.ravel()] * 6, columns=[f"{axis}{n}" for n in range(1, 6) for axis in "xy"])
    marks.assign(file=[f"{n}.png" for n in range(6)]).drop(3).to_csv(album / "marks.csv", sep=";", decimal=",")
    options = {"backbone": backbone, "labels": album / "labels.csv"}
    dvpf.embed(album / "photos", album / "all.parquet", **options)
    (album / "photos/1.png").write_bytes(b"not an image")
    dvpf.embed(album / "photos", album / "some.npy", landmarks=album / "marks.csv", **options)
    skipped = pd.read_csv(album / "some.npy.skipped.csv")
    assert skipped.file.tolist() == ["1.png", "3.png"] and skipped.reason[1] == "no face found"
    some = read_table(album / "some.npy", labels=album / "some.npy.labels.csv")
    assert some.column("n").to_pylist() == ["0", "2", "4", "5"]
    np.testing.assert_allclose(some.load(), read_table(album / "all.parquet").load()[[0, 2, 4, 5]], atol=1e-4)


def test_embedding_resumes_and_notices_a_changed_image(album, backbone, monkeypatch):
    monkeypatch.setattr(embedding, "CHUNK_IMAGES", 2)
    starts = []

    def counting(embedder, cropper, start, *rest):
        starts.append(start)
        if len(starts) == 3:
            raise KeyboardInterrupt
        return embedding.embed_chunk(embedder, cropper, start, *rest)

    monkeypatch.setattr(embed_command, "embed_chunk", counting)
    with pytest.raises(KeyboardInterrupt):
        dvpf.embed(album / "photos", album / "x.parquet", backbone=backbone)
    save_photo(album / "photos/2.png", (0, 255, 0))
    assert dvpf.embed(album / "photos", album / "x.parquet", backbone=backbone)["rows"] == 6
    assert starts == [0, 2, 4, 2, 4] and not list(album.glob(".dvpf*"))


def corner(pixels):
    return pixels[:, :, 0, 0]


def test_a_function_is_a_backbone_with_mirror_fusion_and_lengths(tmp_path):
    crops = np.random.default_rng(0).integers(256, size=(4, 3, 112, 112), dtype=np.uint8)
    options = {"mirror": True, "keep_length": True, "pixel_range": (0, 255)}
    dvpf.embed({"image": crops}, tmp_path / "x.parquet", backbone=corner, **options)
    np.testing.assert_allclose(read_table(tmp_path / "x.parquet").load(), crops[:, :, 0, [0, -1]].mean(2), atol=1e-3)


def test_images_that_come_out_alike_are_reported(album):
    with pytest.warns(dvpf.DvpfWarning, match="nearly alike"):
        dvpf.embed(album / "photos", album / "x.parquet", backbone=lambda pixels: corner(pixels) + 10)


def test_a_face_model_is_refused_as_the_detector(album):
    with pytest.raises(dvpf.DvpfError, match="not a YuNet"):
        dvpf.embed(album / "photos", album / "x.npz", backbone=corner, detector=save_mean_colour(album / "face.onnx"))


def test_folders_name_people(tmp_path):
    for name in ("ann/1.png", "ann/2.png", "bo/1.png"):
        save_photo(tmp_path / "photos" / name, size=(112, 112))
    dvpf.embed(tmp_path / "photos", tmp_path / "x.parquet", backbone=corner, person_folders=True)
    assert pd.read_parquet(tmp_path / "x.parquet").identity.tolist() == ["ann", "ann", "bo"]


@pytest.mark.slow
@pytest.mark.parametrize(("faces", "expected"), [("central", [1]), ("largest", [0]), ("all", [0, 1, 2]), ("skip", [])])
def test_faces_of_any_size_are_found_in_a_large_photo(tmp_path, monkeypatch, faces, expected):
    monkeypatch.setattr("cv2.FaceDetectorYN", SimpleNamespace(create=lambda *_: BrightSquares()))
    squares, photo = np.array([(50, 100, 900), (1800, 1300, 400), (3500, 2800, 40)]), Image.new("RGB", (4032, 3024))
    for left, top, side in squares:
        photo.paste("white", (left, top, left + side, top + side))
    save_photo(tmp_path / "photos/single.png", "white", (100, 100))
    photo.save(tmp_path / "photos/group.jpg")
    (tmp_path / "yunet.onnx").touch()
    with pytest.warns(dvpf.DvpfWarning, match="skipped" if faces == "skip" else "1 photos show several faces"):
        dvpf.embed(
            tmp_path / "photos", tmp_path / "x.parquet", backbone=corner, detector=tmp_path / "yunet.onnx", faces=faces
        )
    found = pd.read_parquet(tmp_path / "x.parquet")
    assert found.face_count.tolist() == [3] * len(expected) + [1]
    np.testing.assert_allclose(found[["face_left", "face_top", "face_width"]][:-1], squares[expected], atol=10)


class PrefersUpright(BrightSquares):
    """A face is a square that is green at the top. Like YuNet, this finds it in any turn, with a lower score."""

    def __init__(self, upright_score):
        self.upright_score = upright_score

    def detect(self, pixels):
        rows = super().detect(pixels)[1]
        for row in () if rows is None else rows:
            left, top, width, height = row[:4].astype(int)
            corners = pixels[top + height // 4, [left + width // 4, left + 3 * width // 4], 1]
            row[14] = self.upright_score if corners.min() > 128 else 0.82
        return 1, rows


@pytest.mark.parametrize("upright_score", [0.95, 0.91, 0.85])
def test_a_rotated_photo_is_turned_upright_or_skipped(tmp_path, monkeypatch, upright_score):
    monkeypatch.setattr("cv2.FaceDetectorYN", SimpleNamespace(create=lambda *_: PrefersUpright(upright_score)))
    photo = Image.new("RGB", (120, 160))
    photo.paste("blue", (20, 30, 100, 110))
    photo.paste("cyan", (20, 30, 100, 70))
    (tmp_path / "photos").mkdir()
    for angle in (0, 90, 180, 270):
        photo.rotate(angle, expand=True).save(tmp_path / f"photos/{angle}.png")
    (tmp_path / "yunet.onnx").touch()
    options = {"backbone": lambda pixels: pixels[:, 1, ::16, ::16], "detector": tmp_path / "yunet.onnx"}
    with pytest.warns(dvpf.DvpfWarning, match="rotated"):
        skipped = dvpf.embed(tmp_path / "photos", tmp_path / "x.parquet", **options)["skipped"]
    found = pd.read_parquet(tmp_path / "x.parquet")
    assert found.photo_turn.tolist() == ([0] if upright_score == 0.85 else [0, 270, 180, 90])
    assert len(found) + len(skipped) == 4 and all(np.array_equal(row, found.embedding[0]) for row in found.embedding)
