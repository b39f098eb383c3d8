import numpy as np
import onnxruntime
import pytest

import dvpf
from support import FOLDED, TINY, people, pictures


@pytest.mark.parametrize(
    ("data", "name", "options"),
    [
        (people(), "group", {"release": "mean"}),
        (people(), "group", {"epsilon": 5, "delta": 1e-5}),
        (pictures(), "color", {}),
        (people(600), "group", {"recipe": FOLDED, "epochs": 0}),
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
