import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch.distributions import Normal, kl_divergence
from transformers import AutoModel, set_seed

import dvpf
from dvpf.inference.registration import NETWORKS
from dvpf.models.divergences import F_DIVERGENCES, gaussian_kl
from dvpf.models.funnel import Funnel, FunnelConfig
from dvpf.models.own_parts import HoldsOwnParts
from dvpf.models.release import noise_multiplier
from on_device import DEVICE, on_device
from support import OLDER_TRANSFORMERS, ROOT, TINY, pictures, python, same_weights

Z, IMAGES = torch.randn(5, 4), torch.rand(5, 3, 9, 11)
S = {"b": torch.tensor([0, 1, 2, -1, 0]), "a": torch.tensor([0, 1, 0, 1, 1])}
READER = {"latent_dim": 4, "hidden_sizes": [6], "attributes": {"b": ["x", "y", "z"], "a": ["p", "q"]}}
JOINED = {
    "funnel": {"model_type": "dvpf_blinded_funnel", "input_dim": 96, "latent_dim": 4, "cells": 2, "blocks": 2},
    "trunk": {"family": "timm", "architecture": "test_resnet", "image_size": [32, 32], "output_dim": 96},
}
CASES = [
    ("Funnel", {"input_dim": 4, "rank": 3, "latent_dim": 2}, (Z, 0)),
    ("MixtureFunnel", {"input_dim": 4, "rank": 3, "latent_dim": 2, "cells": 2}, (Z, 0)),
    ("BlindedFunnel", {"input_dim": 4, "latent_dim": 4, "cells": 2, "blocks": 2, "unit_blocks": True}, (Z, 0)),
    ("ImageFunnel", {"image_size": [9, 11], "latent_dim": 2, "channels": [4]}, (IMAGES, 0)),
    ("Backbone", {"family": "timm", "architecture": "test_resnet", "image_size": [32, 32]}, (IMAGES,)),
    ("FunnelWithBackbone", JOINED, (IMAGES, 0)),
    ("UtilityDecoder", {"latent_dim": 4, "output_shape": [7]}, (Z,)),
    ("UtilityDecoder", {"latent_dim": 4, "output_shape": [3, 9, 11], "channels": [4]}, (Z,)),
    ("UtilityDecoder", {"latent_dim": 4, "attributes": {"u": ["x", "y"]}}, (Z,)),
    ("SensitiveClassifier", READER, (Z,)),
    ("FilmGenerator", {**READER, "output_shape": [7]}, (Z, S)),
    ("FilmGenerator", {**READER, "output_shape": [3, 9, 11], "channels": [4, 4]}, (Z, S)),
    ("PriorGenerator", {"latent_dim": 4}, (Z,)),
    ("LatentDiscriminator", {"input_shape": [4]}, (Z,)),
    ("OutputDiscriminator", {"input_shape": [3, 9, 11]}, (IMAGES,)),
    ("LabelDiscriminator", {"input_shape": [4]}, (Z,)),
]
WITHOUT_DVPF = """
import os, sys
sys.modules["dvpf"] = None
if os.environ["PYTHONPATH"]:  # an older transformers cannot import the newest kernels
    sys.modules["kernels"] = None
import torch, transformers
from transformers import AutoModel, pipeline
for folder, subfolder, inputs, expected in torch.load("cases.pt"):
    network = AutoModel.from_pretrained(folder, subfolder=subfolder, trust_remote_code=True)
    output = network(*inputs)
    parts = output.values() if isinstance(output, dict) else output if isinstance(output, tuple) else [output]
    torch.testing.assert_close(torch.cat([part.flatten() for part in parts]), expected)
    if hasattr(network, "fingerprint"):
        piped = pipeline("privacy-funnel", model=folder, trust_remote_code=True)(inputs[0][0].numpy(), seed=0)
        torch.testing.assert_close(torch.as_tensor(piped), output.z[0])
print(transformers.__file__)
"""
BY_NAME = {network.__name__: network for network in NETWORKS.values()}


