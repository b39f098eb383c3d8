import copy
import json
import re
import shutil
import warnings

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from huggingface_hub import ModelCard
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModel, pipeline
from transformers.dynamic_module_utils import get_class_from_dynamic_module

import dvpf
from dvpf.data.readers import read_table
from dvpf.inference.loading import load_funnel
from dvpf.models.backbone import Backbone, BackboneConfig
from dvpf.models.blinded_funnel import BlindedFunnel, BlindedFunnelConfig
from dvpf.models.funnel import Funnel, FunnelConfig
from support import ROOT, TINY, pictures

PICTURES = pictures(3, side=40)["image"][:, :, :, :37]


def embedded(folder, backbone, **options):
    """An untrained blinded funnel that records the backbone, and what it releases of `embed`'s vectors."""
    dvpf.embed({"image": PICTURES}, folder / "x.parquet", backbone=backbone, **options)
    table = read_table(folder / "x.parquet")
    torch.manual_seed(0)
    provenance = {"backbone": table.stamp["backbone"]}
    config = BlindedFunnelConfig(input_dim=table.shape[0], latent_dim=8, cells=2, blocks=2, provenance=provenance)
    funnel = BlindedFunnel(config).eval()
    return funnel, dvpf.apply(funnel, folder / "x.parquet", seed=0)


def timm_module(**options):
    torch.manual_seed(0)
    return timm.create_model("test_resnet", **options).eval()


def released(model, x):
    return model(x, seed=0).z.detach().float().numpy()


@pytest.fixture(scope="module")
def trained(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("joined")
    with warnings.catch_warnings(action="ignore"):
        dvpf.embed(pictures(side=32), folder / "x.parquet", backbone=backbone)
        dvpf.train(folder / "x.parquet", "color", recipe=TINY, release="mean", output_dir=folder / "run")
    return folder / "run"


@pytest.fixture
def model(trained, backbone):
    funnel = load_funnel(trained)
    funnel.config.thresholds = {"1e-3": 0.5}
    funnel.record("audit", {"gate": "passed"})
    return funnel.with_backbone(backbone)


@pytest.mark.filterwarnings("ignore:Photos were resized")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("saved", {"mirror": True}),
        ("loaded", {"pixel_range": (0, 2), "channel_order": "bgr"}),
        ("face model", {}),
        ("face model", {"keep_length": True}),
        ("timm folder", {}),
        ("timm module", {}),
        ("timm module with a classifier", {"channel_order": "bgr"}),
        ("timm module that embedded by name", {}),
    ],
)
def test_z_is_what_embed_and_then_the_funnel_give(tmp_path, backbone, kind, options):
    source = given = backbone if kind == "saved" else AutoModel.from_pretrained(backbone)
    if kind == "face model":
        source = given = Backbone(BackboneConfig(architecture="iresnet18", last_layer="stem", output_dim=64))
    elif kind.startswith("timm"):
        source = given = timm_module(num_classes=0 if kind == "timm module" else 7)
    if kind in ("timm folder", "timm module that embedded by name"):
        timm.models.save_for_hf(given, source := tmp_path / "timm", safe_serialization=True)
        given = source if kind == "timm folder" else given
    funnel, expected = embedded(tmp_path, source, **options)
    funnel.with_backbone(given).save_pretrained(tmp_path / "model")
    model = AutoModel.from_pretrained(tmp_path / "model")
    assert type(model) is dvpf.FunnelWithBackbone and model.fingerprint() == funnel.fingerprint()
    np.testing.assert_allclose(released(model, PICTURES), expected, atol=2e-5)
    np.testing.assert_allclose(released(model, PICTURES / 255), expected, atol=2e-3)  # `embed` rounds to 8 bits
    release = pipeline("privacy-funnel", model=tmp_path / "model", device="cpu")
    np.testing.assert_allclose(release(PICTURES, seed=0, batch_size=2), expected, atol=2e-5)


