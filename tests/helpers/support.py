"""Synthetic data and small helpers."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
import yaml
from PIL import Image

from dvpf.attacks.base import ATTACKERS
from dvpf.attacks.probes import fit_probe
from dvpf.data.labels import read_classes

ROOT = Path(__file__).parents[2]
X = np.array([[0.5, -1.25], [2, 0.125], [-3.5, 4]], np.float32)
SMALL = {
    "latent_dim": 4,
    "encoder_hidden": [8],
    "decoder_hidden": [8],
    "classifier_hidden": [8],
    "discriminator_hidden": [8],
    "channels": [4],
    "decoder_channels": [4],
}
TINY = {"extends": "paper", "epochs": 2, "batch_size": 64, **SMALL}
QUICK = {"extends": "linear", "iterations": 12, "batch_size": 256}
FOLDED = {"extends": "default", "cells": 8}
BRIEF = {  # every stage of the default fit, with few steps in each
    "extends": "default",
    "refinement_updates": 6,
    "width": {"table": False},
    "projection": {"moment_steps": 5, "mixture_steps": 5, "partitions": [1, 1]},
}
SHORT_FIT = {  # the fit from statistics alone, with enough steps to hide a leak in the means
    "extends": "default",
    "epochs": 0,
    "width": {"table": False, "sightings": 1000},
    "projection": {"moment_steps": 5, "mixture_steps": 5, "partitions": [2, 2]},
    "attackers": {"checkpoint_attackers": ["linear"], "informed_attackers": ["linear"]},
}
# Two such fits agree although their sums were rounded differently.
FULL_PRECISION_FIT = SHORT_FIT | {"projection": SHORT_FIT["projection"] | {"half_precision": False}}
SLOW_ATTACKERS = (
    "boosted_trees",
    "mlp",
    "whitened_mlp",
    "kernel_ridge",
    "tuned_neighbours",
    "ensemble",
    "stack",
    "tuned_blinded_neighbours",
)
# Folders made by `pip install --target FOLDER transformers==VERSION`.
OLDER_TRANSFORMERS = [path for path in os.environ.get("DVPF_OLDER_TRANSFORMERS", "").split(os.pathsep) if path]
WITHOUT_GARBAGE_COLLECTION = "import atexit, gc; gc.disable(); atexit.register(gc.freeze)\n"  # a third of the start-up


@contextmanager
def only_attackers(*names):
    resting = {name: replace(ATTACKERS[name], least_rows=sys.maxsize) for name in ATTACKERS.keys() - set(names)}
    with mock.patch.dict(ATTACKERS, resting):
        yield


def _fit_for_one_epoch(*arguments, **settings):
    fit_probe(*arguments, **{**settings, "epochs": 1})


@contextmanager
def attacking_briefly():
    """The slow attackers rest, and MINE's critics learn for one epoch."""
    quick = ATTACKERS.keys() - set(SLOW_ATTACKERS)
    with only_attackers(*quick), mock.patch("dvpf.audit.mine.fit_probe", _fit_for_one_epoch):
        yield


def people(count=150, photos=2, width=12, seed=0):
    """`group` shows in the mean of coordinate 0 and the variance of coordinate 1; `task` in coordinate 2."""
    rng = np.random.default_rng(seed)
    group, task = rng.integers(2, size=(2, count))
    centers = rng.standard_normal((count, width))
    centers[:, 0] += 4 * group - 2
    centers[:, 1] *= 0.3 + 2 * group
    centers[:, 2] += 4 * task - 2
    person = np.repeat(np.arange(count), photos)
    return {
        "embedding": (centers[person] + 0.2 * rng.standard_normal((len(person), width))).astype(np.float32),
        "group": np.array(["a", "b"])[group[person]],
        "task": task[person],
        "identity": np.array([f"{seed}-{n}" for n in person]),
    }


def faces(count=2000, photos=1, width=128, seed=0):
    """Rows that verify about as a face model's do: some photos are hard. `group` shows in the mean of coordinate 0."""
    rng = np.random.default_rng(seed)
    group = rng.integers(2, size=count)
    centers = rng.standard_normal((count, width))
    person = np.repeat(np.arange(count), photos)
    quality = rng.normal(0.8, 0.11, (len(person), 1)).clip(0, 1)
    x = quality * centers[person] + (1 - quality**2) ** 0.5 * rng.standard_normal((len(person), width))
    x[:, 0] += 4 * group[person] - 2
    rows = {"embedding": x.astype(np.float32), "group": np.array(["a", "b"])[group[person]]}
    return rows if photos == 1 else {**rows, "identity": np.array([f"{seed}-{n}" for n in person])}


def of_one_model(count=150, photos=1, seed=0, model=0):
    """`people` as one face model gives them: unit vectors in that model's own 24 of 64 directions."""
    rows = people(count, photos, width=24, seed=seed)
    x = rows["embedding"] @ np.linalg.qr(np.random.default_rng(model).standard_normal((64, 24)))[0].T
    return {**rows, "embedding": (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float32)}


def pictures(count=120, side=10, seed=0):
    rng = np.random.default_rng(seed)
    color, shape = rng.integers(2, size=(2, count))
    images = rng.integers(40, size=(count, 3, side, side), dtype=np.uint8)
    for image, channel, half in zip(images, color, shape, strict=True):
        image[channel, half * side // 2 : (half + 1) * side // 2] += 200
    return {"image": images, "color": np.array(["red", "green"])[color], "shape": shape}


def frame(columns):
    return pd.DataFrame({name: list(values) for name, values in columns.items()})


def save_photo(path, color=(200, 30, 30), size=(40, 40)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, color).save(path)


def write_job(folder, **recipe):
    """The arguments of a small `dvpf train`, with its files in `folder`."""
    frame(people()).to_parquet(folder / "rows.parquet")
    (folder / "tiny.yaml").write_text(yaml.safe_dump({**TINY, **recipe}))
    return ["--data", str(folder / "rows.parquet"), "--sensitive", "group", "--recipe", str(folder / "tiny.yaml")]


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def python(*arguments, cwd=None, **environment):
    if arguments[0] == "-c":
        arguments = ("-c", WITHOUT_GARBAGE_COLLECTION + arguments[1], *arguments[2:])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def record(folder):
    return json.loads((folder / "run.json").read_text())


def noise(rows=1500, width=16, classes=2):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, width)), rng.integers(classes, size=rows)


def labels_of(table, name):
    labels = read_classes([table], name)
    return [labels.classes[code] for code in labels.codes]


def written(tmp_path, content, name="rows.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name
