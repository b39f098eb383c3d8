"""Funnels, people and stores for the gallery's tests. Nothing here imports torch."""

import json
import os
import secrets
import shutil
from contextlib import contextmanager
from functools import cache
from urllib.parse import urlsplit

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

from dvpf_gallery.fitted import fingerprints_as_text, row_fingerprints
from dvpf_gallery.scores import scores, unit

WIDTH = 64


@cache
def impostors_of_random_rows(width, blocks):
    z = unit(np.random.default_rng(9).standard_normal((1500, width), np.float32))
    pairs = scores(z, z, blocks=blocks)[np.triu_indices(len(z), 1)]
    thresholds = {rate: float(np.quantile(pairs, 1 - rate)) for rate in (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)}
    return {"thresholds": thresholds, "mean": float(pairs.mean()), "deviation": float(pairs.std()), "pairs": len(pairs)}


def write_funnel(path, blocks=0, noise=0.0, width=WIDTH, fingerprint=None, **metadata):
    """It reverses each row, so that a release differs from its input, and then blinds it."""
    metadata = {"impostors": impostors_of_random_rows(width, blocks), **metadata}
    constants = {
        "reverse": np.eye(width, dtype=np.float32)[::-1].copy(),
        "spread": np.float32(noise),
        "firsts": np.arange(width) // (width // (blocks or 1)) * (width // (blocks or 1)),
    }
    steps = [("MatMul", ["x", "reverse"], {})]
    if noise:
        steps += [("Mul", ["noise", "spread"], {}), ("Add", ["0", "1"], {})]
    if blocks:
        last = len(steps) - 1
        steps += [("Gather", [str(last), "firsts"], {"axis": 1}), ("Sign", [str(last + 1)], {})]
        steps += [("Mul", [str(last), str(last + 2)], {})]
    nodes = [helper.make_node(kind, given, [str(n)], **options) for n, (kind, given, options) in enumerate(steps)]
    nodes[-1].output[0] = "z"
    x, drawn, z = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", width]) for n in ("x", "noise", "z"))
    used = [numpy_helper.from_array(v, n) for n, v in constants.items() if any(n in node.input for node in nodes)]
    graph = helper.make_graph(nodes, "funnel", [x, drawn] if noise else [x], [z], used)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    stated = {name: json.dumps(value) for name, value in metadata.items()}
    helper.set_model_props(model, {"fingerprint": fingerprint or f"funnel-{blocks}", "blocks": str(blocks), **stated})
    save(model, path)
    return path


def fitted_on(rows):
    """The metadata of a funnel that was fitted on these rows, each of another person."""
    counts = {"rows": len(rows), "people": len(rows)}
    return {"enrolled": counts, "enrolled_rows": fingerprints_as_text(row_fingerprints(rows))}


def faces(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, WIDTH), np.float32)


def photos_of(people, seed=1, spread=0.3):
    return people + spread * np.random.default_rng([seed, 1]).standard_normal(people.shape, np.float32)


def administrator():
    if not os.environ.get("DVPF_POSTGRES"):
        pytest.skip("set DVPF_POSTGRES to the URL of a scratch server that has pgvector, as .ci/postgres does")
    import psycopg

    return psycopg.connect(os.environ["DVPF_POSTGRES"], autocommit=True)


@contextmanager
def scratch_database():
    name = f"dvpf_{secrets.token_hex(6)}"
    with administrator() as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            url = urlsplit(os.environ["DVPF_POSTGRES"])
            yield f"postgresql://{url.netloc}/{name}?{url.query}"
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def connect(url):
    import psycopg

    return psycopg.connect(url, autocommit=True)


def with_options(url, **settings):
    return f"{url}&options=" + "%20".join(f"-c{name}%3D{value}" for name, value in settings.items())


def restore(folder, store):
    """Put a stored fixture's people into an empty store."""
    if "://" in store:
        with connect(store) as connection:
            connection.execute((folder / "people.sql").read_text())
    else:
        shutil.copyfile(folder / "people.db", store)
