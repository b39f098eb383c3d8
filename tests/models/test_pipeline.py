import itertools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from datasets import Dataset
from PIL import Image
from transformers import AutoModel, pipeline, set_seed
from transformers.pipelines.pt_utils import KeyDataset

import dvpf
from dvpf.models.funnel import Funnel, FunnelConfig
from dvpf.models.image_funnel import ImageFunnel, ImageFunnelConfig
from support import ROOT, of_one_model

OWN = of_one_model(257, seed=1)["embedding"]
FOREIGN = of_one_model(257, seed=1, model=1)["embedding"]
FIXTURES = ROOT / "tests/fixtures"
STORED = sorted(one.parent for one in FIXTURES.glob("format_[1-4]/**/config.json") if "pipelines" in one.read_text())


def table(x):
    return Dataset.from_dict({"embedding": x}, split="test")


FORMS = {
    "array": lambda x: x,
    "lists": lambda x: x.tolist(),
    "tuple": tuple,
    "gradients": lambda x: torch.tensor(x, requires_grad=True),
    "rows with gradients": lambda x: list(torch.tensor(x, requires_grad=True).double()),
    "column": lambda x: table(x)["embedding"],
    "torch column": lambda x: table(x).with_format("torch")["embedding"],
    "data set": table,
    "arrow": lambda x: pa.table({"embedding": list(x)}),
    "series": lambda x: pd.Series(list(x), index=range(len(x), 0, -1)),
    "frame": lambda x: pd.DataFrame({"name": "ada", "embedding": list(x)}),
    "frame of numbers": pd.DataFrame,
    "KeyDataset": lambda x: KeyDataset(table(x), "embedding"),
    "generator": lambda x: (row for row in x),
    "iterator": iter,
    "streamed column": lambda x: table(x).to_iterable_dataset()["embedding"],
    "streamed data set": lambda x: table(x).to_iterable_dataset(),
}


def piped(model, **options):
    return pipeline("privacy-funnel", model=model, device="cpu", **options)


@pytest.fixture(scope="module")
def release(matching_run):
    return piped(matching_run)


@pytest.fixture
def sampling():
    torch.manual_seed(0)
    return Funnel(FunnelConfig(input_dim=64, latent_dim=3, hidden_sizes=[8], dropout=0.5)).eval()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_released_under_the_funnels_guards(release, form):
    x = OWN.copy()
    x[[0, 256]], x[5] = FOREIGN[:2], 0  # the last is alone in its batch, and in its block of a stream
    expected = release.model(x).z.detach().numpy()
    assert np.isnan(expected[[0, 5, 256]]).all() and np.isfinite(expected).all(1).sum() > 250
    np.testing.assert_allclose(list(release(FORMS[form](x), batch_size=64)), expected, atol=1e-5)
    with pytest.raises(ValueError, match="another face model"):  # before the first rows, which slip through, get out
        next(iter(release(FORMS[form](np.concatenate([OWN[:3], FOREIGN[:9]])), batch_size=1)))


@pytest.mark.parametrize("form", ["array", "KeyDataset", "generator"])
@pytest.mark.parametrize(("size", "batches"), [(1, [1] * 7), (3, [3, 3, 1]), (None, [7])])
def test_rows_go_through_in_batches_and_each_gets_its_own_noise(sampling, form, size, batches):
    x, seen = OWN[[0] * 7], []
    expected = sampling(x, seed=0).z.detach()
    sampling.linear.register_forward_hook(lambda _, given, z: seen.append(len(z)))
    release = piped(sampling, batch_size=size)
    np.testing.assert_allclose(list(release(FORMS[form](x), seed=0)), expected, atol=1e-5)
    assert seen == batches
    assert len(np.unique([*release(FORMS[form](x)), *release(FORMS[form](x))], axis=0)) == 14


def test_a_seed_of_the_pipeline_repeats_no_noise_between_calls(sampling):
    release = piped(sampling, seed=0, normalize=True)
    expected = sampling(OWN[[0, 0]], seed=0, normalize=True).z.detach()
    np.testing.assert_allclose([release(OWN[0]), release(OWN[0].tolist())], expected, atol=1e-5)


