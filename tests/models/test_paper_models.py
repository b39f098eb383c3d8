"""DisPF, GenPF, VIB and CLUB as a researcher builds and calls them."""

import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel, set_seed

import dvpf
from building_blocks import MODELS, batch_for, small
from dvpf.methods import choose
from dvpf.training.request import Request
from support import of_one_model, people, same_weights

pytestmark = pytest.mark.filterwarnings("ignore:This model is being trained on rows whose scaling")
SHARED = {"distortion", "latent_discriminator", "latent_adversary", "output_discriminator", "output_adversary"}
TERMS = {
    "dispf": SHARED | {"leakage", "sensitive_cross_entropy", "label_adversary", "label_discriminator"},
    "genpf": SHARED | {"kl", "generator_distortion", "generator_adversary", "generator_discriminator"},
    "vib": SHARED | {"kl"},
    "club": SHARED | {"kl", "leakage", "sensitive_cross_entropy"},
}
KINDS = [
    (name, images, keeps) for name in MODELS for images in (False, True) for keeps in {True, name in ("vib", "club")}
]
WITHOUT_NOISE = {"release": "mean", "latent_noise": False, "dropout": 0.0}


def gradients(model, loss):
    weights = {name: value for name, value in model.named_parameters() if value.requires_grad}
    found = torch.autograd.grad(
        loss, list(weights.values()), allow_unused=True, materialize_grads=True, retain_graph=True
    )
    return dict(zip(weights, found, strict=True))


@pytest.mark.parametrize(("name", "images", "keeps"), KINDS)
def test_a_model_names_its_terms_and_comes_back_whole(tmp_path, name, images, keeps):
    model = small(name, images, keeps).eval()
    model.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path)
    assert type(loaded) is MODELS[name] and same_weights(loaded, model)
    assert loaded.funnel.fingerprint() == model.funnel.fingerprint() and loaded.funnel is loaded.encoder
    outputs = []
    for one in (model, loaded):
        set_seed(1)
        outputs.append(one(**batch_for(one), seed=0))
    torch.testing.assert_close(*map(dict, outputs), rtol=0, atol=0)
    assert outputs[0].losses.keys() == TERMS[name]
    alone = loaded(batch_for(loaded)["inputs"], seed=0)
    assert list(alone) == ["z", "mean", "log_variance"] and torch.equal(alone.z, outputs[0].z)


@pytest.mark.parametrize(("name", "keeps"), [(name, keeps) for name, images, keeps in KINDS if not images])
def test_under_the_summed_loss_each_network_gets_the_gradient_of_its_own_steps_alone(name, keeps):
    model = small(name, keeps=keeps)
    batch = batch_for(model)
    set_seed(1)
    found = gradients(model, model(**batch).loss)

    # With nothing held fixed, each objective reaches other networks too. Keep only the share of those that it trains.
    set_seed(1)
    own, plain = dict.fromkeys(found, 0), dict.fromkeys(found, 0)
    for step in model.steps():
        rows = dvpf.models.model_inputs.as_batch(
            model.config, batch["inputs"], batch["sensitive_labels"], batch.get("labels")
        )
        for key, gradient in gradients(model, step.objective(model.begin(rows))).items():
            own[key] = own[key] + gradient * (key.split(".")[0] in step.trains)
            plain[key] = plain[key] + gradient
    torch.testing.assert_close(found, own)
    assert not torch.allclose(*(side["latent_discriminator.head.0.weight"] for side in (found, plain)), atol=1e-5)


@pytest.mark.parametrize("name", ["dispf", "club"])
def test_the_classifier_descends_its_cross_entropy_and_the_encoder_ascends_it(name):
    model = small(
        name,
        steps=[1],
        alpha=3.0,
        weights={"distortion": 0.0, **({"kl": 0} if name == "club" else {})},
        **WITHOUT_NOISE,
    )
    batch = batch_for(model)
    out = model(**batch)
    cross_entropy = F.cross_entropy(model.sensitive_classifier(out.mean)["group"], batch["sensitive_labels"])
    factors = {"sensitive_classifier": 1, "encoder": -3, "utility_decoder": 0}
    expected = {key: factors.get(key.split(".")[0], 0) * one for key, one in gradients(model, cross_entropy).items()}
    torch.testing.assert_close(gradients(model, out.loss), expected)


def test_a_steps_loss_reaches_only_its_parameters():
    model = small("genpf")
    for step in model.steps():
        model.zero_grad()
        step.loss(**batch_for(model)).backward()
        assert {id(w) for w in model.parameters() if w.grad is not None} == set(map(id, step.parameters)), step.name


