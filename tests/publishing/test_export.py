import warnings

import numpy as np
import onnxruntime
import pytest
import torch
from transformers import AutoModel

import dvpf
from onnx_stand_in import save_mean_colour
from support import BRIEF, FOLDED, ROOT, TINY, people, pictures


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "name", "options"),
    [
        (people(), "group", {"release": "mean"}),
        (people(), "group", {"epsilon": 5, "delta": 1e-5}),
        (pictures(), "color", {}),
        (people(600), "group", {"recipe": {**BRIEF, **FOLDED}, "epochs": 0}),
    ],
)
def test_onnx_agrees_with_torch_and_takes_its_noise_as_an_input(tmp_path, data, name, options):
    funnel = dvpf.train(data, name, **{"recipe": TINY, **options})
    dvpf.export(funnel, tmp_path / "funnel.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "funnel.onnx")
    x = data["embedding"][:7] if "embedding" in data else (data["image"][:7] / 255).astype(np.float32)
    noise = {"noise": funnel.draw_noise(7, seed=1).numpy()} if funnel.config.noise_dim else {}
    np.testing.assert_allclose(session.run(None, {"x": x, **noise})[0], dvpf.apply(funnel, x, seed=1), atol=1e-4)
    assert session.get_modelmeta().custom_metadata_map["fingerprint"] == funnel.fingerprint()


@pytest.mark.slow
@pytest.mark.parametrize("batch", [None, 1, "rows"])
def test_one_graph_goes_from_crops_to_what_embed_and_apply_give(tmp_path, backbone, batch):
    if batch:
        backbone = save_mean_colour(tmp_path / "face.onnx", (127.5, 1 / 128), batch=batch)
    data = pictures(side=112 if batch else 32)
    with warnings.catch_warnings(action="ignore"):  # these pictures are much alike
        dvpf.embed(data, tmp_path / "x.parquet", backbone=backbone, channel_order="bgr" if batch else None)
    funnel = dvpf.train(tmp_path / "x.parquet", "color", recipe={**TINY, "latent_dim": 2}, release="mean")
    dvpf.export(funnel, tmp_path / "whole.onnx", backbone=backbone, normalize=True)
    session, rows = onnxruntime.InferenceSession(tmp_path / "whole.onnx"), 1 if batch == 1 else 3
    (z,) = session.run(None, {"x": (data["image"][:rows] / 255).astype(np.float32)})
    np.testing.assert_allclose(z, dvpf.apply(funnel, tmp_path / "x.parquet", normalize=True)[:rows], atol=1e-3)
    with pytest.raises(dvpf.DvpfError, match="trained behind"):
        dvpf.export(funnel, tmp_path / "wrong.onnx", backbone=save_mean_colour(tmp_path / "other.onnx"))
    assert not (tmp_path / "wrong.onnx").exists()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_funnel_of_any_number_type_gives_a_float32_graph(tmp_path, dtype):
    funnel = AutoModel.from_pretrained(ROOT / "tests/fixtures/format_4/funnel", dtype=dtype)
    funnel.save_pretrained(tmp_path / "funnel")
    dvpf.export(tmp_path / "funnel" if dtype == torch.float16 else funnel, tmp_path / "funnel.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "funnel.onnx")
    x = funnel.example_input(9, torch.Generator().manual_seed(0)).float().numpy()
    x[0] = 0
    (z,) = session.run(None, {"x": x})
    assert z.dtype == np.float32 and funnel.dtype == dtype and np.isfinite(z[1:]).all()
    np.testing.assert_allclose(z, funnel(x).z.detach().float(), atol=max(10 * torch.finfo(dtype).eps, 1e-4))
    assert session.get_modelmeta().custom_metadata_map["fingerprint"] == funnel.fingerprint()
