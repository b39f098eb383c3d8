import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import dvpf
from dvpf.commands import embed as embed_command
from dvpf.data.formats import images
from dvpf.data.readers import read_table
from dvpf.faces import embedding
from dvpf.faces.alignment import TEMPLATE, align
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
