"""Small models of the papers, and parts that a user might write for them."""

from unittest import mock

import torch
from torch import nn
from transformers import TrainerCallback, set_seed

import dvpf
from support import SMALL, attacking_briefly, people, pictures

MODELS = {"dispf": dvpf.DisPFModel, "genpf": dvpf.GenPFModel, "vib": dvpf.VIBModel, "club": dvpf.CLUBModel}


def small(name="dispf", images=False, keeps=None, parts=None, seed=0, **settings):
    """A model for `people()` or `pictures()`."""
    keeps = name in ("vib", "club") if keeps is None else keeps
    hidden, kept = ("color", "shape") if images else ("group", "task")
    usual = {"image_size": (10, 10)} if images else {"input_dim": 12}
    usual |= {"sensitive": {hidden: 2}, "utility": {kept: 2} if keeps else None, **SMALL}
    set_seed(seed)
    return MODELS[name](MODELS[name].config_class(**usual | settings), **parts or {})


def batch_for(model, rows=None):
    """The arguments of its `forward`."""
    rows = rows or (pictures() if model.config.image_size else people())
    x, hidden, kept = list(rows.values())[:3]
    batch = {"inputs": torch.tensor(x), "sensitive_labels": torch.tensor(hidden == max(hidden)).long()}
    return batch | ({"labels": torch.tensor(kept)} if model.config.utility else {})


class Critic(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, 5), nn.Tanh(), nn.Linear(5, 1))
        self.register_buffer("gain", torch.tensor(3.0), persistent=False)

    def forward(self, z):
        return self.gain * self.layers(z)


class Encoder(nn.Module):
    def __init__(self, inputs=12):
        super().__init__()
        self.layer = nn.Linear(inputs, 8)

    def forward(self, x):
        return self.layer(x.flatten(1)).chunk(2, 1)


def mean_gap(z, labels):
    return (z[labels == 0].mean(0) - z[labels == 1].mean(0)).square().sum()


class LearntGap(nn.Module):
    """The gap between the classes along a direction that it has to find."""

    def __init__(self):
        super().__init__()
        self.direction = nn.Parameter(torch.randn(4))

    def forward(self, z, labels):
        return mean_gap(z @ nn.functional.normalize(self.direction, dim=0)[:, None], labels)


def own_parts():
    return {
        "encoder": Encoder(),
        "utility_decoder": nn.Linear(4, 12),
        "sensitive_classifier": nn.Linear(4, 2),
        "latent_discriminator": Critic(),
        "leakage_loss": mean_gap,
    }


def _fixed_noise(*shape, **_):
    return torch.linspace(-1, 1, shape[-1]).expand(shape)


class MainRankStops(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        control.should_training_stop = state.is_world_process_zero and state.global_step == 6


def trained_with_fixed_noise(folder, batch_size):
    """The weights of several models after updates on the same 64 rows each, however many processes share them."""
    set_seed(0)
    own = own_parts() | {"leakage_loss": LearntGap()}
    models = [
        small(dropout=0.0),
        small(dropout=0.0, parts=own),
        small("genpf", dropout=0.0, weights={"leakage": {"hsic": 50.0}}),
        small("club", dropout=0.0, parts={"leakage_loss": mean_gap}),
    ]
    normal = mock.patch.multiple(torch, randn=_fixed_noise, randn_like=lambda z: _fixed_noise(*z.shape))
    gumbel = mock.patch.object(torch.Tensor, "exponential_", lambda noise: noise.fill_(1))
    for number, model in enumerate(models):
        arguments = dvpf.FunnelTrainingArguments(folder / str(number), per_device_train_batch_size=batch_size)
        with normal, gumbel, attacking_briefly():
            assert dvpf.FunnelTrainer(model, arguments, people(), callbacks=[MainRankStops]).train().global_step == 6
    return [torch.cat([weights.flatten() for weights in model.parameters()]).detach() for model in models]