def flat(output):
    parts = output.values() if isinstance(output, dict) else output if isinstance(output, tuple) else [output]
    return torch.cat([part.flatten() for part in parts])


def test_the_cases_cover_every_network():
    tested_elsewhere = {name for name, network in BY_NAME.items() if issubclass(network, HoldsOwnParts)}
    assert {name for name, _, _ in CASES} | tested_elsewhere == BY_NAME.keys()


@pytest.mark.parametrize(("name", "settings", "inputs"), CASES)
def test_round_trip_and_a_gradient_for_every_weight(tmp_path, name, settings, inputs):
    network = BY_NAME[name](BY_NAME[name].config_class(**settings)).eval()
    network.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path)
    assert type(loaded) is type(network) and same_weights(network, loaded)
    torch.testing.assert_close(flat(loaded(*inputs)), flat(network(*inputs)))
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 1
    flat(network.train()(*inputs)).square().sum().backward()
    assert [key for key, w in network.named_parameters() if w.requires_grad and w.grad is None] == []


@pytest.mark.slow
@pytest.mark.parametrize("library", ["", *OLDER_TRANSFORMERS], ids=lambda path: path or "installed")
def test_every_network_loads_where_dvpf_is_absent(run, tmp_path, library):
    cases = []
    for number, (name, settings, inputs) in enumerate(CASES):
        network = BY_NAME[name](BY_NAME[name].config_class(**settings)).eval()
        network.save_pretrained(tmp_path / f"network_{number}")
        cases.append((f"network_{number}", "", inputs, flat(network(*inputs)).detach()))
    inputs = (Z, {"group": S["a"]})
    expected = AutoModel.from_pretrained(run, subfolder="generator")(*inputs)
    torch.save([*cases, (str(run), "generator", inputs, flat(expected).detach())], tmp_path / "cases.pt")
    assert python("-c", WITHOUT_DVPF, cwd=tmp_path, PYTHONPATH=library, HF_HOME=str(tmp_path / "home")).startswith(
        library
    )


def test_the_recipes_dropout_reaches_the_image_networks(tmp_path):
    z, s = torch.randn(5, 4), {"color": S["a"]}
    images = torch.rand(5, 3, 10, 10)
    # Without hidden layers, only dropout on the feature maps can make two passes differ.
    recipe = {**TINY, "epochs": 1, "encoder_hidden": [], "decoder_hidden": [], "discriminator_hidden": []}
    for rate, earlier in ((0.5, None), (0.0, tmp_path / "0.5")):
        folder = tmp_path / str(rate)
        dvpf.train(
            pictures(), "color", model="genpf", recipe={**recipe, "dropout": rate}, init_from=earlier, output_dir=folder
        )
        for part, inputs in {"": (images, 0), "generator": (z, s), "output_discriminator": (images,)}.items():
            network = AutoModel.from_pretrained(folder, subfolder=part)
            assert torch.equal(flat(network(*inputs)), flat(network(*inputs)))
            assert torch.equal(flat(network.train()(*inputs)), flat(network(*inputs))) == (rate == 0), part


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"latent_dim": 0}, "latent_dim must"),
        ({"release": "median"}, "release must"),
        ({"latent_dims": 3}, "Did you mean 'latent_dim'"),
        ({"epsilon": 1.0}, "delta must"),
        ({"format_version": 99}, "Upgrade"),
    ],
)
def test_configs_validate_themselves(settings, message):
    with pytest.raises(ValueError, match=message):
        FunnelConfig(**settings)