def test_it_takes_any_picture_and_gradients_reach_one(model, tmp_path):
    pixels = PICTURES[0].transpose(1, 2, 0)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    expected = released(model, PICTURES)[0]
    kinds = [path, str(path), Image.open(path), pixels, torch.tensor(PICTURES[0])]
    release = pipeline("privacy-funnel", model=model, device="cpu")
    singles = [released(model, one) for one in kinds]
    for z in (*singles, *released(model, kinds), *release(iter(kinds)), *map(release, kinds)):
        np.testing.assert_allclose(z, expected, atol=1e-4)
    x = torch.tensor(PICTURES / 255, requires_grad=True)
    model(x).z.square().sum().backward()
    assert x.grad.abs().sum() > 0 and model([]).z.shape == (0, 4)
    for wrong, message in ((1.0 * PICTURES, "floats from 0 to 1"), (np.ones((2, 96)), "Give vectors to its `funnel`")):
        with pytest.raises(ValueError, match=message):
            model(wrong)


def test_a_face_model_warns_of_photos_that_are_not_aligned():
    face_model = Backbone(BackboneConfig(architecture="iresnet18", last_layer="stem", output_dim=64))
    with pytest.warns(UserWarning, match="without alignment"):
        Funnel(FunnelConfig(input_dim=64)).with_backbone(face_model)(PICTURES)


def test_the_funnels_guards_hold_behind_the_backbone(model):
    x = pictures(4, side=32)["image"] / np.float32(255)
    x[1], x[2] = np.nan, 1  # a failure, and a picture unlike any that trained it
    release = pipeline("privacy-funnel", model=model, device="cpu")
    assert model.accepts(x).tolist() == [True, False, False, True]
    for z in (released(model, x), list(release(iter(x), batch_size=1))):
        assert np.isnan(z).all(1).tolist() == [False, True, True, False]
    for route in (model, release):
        with pytest.raises(ValueError, match="another face model"):
            route(x[[0, 2, 2]])


def test_what_was_measured_holds_until_either_part_changes(model, tmp_path):
    fingerprint, x = model.funnel.fingerprint(), pictures(3, side=32)["image"]
    model.save_pretrained(tmp_path)
    half = AutoModel.from_pretrained(tmp_path, dtype=torch.float16)
    half.save_pretrained(tmp_path / "half")
    for same in (model, half, AutoModel.from_pretrained(tmp_path / "half")):
        assert (same.fingerprint(), same.threshold(1e-3)) == (fingerprint, 0.5)
    assert half.dtype == torch.float16 and dvpf.compare(released(half, x), released(model, x)).diagonal().min() > 0.99
    for part in ("funnel", "backbone"):
        changed = copy.deepcopy(model)
        next(getattr(changed, part).parameters()).data += 0.1
        changed.save_pretrained(tmp_path / part)
        changed = AutoModel.from_pretrained(tmp_path / part)
        assert changed.fingerprint() != fingerprint
        with pytest.raises(ValueError, match="threshold"):
            changed.threshold(1e-3)
    with pytest.raises(dvpf.DvpfError, match="backbone's weights have changed"):
        dvpf.export(changed, tmp_path / "changed.onnx")


def test_what_cannot_be_joined_is_refused(trained, backbone, tmp_path):
    funnel, other = load_funnel(trained), AutoModel.from_pretrained(backbone)
    other.trunk.network.bn1.bias.data += 1
    unrecorded = Funnel(FunnelConfig(input_dim=5))
    altered = timm_module(num_classes=0, global_pool="max")
    for joined, source, message in (
        (funnel, other, "would hide nothing behind"),
        (funnel, timm_module(), "would hide nothing behind"),
        (funnel, "face.onnx", "An ONNX model cannot be saved"),
        (funnel, lambda x: x, "A function cannot be saved"),
        (funnel, torch.nn.Flatten(), "A Flatten cannot be saved"),
        (funnel, tmp_path / "absent.pt", "does not exist"),
        (unrecorded, backbone, "width 96"),
        (unrecorded, timm_module(), "which pixels"),
        (embedded(tmp_path, altered)[0], altered, "gives other vectors"),
        (load_funnel(ROOT / "tests/fixtures/format_1/image"), backbone, "takes images already"),
    ):
        with pytest.raises(dvpf.DvpfError, match=message):
            joined.with_backbone(source)


class Halves(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).chunk(2, 1)


