"""Run by test_processes.py, once per precision."""

import sys

import numpy as np
import torch
from sklearn.svm import SVC

import dvpf
from building_blocks import batch_for, own_parts, small
from dvpf.models.backbone import Backbone, BackboneConfig
from dvpf.training.loop import Loop
from support import TINY, people, pictures

folder, precision = sys.argv[1:]
real_run, devices = Loop.train, set()


def run_and_note_device(loop):
    real_run(loop)
    devices.update(weights.device.type for net in loop.model.networks.values() for weights in net.parameters())


def reading(funnel, name):
    unseen = people(2000, 1, seed=1)
    z = dvpf.apply(funnel, unseen, seed=0)
    return SVC().fit(z[:1000], unseen[name][:1000]).score(z[1000:], unseen[name][1000:])


Loop.train = run_and_note_device
Backbone(BackboneConfig(family="timm", architecture="test_resnet", image_size=[32, 32])).save_pretrained(folder)
common = {"mixed_precision": precision, "batch_size": 128}
assert reading(dvpf.train(people(1000), "group", epochs=5, **common), "group") < 0.6
for model in ("dispf", "genpf", "vib", "club"):
    funnel = dvpf.train(people(1000), "group", utility="task", model=model, epochs=30, **common)
    assert reading(funnel, "task") > 0.9, model
    assert model not in ("dispf", "genpf") or reading(funnel, "group") < 0.62, model

    options = {"model": model, "utility": "shape" if model in ("vib", "club") else None, **common}
    for more in ({"recipe": TINY, "gradient_accumulation": 2}, {"epochs": 3}, {"epochs": 2, "backbone": folder}):
        funnel = dvpf.train(pictures(), "color", **options, **more)
        here = dvpf.apply(funnel.to("cuda"), pictures(), seed=0)
        np.testing.assert_allclose(dvpf.apply(funnel.cpu(), pictures(), seed=0), here, atol=0.02, rtol=0.02)
model = small(parts=own_parts())
arguments = dvpf.FunnelTrainingArguments(
    max_steps=20, eval_strategy="epoch", bf16=precision == "bf16", fp16=precision == "fp16"
)
assert dvpf.FunnelTrainer(model, arguments, people(), people(seed=1)).train().metrics["eval_attacker/group"] > 0.5
model(**batch_for(model)).loss.backward()
assert devices == {"cuda"} and torch.cuda.max_memory_allocated() > 0
