import argparse
import os

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from transformers import AutoModel

import dvpf
from dvpf.commands import embed as embed_command
from dvpf.data import images
from dvpf.data.readers import read_table
from dvpf.faces import embedding
from dvpf.faces.alignment import TEMPLATE, align
from dvpf.faces.backbones import load_embedder, load_trainable_backbone
from dvpf.faces.checkpoints import convert_checkpoint
from dvpf.models.backbone import Backbone, BackboneConfig
from support import TINY, pictures, save_photo


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    Backbone(
        BackboneConfig(family="timm", architecture="test_resnet", image_size=[32, 32], output_dim=96)
    ).save_pretrained(folder)
    return folder


def published_name(key, family):
    """Our name for a weight of iResNet-18 -> its name in that family's checkpoints."""
    layer, *rest = key.split(".")
    if layer in ("stem", "embedding"):
        names = {
            ("arcface", "stem"): ["conv1", "bn1", "prelu"],
            ("arcface", "embedding"): ["bn2", None, "fc", "features"],
            ("adaface", "stem"): ["input_layer.0", "input_layer.1", "input_layer.2"],
            ("adaface", "embedding"): ["output_layer.0", None, "output_layer.3", "output_layer.4"],
        }
        return f"{names[family, layer][int(rest[0])]}.{rest[1]}"
    stage, (block, path, index, tensor) = int(layer[-1]), rest
    if family == "adaface":
        return f"body.{2 * stage - 2 + int(block)}.{'res' if path == 'residual' else 'shortcut'}_layer.{index}.{tensor}"
    part = ["bn1", "conv1", "bn2", "prelu", "conv2", "bn3"][int(index)] if path == "residual" else f"downsample.{index}"
    return f"layer{stage}.{block}.{part}.{tensor}"


@pytest.mark.parametrize(
    ("family", "prefix", "red_channel"), [("arcface", "", 0), ("adaface", "model.", 2), ("adaface", "model.net.", 0)]
)
def test_checkpoints_load_and_red_arrives_in_the_trained_channel(tmp_path, family, prefix, red_channel):
    source = Backbone(BackboneConfig(family=family, architecture="iresnet18", output_dim=8)).trunk.network.eval()
    weights = {prefix + published_name(key, family): value for key, value in source.state_dict().items()}
    path = tmp_path / ("model.safetensors" if "net." in prefix else "model.ckpt")
    if "net." in prefix:
        save_file(weights, path)
    else:
        lightning = {
            "state_dict": {**weights, "head.kernel": torch.zeros(2)},
            "hyper_parameters": argparse.Namespace(lr=1),
        }
        torch.save(lightning if prefix else weights, path)
    red, expected = torch.zeros(1, 3, 112, 112), -torch.ones(1, 3, 112, 112)
    red[:, 0], expected[:, red_channel] = 1, 1
    torch.testing.assert_close(convert_checkpoint(path)(red), source(expected), atol=1e-4, rtol=1e-4)
    save_photo(tmp_path / "photos/a.png", size=(250, 250))
    with pytest.warns(dvpf.DvpfWarning, match="without alignment"):
        dvpf.embed(tmp_path / "photos", tmp_path / "x.npz", backbone=path)
    assert load_trainable_backbone(path, "stage2", None)[0].config.output_dim == 128


def test_code_in_a_checkpoint_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"state_dict": {}, "extra": Trap()}, tmp_path / "model.ckpt")
    with pytest.raises(dvpf.DvpfError, match=r"model\.ckpt"):
        convert_checkpoint(tmp_path / "model.ckpt")
    assert not (tmp_path / "sprung").exists()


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


def test_an_onnx_face_model_gets_rgb_from_minus_one_to_one(tmp_path):
    network = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).eval()
    torch.onnx.export(network, (torch.zeros(1, 3, 112, 112),), tmp_path / "face.onnx", verbose=False)
    red = np.zeros((2, 3, 112, 112), np.uint8)
    red[:, 0] = 255
    np.testing.assert_allclose(load_embedder(tmp_path / "face.onnx").forward(red), [[1, -1, -1]] * 2, atol=1e-5)


def test_the_backbone_is_recorded_and_a_mismatch_reported(tmp_path, backbone):
    other = AutoModel.from_pretrained(backbone)
    other.trunk.network.bn1.bias.data += 1
    other.save_pretrained(tmp_path / "other")
    for name, source in (("a", backbone), ("b", tmp_path / "other")):
        dvpf.embed(pictures(), tmp_path / f"{name}.parquet", backbone=source)
    funnel = dvpf.train(tmp_path / "a.parquet", "color", recipe=TINY)
    assert funnel.config.provenance["backbone"]["architecture"] == "test_resnet"
    with pytest.raises(dvpf.DvpfError, match="embedded by other"):
        dvpf.apply(funnel, tmp_path / "b.parquet")


@pytest.mark.parametrize("model", ["dispf", "genpf"])
def test_fine_tuning_starts_from_the_backbone_and_saves_all_of_it(tmp_path, backbone, model):
    options = {"model": model, "backbone": backbone, "backbone_layer": "layer2", "recipe": TINY}
    funnel = dvpf.train(pictures(), "color", output_dir=tmp_path, **options)
    before, after = AutoModel.from_pretrained(backbone).trunk.network, funnel.features[0].network
    assert 0 < (before.bn1.weight - after.bn1.weight).abs().max() < 0.01 and not hasattr(after, "layer3")
    assert (before.conv1[0].weight - after.conv1[0].weight).abs().max() < 0.01
    assert AutoModel.from_pretrained(tmp_path)(torch.rand(2, 3, 50, 40)).z.shape == (2, 4)


def test_a_timm_model_by_name_equals_timms_own_output():
    import timm

    try:
        reference = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    except Exception as error:
        pytest.skip(f"needs timm/resnet18.a1_in1k from the Hub: {error}")
    photo = Image.fromarray(pictures(1, 256)["image"][0].transpose(1, 2, 0)).resize((224, 224))
    transform = timm.data.create_transform(**{**timm.data.resolve_model_data_config(reference), "crop_pct": 1.0})
    ours = load_embedder("timm/resnet18.a1_in1k").forward(np.array(photo).transpose(2, 0, 1)[None])
    np.testing.assert_allclose(ours, reference(transform(photo)[None]).detach(), atol=1e-3)