def test_a_funnel_around_an_encoder_of_ones_own_is_joined_and_loaded(backbone, tmp_path):
    funnel = dvpf.DisPFModel(dvpf.DisPFConfig(input_dim=96, latent_dim=4), encoder=Halves(96, 8)).funnel.eval()
    funnel.with_backbone(backbone).save_pretrained(tmp_path)
    model, x = AutoModel.from_pretrained(tmp_path, encoder=Halves(96, 8)), pictures(2, side=32)["image"]
    expected = released(funnel, AutoModel.from_pretrained(backbone)(torch.tensor(x)))
    np.testing.assert_allclose(model(x, seed=0).z.numpy(), expected, atol=1e-5)
    with pytest.raises(ValueError, match="encoder="):
        AutoModel.from_pretrained(tmp_path)


def test_a_funnel_that_runs_its_own_copy_of_the_code_is_joined_by_dvpf(model, trained, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    name = json.loads((trained / "config.json").read_text())["auto_map"]["AutoModel"]
    funnel = get_class_from_dynamic_module(name, trained).from_pretrained(trained)
    assert funnel.with_backbone(backbone).fingerprint() == model.fingerprint()


@pytest.mark.slow
def test_its_export_holds_the_backbone(model, backbone, tmp_path):
    model.save_pretrained(tmp_path)
    with pytest.raises(dvpf.DvpfError, match="holds its backbone already"):
        dvpf.export(tmp_path, tmp_path / "whole.onnx", backbone=backbone)
    dvpf.export(tmp_path, tmp_path / "whole.onnx")
    x = pictures(3, side=32)["image"] / np.float32(255)
    (z,) = onnxruntime.InferenceSession(tmp_path / "whole.onnx").run(None, {"x": x})
    np.testing.assert_allclose(z, released(model, x), atol=1e-3, equal_nan=False)


def test_a_stored_model_gives_the_same_release():
    folder = ROOT / "tests/fixtures/format_5/funnel_with_backbone"
    expected, model = load_file(folder / "expected.safetensors"), AutoModel.from_pretrained(folder)
    torch.testing.assert_close(model(expected["x"]).z, expected["z"], atol=1e-4, rtol=1e-4)
    assert model.threshold(1e-3) == 0.5


def test_it_is_pushed_whole_and_privately_with_a_card_whose_code_runs(model, hub, tmp_path, monkeypatch):
    model.save_pretrained(tmp_path / "saved", push_to_hub=True, repo_id="someone/saved")
    dvpf.push(tmp_path / "saved", "someone/folder")
    model.push_to_hub("someone/model")
    assert hub.private == dict.fromkeys(["someone/saved", "someone/folder", "someone/model"], True)
    assert {files["model.safetensors"] for files in hub.files.values()} == {
        (tmp_path / "saved/model.safetensors").read_bytes()
    }
    card = ModelCard(hub.files["someone/model"]["README.md"].decode()).text
    assert "holds the backbone backbone" in card and "`timm`" in card and model.fingerprint() in card
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    x = pictures(2, side=32)["image"]
    for name, pixels in zip(("first.png", "second.png"), x, strict=True):
        Image.fromarray(pixels.transpose(1, 2, 0)).save(name)
    exec(re.search(r"```python\n(.*?)```", card, re.S)[1], found := {})
    for z in (found["z"].detach(), found["released_rows"]):
        np.testing.assert_allclose(z, released(model, x), atol=1e-4, equal_nan=False)


def test_a_push_is_refused_as_the_funnels_is_and_for_a_changed_backbone(model, hub):
    with pytest.raises(dvpf.DvpfError, match="--public-training-rows"):
        model.push_to_hub("someone/model", private=False)
    model.funnel.record("audit", {"gate": "failed"})
    with pytest.raises(dvpf.DvpfError, match="--allow-failed-gate"):
        model.push_to_hub("someone/model")
    next(model.backbone.parameters()).data += 0.1
    with pytest.raises(dvpf.DvpfError, match="backbone's weights have changed"):
        model.push_to_hub("someone/model", allow_failed_gate=True)
    assert not hub.private


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_its_card_has_the_audit_that_is_attached_to_the_funnel(trained, backbone, hub, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    dvpf.embed(pictures(side=32, seed=1), tmp_path / "x.parquet", backbone=backbone)
    metrics = dvpf.audit(tmp_path / "x.parquet", "color", funnel=run, quick=True, attach=True)
    AutoModel.from_pretrained(run).with_backbone(backbone).push_to_hub("someone/model")
    result = ModelCard(hub.files["someone/model"]["README.md"].decode()).data.eval_results[0]
    assert result.metric_value == round(metrics["released"]["leakage"]["color"]["strongest"], 4)