@pytest.mark.parametrize("damage", ["missing tensor", "no weights", "truncated", "newer", "pickled"])
def test_a_damaged_funnel_is_refused(run, tmp_path, damage):
    folder = shutil.copytree(run, tmp_path / "run")
    weights = folder / "model.safetensors"
    tensors = {key: value.clone() for key, value in load_file(weights).items()}
    if damage == "missing tensor":
        save_file({key: value for key, value in tensors.items() if key != "linear.weight"}, weights)
    elif damage == "truncated":
        weights.write_bytes(weights.read_bytes()[:-40])
    elif damage == "newer":
        (folder / "config.json").write_text(
            (run / "config.json").read_text().replace('"format_version": 2', '"format_version": 4')
        )
    else:
        weights.unlink()
        if damage == "pickled":
            torch.save(tensors, folder / "pytorch_model.bin")
    with pytest.raises(dvpf.DvpfError, match="cannot be loaded"):
        dvpf.apply(folder, np.zeros((1, 12)))


def test_release_noise_ignores_the_global_seed(run):
    funnel, x = AutoModel.from_pretrained(run), torch.ones(3, 12)
    set_seed(0)
    first = funnel(x).z
    set_seed(0)
    assert not torch.equal(first, funnel(x).z)
    assert torch.equal(funnel(x, seed=1).z, funnel(x, seed=1).z)
    assert list(funnel(x)) == ["z"]


@given(st.integers(0, 1000))
def test_kl_agrees_with_torch(seed):
    a, b, c, d = torch.randn(4, 3, 5, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    expected = kl_divergence(Normal(a, (b / 2).exp()), Normal(c, (d / 2).exp())).sum(1)
    torch.testing.assert_close(gaussian_kl(a, b, c, d), expected)


@given(st.sampled_from(list(F_DIVERGENCES)), st.floats(0, 20), st.floats(0, 20))
def test_every_f_is_convex_and_zero_at_one(name, a, b):
    low, middle, high, one = F_DIVERGENCES[name](torch.tensor([a, (a + b) / 2, b, 1], dtype=torch.float64))
    assert one == 0 and middle <= (low + high) / 2 + 1e-9


@pytest.mark.parametrize("epsilon", [0.05, 1, 8, 100])
@pytest.mark.parametrize("delta", [1e-2, 1e-5, 1e-10])
def test_noise_scale_agrees_with_dp_accounting(epsilon, delta):
    from dp_accounting.gaussian_mechanism import get_sigma_gaussian

    assert noise_multiplier(epsilon, delta) == pytest.approx(get_sigma_gaussian(epsilon, delta), rel=1e-6)


def test_a_private_release_is_clipped_then_noised(tmp_path):
    config = FunnelConfig(input_dim=3, latent_dim=2, release="mean", epsilon=2.0, delta=1e-5, clip_norm=0.5)
    Funnel(config).save_pretrained(tmp_path)
    funnel = AutoModel.from_pretrained(tmp_path)
    extreme = torch.tensor([[1e6, 0, 0], [3e38, -3e38, 3e38]])
    assert funnel.unguarded(extreme, noise=torch.zeros(2, 2)).norm(dim=1).max() <= 0.5
    z = dvpf.apply(tmp_path, np.ones((20_000, 3)), seed=0)
    assert z.std(0) == pytest.approx(2 * 0.5 * noise_multiplier(2.0, 1e-5), rel=0.03)


@pytest.mark.parametrize("model", ["dispf", "genpf", "vib", "club", "image"])
def test_funnels_of_format_1_still_give_the_same_release(model):
    folder = ROOT / "tests/fixtures/format_1" / model
    expected = load_file(folder / "expected.safetensors")
    torch.testing.assert_close(
        AutoModel.from_pretrained(folder)(expected["x"], noise=expected["noise"]).z, expected["z"], atol=1e-4, rtol=1e-4
    )
    for part in folder.glob("*/config.json"):
        assert AutoModel.from_pretrained(folder, subfolder=part.parent.name).config.format_version == 1


def test_noise_from_the_processor_follows_the_funnel_to_its_device(run):
    funnel = AutoModel.from_pretrained(run)
    x = torch.ones(2, 12)
    noise = funnel.draw_noise(2, seed=0)
    expected = funnel(x, noise=noise).z
    with on_device():
        assert torch.equal(funnel.to(DEVICE)(x, noise=noise).z.cpu(), expected)