def test_the_terms_have_their_known_values_whatever_the_weights():
    model = small(alpha=7.0, weights={"distortion": 0.3, "bottleneck": 2.0}, learned_prior=False, **WITHOUT_NOISE)
    batch = batch_for(model)
    x, s = batch["inputs"], batch["sensitive_labels"]
    out = model(**batch)
    logits, share = model.sensitive_classifier(out.mean)["group"], s.float().mean().item()
    entropy = -share * math.log(share) - (1 - share) * math.log(1 - share)
    posterior = torch.distributions.Normal(out.mean, (out.log_variance / 2).exp())
    expected = {
        "distortion": F.mse_loss(model.utility_decoder(out.mean), x),
        "sensitive_cross_entropy": F.cross_entropy(logits, s),
        "leakage": entropy - F.cross_entropy(logits, s),
        "kl": torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum(1).mean(),
    }
    torch.testing.assert_close({name: out.losses[name] for name in expected}, expected)
    assert out.accuracies["sensitive_classifier/group"] == pytest.approx((logits.argmax(1) == s).float().mean())
    weighted = 0.3 * expected["distortion"] + 7 * (expected["leakage"] + 2 * expected["kl"])
    torch.testing.assert_close(model.steps()[0].loss(**batch), weighted + expected["sensitive_cross_entropy"])


def test_labels_are_numbers_or_names_and_several_columns_are_a_dict():
    model = small(sensitive={"task": 2, "group": ["b", "a"]}, **WITHOUT_NOISE)
    rows = people()
    numbers = {"group": (rows["group"] == "a").astype(int), "task": rows["task"]}
    forms = [numbers, {**numbers, "group": list(rows["group"])}, np.stack([numbers["task"], numbers["group"]], 1)]
    leakages = {model(rows["embedding"], form).losses["leakage"].item() for form in forms}
    assert len(leakages) == 1
    unknown = {name: np.where(np.arange(300) < 100, values, -100) for name, values in numbers.items()}
    first = model(rows["embedding"][:100], {name: values[:100] for name, values in numbers.items()})
    torch.testing.assert_close(model(rows["embedding"], unknown).losses["leakage"], first.losses["leakage"])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("dispf", {"sensitive_labels": torch.full((300,), 2)}, "class numbers 0 to 1"),
        ("dispf", {"sensitive_labels": torch.full((300,), 0.5)}, "class numbers 0 to 1"),
        ("dispf", {"sensitive_labels": torch.zeros(7)}, "one class for each of the 300 rows"),
        ("dispf", {"sensitive_labels": ["a"] * 300}, "List them in the config"),
        ("dispf", {"sensitive_labels": {"gender": torch.zeros(300)}}, "sensitive_labels for group"),
        ("dispf", {"labels": torch.zeros(300)}, "goes in `sensitive_labels`"),
        ("club", {"labels": None}, "keeps task"),
        ("club", {"sensitive_labels": None}, "sensitive_labels for group"),
    ],
)
def test_labels_that_do_not_fit_are_refused(name, change, message):
    model = small(name)
    with pytest.raises(ValueError, match=message):
        model(**batch_for(model) | change)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("dispf", {"alpah": 1}, "Did you mean 'alpha'"),
        ("dispf", {"num_sensitive_classes": 2}, "no setting 'num_sensitive_classes'. It has input_dim"),
        ("dispf", {"num_labels": 3}, "no setting 'num_labels'"),
        ("dispf", {"beta": 0.1}, "no setting 'beta'"),
        ("vib", {"alpha": 1.0}, "no setting 'alpha'"),
        ("dispf", {"weights": {"generator": 1}}, "weights has no setting 'generator'"),
        ("dispf", {"weights": {"distortion": -1}}, "distortion must be a number of 0 or more"),
        ("dispf", {"weights": {"leakage": {"hsci": 1}}}, "no setting 'hsci'"),
        ("genpf", {"weights": {"leakage": {"cross_entropy": 1}}}, "no setting 'cross_entropy'"),
        ("dispf", {"sensitive": {}}, "sensitive must"),
        ("dispf", {"sensitive": {"gender": 1}}, "sensitive must"),
        ("dispf", {"sensitive": {"a": 2}, "utility": {"a": 2}}, "utility must"),
        ("vib", {"utility": {}}, "utility must"),
        ("dispf", {"input_dim": 8, "image_size": [8, 8]}, "input_dim must"),
        ("vib", {"steps": [1, 6]}, "steps must"),
        ("dvpf_funnel", {"alpha": 10}, "no setting 'alpha'"),
    ],
)
def test_a_bad_or_unknown_setting_is_an_error(name, settings, message):
    with pytest.raises(ValueError, match=message):
        AutoConfig.for_model(name, **settings)


