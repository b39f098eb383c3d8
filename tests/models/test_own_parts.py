"""Parts that a user replaces from outside the package train, save and load."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel, set_seed

import dvpf
from building_blocks import Critic, Encoder, LearntGap, batch_for, mean_gap, own_parts, small
from support import SMALL, people, pictures, same_weights

pytestmark = pytest.mark.usefixtures("brief_attacks")


def trained(model, rows, folder=None, **arguments):
    dvpf.FunnelTrainer(model, dvpf.FunnelTrainingArguments(folder, **{"max_steps": 4} | arguments), rows).train()
    return model


def terms(model):
    set_seed(0)
    return model(**batch_for(model)).losses


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    folder, parts = tmp_path_factory.mktemp("own"), own_parts()
    before = copy.deepcopy(parts)
    model = small(parts=parts)
    assert all(same_weights(parts[name], before[name]) for name in parts.keys() - {"leakage_loss"})
    trained(model, people(), folder / "run").save_pretrained(folder / "model")
    assert not any(same_weights(parts[name], before[name]) for name in parts.keys() - {"leakage_loss"})
    return model, folder


@pytest.mark.parametrize("saved", ["model", "run"])
def test_they_load_when_they_are_given_again(own_run, saved):
    model, folder = own_run
    loaded = dvpf.DisPFModel.from_pretrained(folder / saved, **own_parts())
    assert same_weights(loaded, model) and loaded.latent_discriminator.gain == 3
    torch.testing.assert_close(terms(loaded), terms(model))


@pytest.mark.parametrize("saved", ["model", "run"])
@pytest.mark.parametrize("left_out", ["encoder", "latent_discriminator"])
def test_a_part_that_is_not_given_again_is_named_and_never_replaced(own_run, saved, left_out):
    with pytest.raises(ValueError, match=rf"{left_out} is a (Encoder|Critic).*from_pretrained\(path, {left_out}="):
        dvpf.DisPFModel.from_pretrained(own_run[1] / saved, **own_parts() | {left_out: None})


def test_a_funnel_around_an_own_encoder_is_guarded_exported_and_credited(own_run, tmp_path):
    model, folder = own_run
    x = people()["embedding"]
    funnel = AutoModel.from_pretrained(folder / "run", encoder=Encoder())
    np.testing.assert_array_equal(dvpf.apply(funnel, x, seed=0), dvpf.apply(model, x, seed=0))
    assert not funnel.accepts(100 * x).any() and dvpf.export(model, tmp_path / "funnel.onnx") < 1e-4
    card = (folder / "run/README.md").read_text()
    assert "encoder (Encoder)" in card and "leakage_loss (mean_gap)" in card


def test_an_own_loss_is_the_leakage_term_and_only_training_needs_it_again(tmp_path):
    model = small(parts={"leakage_loss": mean_gap}, release="mean").eval()
    batch = batch_for(model)
    out = model(**batch)
    torch.testing.assert_close(out.losses["leakage"], mean_gap(out.z, batch["sensitive_labels"]))
    model.save_pretrained(tmp_path / "first")
    AutoModel.from_pretrained(tmp_path / "first").save_pretrained(tmp_path / "second")
    loaded = AutoModel.from_pretrained(tmp_path / "second")
    assert torch.equal(loaded(batch["inputs"]).z, out.z)
    with pytest.raises(ValueError, match="leakage loss mean_gap"):
        loaded(**batch)


def test_a_loss_with_weights_learns_to_find_the_leak(tmp_path):
    model = small(parts={"leakage_loss": LearntGap()}, alpha=0.0, release="mean", steps=[1])
    trained(model, people(), tmp_path, max_steps=60, learning_rate=0.1, encoder_learning_rate=1e-9)
    batch = batch_for(model)
    assert terms(model)["leakage"] > 0.95 * mean_gap(model(batch["inputs"]).z, batch["sensitive_labels"])
    assert same_weights(dvpf.DisPFModel.from_pretrained(tmp_path, leakage_loss=LearntGap()), model)


def test_an_own_encoder_for_images(tmp_path):
    model = trained(small("genpf", images=True, parts={"encoder": Encoder(300)}), pictures())
    model.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path, encoder=Encoder(300))
    np.testing.assert_array_equal(*(dvpf.apply(one, pictures(), seed=0) for one in (model, loaded)))


class WideConfig(PreTrainedConfig):
    model_type = "wide_critic"
    width: int = 4


class WideCritic(PreTrainedModel):
    config_class = WideConfig

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.Sequential(nn.Linear(4, config.width), nn.Linear(config.width, 1))
        self.post_init()

    def forward(self, z):
        return self.layers(z)


def test_a_registered_part_and_a_built_in_one_of_another_size_load_by_themselves(tmp_path):
    AutoConfig.register("wide_critic", WideConfig)
    AutoModel.register(WideConfig, WideCritic)
    decoder = dvpf.UtilityDecoder(dvpf.UtilityDecoderConfig(latent_dim=4, output_shape=[12], hidden_sizes=[3, 3]))
    model = small(parts={"latent_discriminator": WideCritic(WideConfig(width=9)), "utility_decoder": decoder})
    trained(model, people(), tmp_path / "run").save_pretrained(tmp_path / "model")
    assert same_weights(AutoModel.from_pretrained(tmp_path / "model"), model)
    assert same_weights(dvpf.DisPFModel.from_pretrained(tmp_path / "run"), model)


class AbsoluteDisPF(dvpf.DisPFModel):
    def distortion(self, it):
        return (self.utility_decoder(it.z) - it.x).abs().mean()


def test_a_subclass_replaces_a_term_and_its_file_stays_private(tmp_path):
    config = dvpf.DisPFConfig(input_dim=12, sensitive={"group": 2}, release="mean", latent_noise=False, **SMALL)
    model = AbsoluteDisPF(config).eval()
    x = batch_for(model)["inputs"]
    torch.testing.assert_close(terms(model)["distortion"], (model.utility_decoder(model(x).z) - x).abs().mean())
    model.save_pretrained(tmp_path)
    assert (tmp_path / "dispf.py").exists() and not list(tmp_path.glob("test_*"))
    torch.testing.assert_close(terms(AbsoluteDisPF.from_pretrained(tmp_path)), terms(model))
    with pytest.warns(UserWarning, match="saved by the subclass AbsoluteDisPF"):
        assert same_weights(AutoModel.from_pretrained(tmp_path), model)


@pytest.mark.parametrize(
    ("name", "parts", "message"),
    [
        ("dispf", {"generator": Critic()}, "no part 'generator'"),
        ("vib", {"leakage_loss": mean_gap}, "no part 'leakage_loss'"),
        ("dispf", {"latent_discriminator": Critic}, "an instance of nn.Module"),
        ("dispf", {"latent_discriminator": nn.Linear(4, 2)}, r"shape \[600\], not \[600, 2\]"),
        ("dispf", {"utility_decoder": nn.Linear(4, 1)}, r"utility_decoder must give a tensor of shape \[300, 12\]"),
        ("dispf", {"encoder": nn.Linear(12, 4)}, "mean and log variance"),
        ("dispf", {"encoder": dvpf.Funnel(dvpf.FunnelConfig(input_dim=12, latent_dim=5))}, "latent_dim is 5"),
        ("dispf", {"leakage_loss": lambda z, labels: z.sum(1)}, r"leakage_loss must give a tensor of shape \[\]"),
    ],
)
def test_a_part_that_does_not_fit_is_refused(name, parts, message):
    with pytest.raises(ValueError, match=message):
        terms(small(name, parts=parts))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("dispf", lambda model: setattr(model, "decoder", nn.Linear(4, 12)), "no part 'decoder'"),
        ("vib", lambda model: setattr(model, "leakage_loss", mean_gap), "no part 'leakage_loss'"),
        ("dispf", lambda model: setattr(model, "encoder", Encoder()), "to the constructor"),
        ("dispf", lambda model: setattr(model, "gain", nn.Parameter(torch.ones(1))), "No step can train gain"),
        ("dispf", lambda model: setattr(model, "label_discriminator", model.latent_discriminator), "share weights"),
        ("dispf", lambda model: setattr(model.config, "release", "mean"), "release is 'sample'"),
    ],
)
def test_an_assignment_that_would_be_ignored_is_refused(tmp_path, name, change, message):
    model = small(name)
    change(model)
    for use in (terms, dvpf.FunnelTrainer, lambda model: model.save_pretrained(tmp_path)):
        with pytest.raises(ValueError, match=message):
            use(model)


def test_the_card_tells_of_what_was_assigned_before_training():
    model = small()
    model.fit_scaling(people())
    model.latent_discriminator, model.config.alpha = Critic(), 50.0
    model(**batch_for(model)).loss.backward()
    told = {"alpha": 50.0, "replaced": ["latent_discriminator (Critic)"]}
    assert model.funnel.config.provenance.items() >= told.items()


@pytest.mark.parametrize("saved", ["model", "run"])
def test_a_frozen_part_stays_frozen_and_one_of_another_shape_is_refused(own_run, saved):
    parts = own_parts()
    parts["utility_decoder"].requires_grad_(False)
    loaded = dvpf.DisPFModel.from_pretrained(own_run[1] / saved, **parts)
    frozen = {name for name, weights in loaded.named_parameters() if not weights.requires_grad}
    assert frozen == {"utility_decoder.weight", "utility_decoder.bias", "prior_generator.anchor"}
    with pytest.raises(ValueError, match="do not fit"):
        other = nn.Sequential(nn.Dropout(), nn.Linear(4, 12))
        dvpf.DisPFModel.from_pretrained(own_run[1] / saved, **own_parts() | {"utility_decoder": other})


def test_a_part_with_derived_weights_is_saved(tmp_path):
    def encoder():
        network = Encoder()
        nn.utils.spectral_norm(network.layer)
        return network

    model = trained(small(parts={"encoder": encoder()}), people(), tmp_path)
    assert AutoModel.from_pretrained(tmp_path, encoder=encoder()).fingerprint() == model.funnel.fingerprint()
