"""Measurements belong to the weights that they were made on, and weights to those who may see the training rows."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from sklearn.metrics import roc_auc_score
from transformers import AutoModel

import dvpf
from dvpf.attacks.membership_inference import infer_membership
from dvpf.inference.releasing import code_lengths
from dvpf.models.pipeline import FunnelPipeline
from support import ROOT, attacking_briefly, of_one_model

pytestmark = pytest.mark.usefixtures("brief_attacks")
HELD_OUT = of_one_model(300, 2, seed=1)


@pytest.fixture(scope="module")
def _failed(matching_run, tmp_path_factory):
    folder = shutil.copytree(matching_run, tmp_path_factory.mktemp("failed") / "run")
    with attacking_briefly():
        gate = dvpf.audit(HELD_OUT, "task", funnel=folder, quick=True, attach=True, fail_above=0.02)["gate"]
    assert gate["outcome"] == "failed"
    return folder


@pytest.fixture
def failed(_failed, tmp_path):
    """A run with thresholds, whose attached gate failed."""
    return shutil.copytree(_failed, tmp_path / "run")


def tuned(run):
    funnel = AutoModel.from_pretrained(run)
    with torch.no_grad():
        funnel.linear.weight[6:] *= 0.1
    return funnel


def as_an_earlier_release_left_it(run):
    config = json.loads((run / "config.json").read_text())
    del config["audit"]
    (run / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("is_old", [False, True])
def test_changed_weights_lose_what_was_measured(failed, hub, tmp_path, is_old):
    if is_old:
        as_an_earlier_release_left_it(failed)
    assert 0 < AutoModel.from_pretrained(failed).threshold(1e-3) < 1
    funnel = tuned(failed)
    with pytest.raises(ValueError, match="No threshold"):
        funnel.threshold(1e-3)
    dvpf.push(funnel, "someone/tuned")
    card = hub.files["someone/tuned"]["README.md"].decode()
    assert "not been audited" in card and "AUC" not in card and "Cosine threshold" not in card
    funnel.save_pretrained(failed)
    saved = AutoModel.from_pretrained(failed).config
    assert (saved.thresholds, saved.audit, saved.impostors, saved.membership) == (None, None, None, None)
    assert not (failed / "README.md").exists()


@pytest.mark.slow
def test_a_graph_of_changed_weights_has_no_thresholds(failed, tmp_path):
    dvpf.export(tuned(failed), tmp_path / "a.onnx")
    assert {entry.key: entry.value for entry in onnx.load(tmp_path / "a.onnx").metadata_props}["thresholds"] == "null"


@pytest.mark.parametrize("how", ["dtype", "half", "to"])
def test_float16_keeps_the_fingerprint_and_the_thresholds(failed, tmp_path, how):
    whole = AutoModel.from_pretrained(failed)
    half = AutoModel.from_pretrained(failed, **({"dtype": torch.float16} if how == "dtype" else {}))
    half = half.half() if how == "half" else half.to(torch.float16) if how == "to" else half
    half.save_pretrained(tmp_path / "half")
    for funnel in (half, AutoModel.from_pretrained(tmp_path / "half")):
        assert funnel.dtype == torch.float16
        assert (funnel.fingerprint(), funnel.threshold(1e-3)) == (whole.fingerprint(), whole.threshold(1e-3))
    dvpf.apply(whole, HELD_OUT, tmp_path / "a.parquet")
    dvpf.apply(half, HELD_OUT, tmp_path / "b.parquet")
    assert dvpf.compare(tmp_path / "a.parquet", tmp_path / "b.parquet").diagonal().min() > 0.999
    with torch.no_grad():
        half.linear.weight[0] += 1
    assert whole.fingerprint() not in (half.fingerprint(), AutoModel.from_pretrained(failed).bfloat16().fingerprint())


@pytest.mark.slow
@pytest.mark.parametrize("source", ["folder", "old folder", "copy", "audited again without a gate"])
def test_a_failed_gate_stops_export_and_push_unless_the_user_says_so(failed, hub, tmp_path, source):
    if source == "old folder":
        as_an_earlier_release_left_it(failed)
    if source == "copy":
        AutoModel.from_pretrained(failed).save_pretrained(failed := tmp_path / "copy")
    if source == "audited again without a gate":
        dvpf.audit(HELD_OUT, "group", funnel=failed, quick=True, attach=True)
    for call in (
        lambda: dvpf.export(failed, tmp_path / "a.onnx"),
        lambda: dvpf.push(failed, "someone/funnel"),
        lambda: AutoModel.from_pretrained(failed).push_to_hub("someone/funnel"),
    ):
        with pytest.raises(dvpf.DvpfError, match=r"audit failed.*--allow-failed-gate"):
            call()
    assert not hub.files and not (tmp_path / "a.onnx").exists()
    dvpf.push(failed, "someone/funnel", allow_failed_gate=True)
    card = hub.files["someone/funnel"]["README.md"].decode()
    assert "Gate failed" in card or "did not pass the gate" in card


@pytest.mark.slow
def test_an_undecided_gate_stops_them_too_and_a_passed_one_lifts_the_stop(failed, tmp_path):
    for policy, outcome in (
        ({"utility": {"accuracy": 0.5}}, "undecided"),
        ({"utility": {"tmr": {"1e-1": 0.2}}}, "passed"),
    ):
        found = dvpf.audit(HELD_OUT, "group", funnel=failed, quick=True, attach=True, policy=policy)
        assert found["gate"]["outcome"] == outcome
        if outcome == "undecided":
            with pytest.raises(dvpf.DvpfError, match="was undecided"):
                dvpf.export(failed, tmp_path / "a.onnx")
    assert dvpf.export(failed, tmp_path / "a.onnx") < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["config.json", "README.md", "audit.json"])
@pytest.mark.parametrize("step", ["write_text", "replace"])
def test_an_attachment_is_whole_or_absent_or_named_as_unfinished(failed, tmp_path, monkeypatch, name, step):
    def contents():
        return {path.name: path.read_bytes() for path in failed.iterdir() if path.is_file()}

    real = getattr(Path, step)

    def failing(path, *rest, **options):
        if path.name == name:
            raise OSError(28, "No space left on device")
        return real(path, *rest, **options)

    before = contents()
    with monkeypatch.context() as patch, pytest.raises(dvpf.DvpfError, match="No space left"):
        patch.setattr(Path, step, failing)
        dvpf.audit(of_one_model(60, 2, seed=2), "group", funnel=failed, quick=True, attach=True)
    if step == "write_text":
        assert contents() == before
        return
    with pytest.raises(dvpf.DvpfError, match="did not finish"):
        dvpf.export(failed, tmp_path / "a.onnx", allow_failed_gate=True)
    dvpf.audit(of_one_model(60, 2, seed=2), "group", funnel=failed, quick=True, attach=True)
    assert contents().keys() == before.keys()


def test_the_card_promises_no_guard_that_the_folders_own_code_lacks(failed):
    assert "gives NaN" in (failed / "README.md").read_text()
    (failed / "measured.py").unlink()
    dvpf.audit(of_one_model(60, 2, seed=2), "group", funnel=failed, quick=True, attach=True)
    card = (failed / "README.md").read_text()
    assert "drop all-zero rows first" in card and "gives NaN" not in card and "example_input" not in card


def test_a_stored_unit_funnel_keeps_its_outputs_and_its_measurements(tmp_path):
    folder = ROOT / "tests/fixtures/format_4/unit_funnel"
    expected = json.loads((folder / "expected.json").read_text())
    funnel = AutoModel.from_pretrained(folder)
    np.testing.assert_allclose(funnel(expected["x"]).z, expected["z"], atol=1e-5)
    assert (funnel.fingerprint(), funnel.threshold(1e-3)) == (expected["fingerprint"], expected["threshold"])
    assert funnel.measured("membership")["auc"] == expected["auc"]
    with pytest.raises(dvpf.DvpfError, match="audit failed"):
        dvpf.export(folder, tmp_path / "a.onnx")


def test_the_weights_tell_the_training_rows_and_the_releases_do_not(matching_run):
    funnel = AutoModel.from_pretrained(matching_run)
    trained, new = (of_one_model(1500, seed=seed)["embedding"] for seed in (0, 5))
    is_trained = np.arange(3000) < 1500
    assert roc_auc_score(is_trained, -code_lengths(funnel, np.concatenate([trained, new]))) > 0.53
    assert np.ptp(np.linalg.norm(dvpf.apply(funnel, np.concatenate([trained, new])), axis=1)) < 1e-5
    auc = funnel.config.membership["auc"]
    assert auc > 0.58 and f"an AUC of {auc:.2f}" in (matching_run / "README.md").read_text()
    assert infer_membership(funnel, new[:750], new[750:]).auc == pytest.approx(0.5, abs=0.05)


def test_a_decoder_reads_a_unit_release_at_the_length_that_it_learnt(matching_run):
    x = HELD_OUT["embedding"]
    decoded = dvpf.apply(matching_run, x, decoded=True) - x.mean(0)
    slope = (decoded * (x - x.mean(0))).sum() / np.square(decoded).sum()  # 1 for a least-squares reconstruction
    assert slope == pytest.approx(1, abs=0.15)


def test_a_public_push_needs_the_declaration_on_every_route(matching_run, hub, tmp_path):
    funnel = AutoModel.from_pretrained(matching_run)
    for call in (
        lambda: dvpf.push(matching_run, "someone/open", public=True),
        lambda: funnel.push_to_hub("someone/open", private=False),
        lambda: funnel.save_pretrained(tmp_path, push_to_hub=True, repo_id="someone/open", private=False),
    ):
        with pytest.raises(dvpf.DvpfError, match=r"an AUC of 0\.\d\d.*--public-training-rows"):
            call()
    assert not hub.private
    funnel.push_to_hub("someone/open", private=False, public_training_rows=True)
    assert hub.private == {"someone/open": False}


def test_the_usual_ways_to_push_give_what_dvpf_push_gives(matching_run, hub, tmp_path):
    funnel = AutoModel.from_pretrained(matching_run)
    dvpf.push(matching_run, "someone/funnel")
    expected = hub.files.pop("someone/funnel")
    for call in (
        lambda: funnel.push_to_hub("someone/funnel", commit_message="Mine", token="hf_mine", create_pr=False),
        lambda: funnel.save_pretrained(tmp_path, push_to_hub=True, repo_id="someone/funnel"),
        lambda: FunnelPipeline(funnel, device="cpu").push_to_hub("someone/funnel"),
    ):
        hub.private.clear()
        call()
        assert hub.private == {"someone/funnel": True} and hub.files.pop("someone/funnel") == expected
    with pytest.raises(dvpf.DvpfError, match="Leave out 'create_pr'"):
        funnel.push_to_hub("someone/funnel", create_pr=True)
    for part in (funnel.config, AutoModel.from_pretrained(ROOT / "tests/fixtures/format_1/genpf/generator")):
        with pytest.raises(ValueError, match="--include"):
            part.push_to_hub("someone/part")