@given(st.sampled_from(dvpf.CLUBConfig.own_settings()), st.sampled_from([-1, "x", math.nan, [0], {"a": "b"}]))
def test_nonsense_in_any_setting_is_refused_by_name(name, value):
    if (name, value) != ("initial_log_variance", -1) and name != "parts":
        with pytest.raises(ValueError, match=name):
            dvpf.CLUBConfig(**{name: value})


def test_a_saved_config_keeps_its_order_and_refuses_an_edit_that_means_nothing(tmp_path):
    model = small(sensitive={"race": 3, "age": 2})
    model.config.use_cache = False  # as transformers.Trainer sets it
    model.save_pretrained(tmp_path)
    assert list(AutoModel.from_pretrained(tmp_path, alpha=5).config.sensitive) == ["race", "age"]
    for change, message in (
        ({"alpha": -1}, "alpha must"),
        ({"alpah": 1}, "no part 'alpah'"),
        ({"release": "mean"}, "release"),
    ):
        with pytest.raises(ValueError, match=message):
            AutoModel.from_pretrained(tmp_path, **change)
    with pytest.raises(ValueError, match="holds no saved GenPFModel"):
        dvpf.GenPFModel.from_pretrained(tmp_path)
    file = tmp_path / "config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), "gamma": 1}))
    with pytest.raises(ValueError, match="no setting 'gamma'"):
        AutoModel.from_pretrained(tmp_path)


@pytest.mark.parametrize(("name", "images", "keeps"), KINDS)
def test_a_configs_defaults_are_those_of_the_paper_recipe(name, images, keeps):
    request = Request(recipe="paper", flags={"model": name}, utility="u" if keeps else None)
    recipe = choose(request, "images" if images else "vectors").config
    config = MODELS[name].config_class(image_size=(8, 8) if images else None, utility={"u": 2} if keeps else None)
    shared = {key: value for key, value in config.settings().items() if getattr(recipe, key, None) is not None}
    assert shared.pop("weights").items() <= vars(recipe.weights).items() and len(shared) > 12
    assert shared == {key: getattr(recipe, key) for key in shared}


def test_fitting_the_scaling_gives_unit_variance_the_principal_start_and_the_guard():
    rows = of_one_model(600)
    model, x = small(input_dim=64, latent_dim=24, **WITHOUT_NOISE).eval(), torch.tensor(rows["embedding"])
    model.fit_scaling(rows)
    prepared, z = model.funnel.prepare(x), model(x).z.detach()
    assert prepared[:, :24].var(0).mean() == pytest.approx(1, abs=1e-3) and prepared[:, 24:].abs().max() < 1e-4
    torch.testing.assert_close(
        F.normalize(z) @ F.normalize(z).T, F.normalize(x - x.mean(0)) @ F.normalize(x - x.mean(0)).T, atol=1e-4, rtol=0
    )
    for weights in model.utility_decoder.parameters():
        torch.nn.init.zeros_(weights)
    assert model(**batch_for(model, rows)).losses["distortion"].item() == pytest.approx(1, abs=0.01)
    x[0] = 0
    assert all(part[0].isnan().all() and part[1:].isfinite().all() for part in model(x).values())
    with pytest.raises(ValueError, match="another face model"):
        model(of_one_model(model=1)["embedding"])
    with pytest.raises(dvpf.DvpfError, match="fitted already"):
        model.fit_scaling(rows)


def test_training_without_a_scaling_is_pointed_out():
    model = small()
    with pytest.warns(UserWarning, match="fit_scaling"):
        model(**batch_for(model)).loss.backward()


def test_a_new_model_from_a_trained_ones_config_starts_afresh(tmp_path):
    model = small()
    model.fit_scaling(people())
    model.save_pretrained(tmp_path)
    new = AutoModel.from_config(AutoConfig.from_pretrained(tmp_path)).eval()
    assert not new.funnel.is_scaled and new(people()["embedding"]).z.isfinite().all()


def test_noise_follows_set_seed_only_in_training_and_gradients_are_kept_outside_it(run):
    funnel, x = AutoModel.from_pretrained(run), torch.tensor(people()["embedding"])

    def repeats():
        releases = []
        for _ in range(2):
            set_seed(0)
            releases.append(funnel(x).z)
        return torch.equal(*releases)

    funnel(x).z.sum().backward()
    assert funnel.linear.weight.grad.any() and not funnel(x.numpy()).z.requires_grad and not repeats()
    funnel.train()
    assert repeats()
    funnel.config.update({"epsilon": 1.0, "delta": 1e-5})
    assert not repeats()