def test_a_stream_is_read_lazily_and_stopped_when_its_face_model_changes(release):
    endless = itertools.chain(OWN[:256], OWN[:256], itertools.cycle(FOREIGN))
    releases = release(endless)
    assert len(list(itertools.islice(releases, 512))) == 512
    with pytest.raises(ValueError, match="another face model"):
        next(releases)
    assert len(release(FORMS["KeyDataset"](OWN))) == 257


def test_one_row_no_rows_and_a_missing_row(release):
    expected = release.model(OWN[0]).z.detach()
    for row in (OWN[0], OWN[0].tolist(), pd.Series(OWN[0]), torch.tensor(OWN[0]), {"embedding": OWN[0]}):
        np.testing.assert_allclose(release(row), expected, atol=1e-5)
    assert release([]) == release(OWN[:0]) == list(release(iter([]))) == []
    missing, present = release(pd.Series([None, OWN[0]]))
    assert np.isnan(missing).all() and np.allclose(present, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (OWN[:, :5], {}, "width 64, not of shape .5."),
        ("ada.jpg", {}, "with_backbone"),
        (Image.new("RGB", (4, 4)), {}, "width 64"),
        (pd.DataFrame({"vector": list(OWN)}), {}, "no 'embedding' column"),
        (OWN, {"batch_size": 0}, "at least 1"),
    ],
    ids=["width", "path", "picture", "column", "batch"],
)
def test_bad_input_is_explained(release, x, options, message):
    with pytest.raises(ValueError, match=message):
        release(x, **options)


def test_a_model_in_training_releases_through_its_funnel_as_in_evaluation(sampling, tmp_path):
    model = dvpf.DisPFModel(dvpf.DisPFConfig(input_dim=64, latent_dim=3), encoder=sampling)
    with pytest.raises(ValueError, match="is not a funnel"):
        piped(model.utility_decoder)
    expected = sampling(OWN, seed=0).z
    model.save_pretrained(tmp_path)
    np.testing.assert_allclose(piped(tmp_path)(OWN, seed=0), expected, atol=1e-5)
    release = piped(model.train())
    np.testing.assert_allclose(release(OWN, seed=0), expected, atol=1e-5)
    set_seed(0)
    first = release(OWN[0])
    set_seed(0)
    assert not np.allclose(first, release(OWN[0])) and all(module.training for module in model.modules())


def test_pictures_of_every_kind_and_size_share_a_batch(tmp_path):
    torch.manual_seed(0)
    funnel = ImageFunnel(ImageFunnelConfig(image_size=[8, 8], channels=[4], latent_dim=3, release="mean")).eval()
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    floats = torch.tensor(pixels / 255, requires_grad=True).permute(2, 0, 1)
    large = torch.rand(3, 20, 16)
    kinds = [path, str(path), Image.open(path), pixels, floats, large, 255 * floats]
    release = piped(funnel)
    expected = torch.stack([funnel(floats).z] * 5 + [funnel(large).z, torch.full([3], torch.nan)]).detach()
    for x in (kinds, iter(kinds)):
        np.testing.assert_allclose(list(release(x, batch_size=4)), expected, atol=1e-5)
    photos = Dataset.from_dict({"image": [Image.open(path)] * 2})
    for x in (photos, photos["image"], KeyDataset(photos, "image"), pd.Series([path] * 2), np.array([str(path)] * 2)):
        np.testing.assert_allclose(list(release(x)), expected[:2], atol=1e-5)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: str(folder.relative_to(FIXTURES)))
def test_a_stored_funnel_needs_no_remote_code(folder):
    release = piped(folder)
    x = release.model.example_input(3, torch.Generator().manual_seed(0))
    np.testing.assert_allclose(release(x, seed=0), AutoModel.from_pretrained(folder)(x, seed=0).z.detach(), atol=1e-5)


def test_a_saved_pipeline_carries_its_code_and_dvpf_never_runs_that(release, tmp_path):
    release.save_pretrained(tmp_path)
    assert "privacy-funnel" in json.loads((tmp_path / "config.json").read_text())["custom_pipelines"]
    (tmp_path / "pipeline.py").write_text("raise SystemExit")
    np.testing.assert_allclose(piped(tmp_path)(OWN[:4]), dvpf.apply(tmp_path, OWN[:4]), atol=1e-5)
