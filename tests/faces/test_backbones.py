import argparse
import os
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from transformers import AutoModel

import dvpf
from dvpf.data.stamps import decode_stamp, file_digest, is_same_backbone
from dvpf.data.table import Table, common_stamp
from dvpf.faces import backbones
from dvpf.faces.backbones import convert_checkpoint, embedder_for, load_embedder, load_trainable_backbone
from dvpf.faces.embedding import Pixels
from dvpf.models.backbone import Backbone, BackboneConfig
from dvpf.models.base import fingerprint_of
from onnx_stand_in import save_mean_colour
from support import ROOT, TINY, pictures, save_photo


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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("model", ["dispf", "genpf"])
def test_fine_tuning_starts_from_the_backbone_and_saves_all_of_it(tmp_path, backbone, model):
    options = {"model": model, "backbone": backbone, "backbone_layer": "layer2", "recipe": TINY}
    funnel = dvpf.train(pictures(), "color", output_dir=tmp_path, **options)
    before, after = AutoModel.from_pretrained(backbone).trunk.network, funnel.features[0].network
    assert 0 < (before.bn1.weight - after.bn1.weight).abs().max() < 0.01 and not hasattr(after, "layer3")
    assert (before.conv1[0].weight - after.conv1[0].weight).abs().max() < 0.01
    assert AutoModel.from_pretrained(tmp_path)(torch.rand(2, 3, 50, 40)).z.shape == (2, 4)


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("options", "asked", "expected"),
    [
        ({"scaling": (127.5, 1 / 127.5)}, Pixels(), [1, -1, -1]),
        ({"scaling": (0.5, 2)}, Pixels(), [1, -1, -1]),
        ({"channels_last": True}, Pixels(), [1, -1, -1]),
        ({}, Pixels.parse("0,255", "bgr", None), [0, 0, 255]),
    ],
)
def test_an_onnx_model_gets_the_pixels_that_it_was_made_for(tmp_path, options, asked, expected):
    red = np.zeros((3, 3, 112, 112), np.uint8)
    red[:, 0] = 255
    embedder = load_embedder(save_mean_colour(tmp_path / "face.onnx", **options), asked)
    np.testing.assert_allclose(embedder.forward(red), [expected] * 3, atol=1e-3)


def test_a_loss_is_recorded_only_if_the_name_gives_it(tmp_path):
    losses = [load_embedder(save_mean_colour(tmp_path / f"{name}.onnx")).record["loss"] for name in ("r50", "cosface")]
    assert losses == [None, "cosface"]


@pytest.mark.filterwarnings("ignore")  # torch has deprecated its quantisation
@pytest.mark.parametrize("form", ["plain", "low rank", "quantised"])
def test_edgeface_loads_in_each_released_form(tmp_path, form):
    import timm

    torch.manual_seed(0)
    source = torch.nn.ModuleDict({"model": timm.create_model("edgenext_xx_small", num_classes=16)}).eval()
    if form == "low rank":
        layers = {"linear1": torch.nn.Linear(24, 4, bias=False), "linear2": torch.nn.Linear(4, 96)}
        source.model.stages[0].blocks[0].mlp.fc1 = torch.nn.Sequential(OrderedDict(layers))
        source.model.stages[0].blocks[0].gamma.data.fill_(1)
    if form == "quantised":
        source = torch.ao.quantization.quantize_dynamic(source, {torch.nn.Linear})
    torch.save(source.state_dict(), tmp_path / "edgeface.pt")
    x = torch.rand(2, 3, 112, 112)
    found = convert_checkpoint(tmp_path / "edgeface.pt")(x)
    torch.testing.assert_close(found, source.model(2 * x - 1), atol=0.02 if form == "quantised" else 1e-4, rtol=0)


def trained_behind(record, width):
    return SimpleNamespace(config=SimpleNamespace(provenance={"backbone": record}), input_shape=(width,))


@pytest.mark.slow
def test_magface_gets_its_own_pixels_and_eps_unless_flags_or_an_older_funnel_say_otherwise(tmp_path):
    source = Backbone(BackboneConfig(architecture="iresnet18", output_dim=8)).trunk.network.eval()
    source.stem[1].running_var.fill_(1e-5)  # so that eps matters
    weights = {published_name(key, "arcface"): value for key, value in source.state_dict().items()}
    named = {f"features.module.{key}": value for key, value in weights.items()}
    torch.save({"state_dict": {**named, "fc.weight": torch.zeros(8, 2)}}, path := tmp_path / "00025.pth")
    crops = np.random.default_rng(0).integers(256, size=(1, 3, 112, 112), dtype=np.uint8)
    x = torch.from_numpy(crops) / 255

    def check(embedder, pixels):
        expected = source(pixels).detach()
        np.testing.assert_allclose(embedder.forward(crops), expected, atol=1e-3 * expected.abs().max())
        return embedder.record["fingerprint"]

    as_arcface = {"name": path.name, "fingerprint": fingerprint_of(source.state_dict(), "rgb", with_names=False)}
    with pytest.warns(dvpf.DvpfWarning, match="so it gets those again"):
        assert check(embedder_for(trained_behind(as_arcface, 8), path), 2 * x - 1) == as_arcface["fingerprint"]
    for layer in source.modules():
        layer.eps = 2e-5
    overruled = load_embedder(path, Pixels.parse("0,255", None, None))
    fingerprints = {check(load_embedder(path), x.flip(1)), check(overruled, 255 * x.flip(1)), as_arcface["fingerprint"]}
    assert len(fingerprints) == 3 and overruled.record["pixels"]["range"] == (0, 255)


def test_an_onnx_models_side_files_count_and_older_records_still_match(tmp_path):
    records = []
    for gain in (1, 2):
        (tmp_path / str(gain)).mkdir()
        saving = {"save_as_external_data": True, "location": "face.data", "size_threshold": 0}
        path = save_mean_colour(tmp_path / f"{gain}/face.onnx", gain=gain, **saving)
        records.append(load_embedder(path).record)
    with pytest.raises(dvpf.DvpfError, match="would hide nothing"):
        embedder_for(trained_behind(records[0], 3), path)
    older = {"name": "face.onnx", "fingerprint": file_digest(path)}
    with pytest.warns(dvpf.DvpfWarning, match="only the graph"):
        embedder_for(trained_behind(older, 3), path)
    tables = [Table("rows", 0, {}, stamp={"backbone": record}) for record in (older, *records)]
    assert common_stamp(tables[:2]) == tables[1].stamp
    with pytest.raises(dvpf.DvpfError, match="different backbones"):
        common_stamp(tables)
    stored = decode_stamp((ROOT / "tests/fixtures/format_3/side_file_stamp.json").read_text(), "the fixture")
    assert is_same_backbone(stored["backbone"], {"name": "face.onnx", "fingerprint": "0123456789abcdef"})
    whole = save_mean_colour(tmp_path / "whole.onnx")
    assert load_embedder(whole).record["fingerprint"] == file_digest(whole)


@pytest.mark.parametrize("load", [load_embedder, lambda name: load_trainable_backbone(name, None, None)])
def test_a_hub_id_keeps_its_slash_on_windows(monkeypatch, load):
    class WindowsPath(type(Path())):
        def __str__(self):
            return super().__str__().replace("/", "\\")

    def refuse(source, **_):
        raise OSError(f"asked for {source}")

    monkeypatch.setattr(backbones, "Path", WindowsPath)
    monkeypatch.setattr("timm.create_model", refuse)
    with pytest.raises(dvpf.DvpfError, match=r"asked for hf-hub:timm/resnet18\.a1_in1k"):
        load("timm/resnet18.a1_in1k")
