"""A blinded funnel's releases: the contract, their score wherever they go, and what refuses them."""

import itertools
import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, pipeline

import dvpf
from dvpf.audit.results import Audit
from dvpf.audit.verification import pool_templates
from dvpf.commands.export import relative_difference
from dvpf.data.importers.protocols import Templates
from dvpf.data.stamps import decode_stamp, encode_stamp
from dvpf.models.blinded_funnel import BlindedFunnel, BlindedFunnelConfig
from dvpf.models.mixture_funnel import MixtureFunnelConfig
from dvpf.report.cards import model_card
from dvpf_gallery.scores import blinded
from narrow_audit import auditing_only
from support import BRIEF, ROOT, people

STORED = ROOT / "tests/fixtures/format_3/blinded"  # from synthetic rows; never regenerate it
BLOCKS = 3
ROWS = people(200)
X = ROWS["embedding"]


def blinded_funnel(**settings):
    """It only blinds: Z is X before that."""
    config = {"input_dim": 12, "latent_dim": 12, "cells": 1, "blocks": BLOCKS, "release": "mean", **settings}
    funnel = BlindedFunnel(BlindedFunnelConfig(**config)).eval()
    funnel.set_projection(torch.eye(12))
    return funnel


def best_cosines(first, second):
    """The score by its definition, over every choice of signs."""
    first, second = (z / np.linalg.norm(z, axis=1, keepdims=True) for z in (first, second))
    signs = np.repeat(list(itertools.product([1, -1], repeat=BLOCKS)), 12 // BLOCKS, axis=1)
    return np.max([(first * choice) @ second.T for choice in signs], 0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blinded") / "run"
    blinded_funnel().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def graph(saved):
    dvpf.export(saved, saved.parent / "funnel.onnx")
    return saved.parent / "funnel.onnx"


@pytest.mark.parametrize(
    "settings", [{}, {"unit_blocks": True}, {"release": "sample"}, {"epsilon": 2.0, "delta": 1e-5, "unit_blocks": True}]
)
def test_the_release_is_the_unblinded_vector_with_each_block_starting_positive(settings):
    funnel = blinded_funnel(**settings)
    before = funnel.unblinded(X, seed=0).numpy().reshape(len(X), BLOCKS, -1)
    after = funnel(X, seed=0).z.numpy().reshape(before.shape)
    assert (before[..., 0] < 0).any() and np.array_equal(after, before * np.sign(before[..., :1]))
    assert np.allclose(np.linalg.norm(after, axis=2), 1) == funnel.config.unit_blocks


def test_only_a_blinded_funnel_has_blocks_and_they_count_in_its_fingerprint(run):
    assert AutoModel.from_pretrained(run).config.blocks == 0
    assert "blocks" not in json.loads((run / "config.json").read_text())
    with pytest.raises(ValueError, match="does not blind"):
        MixtureFunnelConfig(blocks=4)
    with pytest.raises(ValueError, match="a multiple of blocks"):
        blinded_funnel(blocks=5)
    variants = [{}, {"blocks": 2}, {"unit_blocks": True}]
    assert len({blinded_funnel(**settings).fingerprint() for settings in variants}) == 3


def test_the_pipeline_blinds(saved):
    released = pipeline("privacy-funnel", model=str(saved), trust_remote_code=True)(X[:5])
    np.testing.assert_allclose(released, blinded(X[:5], blocks=BLOCKS), atol=1e-5)


@pytest.mark.parametrize("ending", [".parquet", ".csv", ".tsv", ".jsonl", ".npy", ".npz", ".safetensors", ""])
def test_the_score_follows_the_vectors_in_every_format(saved, tmp_path, ending):
    dvpf.apply(saved, X[:20], tmp_path / f"z{ending}")
    scores = dvpf.compare(tmp_path / f"z{ending}", tmp_path / f"z{ending}")
    np.testing.assert_allclose(scores, best_cosines(X[:20], X[:20]), atol=1e-5)


def test_vectors_without_a_stamp_are_given_their_blocks_or_their_funnel(saved, tmp_path):
    z = dvpf.apply(saved, X)
    dvpf.apply(saved, X, tmp_path / "z.parquet")
    for gallery, options in ((z, {"blocks": BLOCKS}), (z, {"funnel": saved}), (tmp_path / "z.parquet", {})):
        np.testing.assert_allclose(dvpf.compare(z[:3], gallery, **options), best_cosines(X[:3], X), atol=1e-5)
    with pytest.raises(dvpf.DvpfError, match="look blinded in 3 blocks"):
        dvpf.compare(z[:3], z)
    for gallery, options, message in (
        (tmp_path / "z.parquet", {"blocks": 0}, "0 by --blocks and 3 by the stamp"),
        (tmp_path / "z.parquet", {"funnel": blinded_funnel(unit_blocks=True)}, "was released by funnel"),
        (z, {"blocks": 5}, "do not make 5 equal blocks"),
        (z, {"blocks": -1}, "whole number"),
        (z, {"blocks": 2, "funnel": saved}, "2 by --blocks and 3 by the funnel"),
    ):
        with pytest.raises(dvpf.DvpfError, match=message):
            dvpf.compare(z, gallery, **options)


@pytest.mark.parametrize("z", [X, np.abs(X), X + 9 * (np.arange(12) < 3), blinded(X[:5], blocks=BLOCKS)])
def test_plain_or_few_rows_are_not_taken_for_blinded_ones(z):
    assert np.allclose(dvpf.compare(z, z).diagonal(), 1, atol=1e-5)


def test_a_blinded_stamp_is_no_mapping_for_a_reader_of_format_1_and_a_plain_one_still_is():
    stamp = {"funnel": {"fingerprint": "a", "blocks": 8}}
    assert decode_stamp(encode_stamp(stamp), "z") == stamp and isinstance(json.loads(encode_stamp(stamp)), list)
    assert json.loads(encode_stamp({"dataset": "d"})) == {"format_version": 1, "dataset": "d"}
    for text, message in (('{"format_version": 3}', "Upgrade"), ('[{"funnel": {"blocks": "8"}}]', "damaged")):
        with pytest.raises(dvpf.DvpfError, match=message):
            decode_stamp(text, "z")


def test_blinded_releases_are_neither_decoded_nor_released_again(saved, run, tmp_path):
    with pytest.raises(dvpf.DvpfError, match="lost the sign"):
        dvpf.apply(saved, X, tmp_path / "z.parquet", decoded=True)
    dvpf.apply(saved, X, tmp_path / "z.parquet")
    with pytest.raises(dvpf.DvpfError, match="holds blinded releases"):
        dvpf.apply(run, tmp_path / "z.parquet")
    with pytest.raises(dvpf.DvpfError, match="holds blinded releases"):
        dvpf.train(tmp_path / "z.parquet", blind=True)


def test_a_template_of_blinded_photos_is_that_of_the_unblinded_ones():
    rng = np.random.default_rng(0)
    template = np.repeat(np.arange(20), 5)
    z = (rng.standard_normal((20, 60))[template] + 0.3 * rng.standard_normal((100, 60))).astype(np.float32)
    templates = Templates(template, rng.integers(3, size=100), rng.uniform(0.5, 1, 100))
    pooled = pool_templates(blinded(z, blocks=BLOCKS), templates, BLOCKS)
    expected = blinded(pool_templates(z, templates), blocks=BLOCKS)
    np.testing.assert_allclose(blinded(pooled, blocks=BLOCKS), expected, atol=1e-5)


@pytest.mark.slow
def test_the_graph_blinds_says_so_and_gives_failed_embeddings_nothing_to_match(saved, graph):
    session = onnxruntime.InferenceSession(graph)
    x = X[:6].copy()
    x[0] = 0
    x[1, 3] = np.nan
    x[2, 3] = np.inf
    (z,) = session.run(None, {"x": x})
    assert np.isnan(z[:3]).all()
    np.testing.assert_allclose(z[3:], blinded(x[3:], blocks=BLOCKS), atol=1e-5)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["blocks"], metadata["fingerprint"]) == ("3", blinded_funnel().fingerprint())


def test_the_export_check_forgives_only_a_sign_that_rounding_can_flip():
    expected = np.array([[1e-7, 1, 0.5, 1]])
    assert relative_difference(np.array([[1e-7, -1, 0.5, 1]]), expected, 2, 1e-3) < 1e-6
    assert relative_difference(np.array([[1e-7, 1, -0.5, -1]]), expected, 2, 1e-3) == 2


@pytest.fixture
def narrow():
    with auditing_only("verification"):
        yield


@pytest.mark.usefixtures("narrow")
def test_every_route_to_an_audit_verifies_by_the_blinded_score(saved, graph, tmp_path):
    rows = {**ROWS, "file": np.arange(len(X)).astype(str)}
    z = dvpf.apply(saved, X)
    file = tmp_path / "z.parquet"
    dvpf.apply(saved, rows, file, keep=["group", "identity", "file"])
    unnamed = onnx.load(graph)
    del unnamed.metadata_props[:]
    onnx.save(unnamed, tmp_path / "unnamed.onnx")

    def verified(data, **options):
        found = dvpf.audit(data, "group", quick=True, **options)["released"]
        return found["blocks"], found["utility"]["verification"]["at_fmr"]["1e-1"]["threshold"]

    own = verified(rows, funnel=saved)
    impostors = best_cosines(X, X)[ROWS["identity"][:, None] != ROWS["identity"]]
    assert own == (BLOCKS, pytest.approx(np.quantile(impostors, 0.9), abs=0.02))
    for data, options in (
        (rows, {"funnel": graph}),
        (rows, {"funnel": tmp_path / "unnamed.onnx", "blocks": BLOCKS}),
        (rows, {"released": file}),
        (file, {}),
        ({**rows, "embedding": z}, {"blocks": BLOCKS}),
    ):
        assert verified(data, **options) == pytest.approx(own, abs=1e-4)


@pytest.mark.usefixtures("narrow")
def test_an_audit_does_not_quietly_take_blinded_vectors_for_plain_ones(saved):
    with pytest.raises(dvpf.DvpfError, match="--blocks 3"):
        dvpf.audit({**ROWS, "embedding": blinded(X, blocks=BLOCKS)}, "group", quick=True)
    with pytest.raises(dvpf.DvpfError, match="2 by --blocks and 3 by the funnel"):
        dvpf.audit(ROWS, "group", funnel=saved, blocks=2, quick=True)
    with pytest.raises(dvpf.DvpfError, match="look blinded"):
        dvpf.audit(ROWS, "group", funnel=lambda x: blinded(x, blocks=BLOCKS), quick=True)


def test_the_card_gives_a_score_that_works_and_names_no_attribute(saved):
    card = model_card(blinded_funnel(thresholds={"1e-3": 0.4}), str(saved))
    assert all(words in card for words in ("named none", "not encryption", "Threshold of the blinded score"))
    variables = {}
    exec(card.split("```python")[1].split("```")[0], variables)
    x = variables["x"].numpy()
    np.testing.assert_allclose(variables["scores"].detach(), best_cosines(x, x), atol=1e-5)


@pytest.mark.usefixtures("brief_attacks")
def test_the_transformer_blinds_without_labels():
    transformer = dvpf.FunnelTransformer(recipe=BRIEF, latent_dim=8, blind=True, blocks=2)
    z = transformer.fit_transform(X)
    np.testing.assert_allclose(z, blinded(transformer.funnel_.unblinded(X).numpy(), blocks=2), atol=1e-5)


def test_a_stored_blinded_funnel_keeps_its_release_its_fingerprint_and_its_audit():
    funnel = AutoModel.from_pretrained(STORED)
    expected = load_file(STORED / "expected.safetensors")
    torch.testing.assert_close(funnel(expected["x"]).z, expected["z"], atol=1e-4, rtol=1e-4)
    audit = Audit.read(STORED / "audit.json")
    assert funnel.fingerprint() == audit.funnel.fingerprint
    assert funnel.config.blocks == audit.released.blocks == 2


@pytest.mark.parametrize("name", ["released.parquet", "released.safetensors", "released.npy"])
def test_stored_blinded_vectors_keep_their_score(name):
    expected = load_file(STORED / "expected.safetensors")
    np.testing.assert_allclose(dvpf.compare(STORED / name, expected["z"]), expected["scores"], atol=1e-5)


@pytest.mark.usefixtures("brief_attacks")
def test_a_stored_blinded_recipe_still_blinds():
    assert dvpf.train(people(300), recipe=STORED / "recipe.yaml").config.blocks == 2
