import json
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard, constants
from transformers import AutoModel
from transformers.dynamic_module_utils import get_class_from_dynamic_module

import dvpf
from dvpf.audit.results import Audit
from dvpf.publishing import client, pushing
from dvpf.publishing.attachment import take_results
from dvpf.report.cards import as_text
from dvpf.training.loop import Loop
from hub_stand_in import XetStorage
from support import BRIEF, FOLDED, ROOT, TINY, frame, people, pictures, python, same_weights, save_photo

pytestmark = pytest.mark.usefixtures("brief_attacks")
WITHOUT_DVPF = """
import json, sys
sys.modules["dvpf"] = sys.modules["timm"] = None
{snippet}
generator = AutoModel.from_pretrained("someone/funnel", subfolder="generator", trust_remote_code=True)
assert generator(z, dict(group=torch.tensor([0, 1, 0, 1]))).shape == (4, 12)
from PIL import Image
from transformers import pipeline
assert len(released_rows) == 4
images = pipeline("privacy-funnel", model={images!r}, trust_remote_code=True)
print(json.dumps([
    funnel(torch.ones(2, 12), seed=3).z.tolist(),
    [z.tolist() for z in release(torch.ones(2, 12).numpy(), seed=3)],
    images(Image.new("RGB", (30, 20), "red"), seed=3).tolist(),
]))
"""


@pytest.fixture
def xet(hub, monkeypatch):
    """The route that uploads take where hf_xet is installed."""
    pytest.importorskip("hf_xet")
    storage = XetStorage(hub)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr("huggingface_hub.utils._xet.get_xet_session", lambda: storage)
    return storage


@pytest.mark.slow
def test_a_pushed_funnel_loads_by_name_where_dvpf_is_absent(hub, run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    metrics = dvpf.audit(people(seed=1), "group", funnel=folder, quick=True, attach=True)
    dvpf.push(folder, "someone/funnel", include="generator")
    files = hub.files["someone/funnel"]
    assert hub.private["someone/funnel"] and {name for name in files if not name.endswith(".py")} == {
        "README.md",
        "config.json",
        "model.safetensors",
        "generator/config.json",
        "generator/model.safetensors",
    }
    threshold = metrics["released"]["utility"]["verification"]["at_fmr"]["1e-3"]["threshold"]
    assert json.loads(files["config.json"])["thresholds"]["1e-3"] == threshold
    card = ModelCard(files["README.md"].decode())
    assert card.data.pipeline_tag is None  # each of the Hub's own pipelines takes text, sound or pictures
    assert card.data.eval_results[0].metric_value == round(metrics["released"]["leakage"]["group"]["strongest"], 4)

    image_funnel = dvpf.train(pictures(), "color", recipe=TINY, output_dir=tmp_path / "images")
    script = WITHOUT_DVPF.format(
        snippet=re.search(r"```python\n(.*?)```", card.text, re.S)[1], images=str(tmp_path / "images")
    )
    direct, piped, image = json.loads(
        python("-c", script, cwd=tmp_path, HF_ENDPOINT=hub.url, HF_HOME=str(tmp_path / "home"))
    )
    assert direct == AutoModel.from_pretrained(run)(torch.ones(2, 12), seed=3).z.tolist()
    np.testing.assert_allclose(piped, direct, atol=1e-5)
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).expand(1, 3, 10, 10)
    np.testing.assert_allclose(image, image_funnel(red, seed=3).z[0].detach(), atol=1e-5)


def test_other_networks_go_up_only_when_named_and_nothing_goes_public_unasked(hub, run):
    dvpf.push(run, "someone/open", public=True, public_training_rows=True, include=["generator"])
    assert "generator/model.safetensors" in hub.files["someone/open"] and not hub.private["someone/open"]
    assert "not been audited" in hub.files["someone/open"]["README.md"].decode()
    with pytest.raises(dvpf.DvpfError, match="exists and is public"):
        dvpf.push(run, "someone/open")


def test_a_private_repository_is_not_made_public_or_taken_for_public(hub, run):
    dvpf.push(run, "someone/funnel")
    with pytest.raises(dvpf.DvpfError, match="exists and is private"):
        dvpf.push(run, "someone/funnel", public=True, public_training_rows=True)
    assert hub.private["someone/funnel"] and hub.commits == 1


def test_a_push_deletes_the_parts_that_it_leaves_out_and_no_other_file(hub, run):
    dvpf.push(run, "someone/fresh")
    dvpf.push(run, "someone/funnel", include=["generator", "training_rows.npy"])
    theirs = dict.fromkeys([".gitattributes", "notes.md", "demo.py", "generator/notes.md", "other/config.json"], b"")
    hub.files["someone/funnel"] |= theirs
    with pytest.warns(dvpf.DvpfWarning, match="Deleted .*'generator'.*'training_rows.npy'"):
        dvpf.push(run, "someone/funnel")
    assert hub.files["someone/funnel"].keys() == hub.files["someone/fresh"].keys() | theirs.keys()


def test_a_name_without_an_owner_fetches_from_where_it_pushes(hub, run, tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes(b"state")
    pushing.push_funnel(AutoModel.from_pretrained(run), None, "funnel", False, checkpoint_of=tmp_path)
    pushing.TrainingPublisher("funnel", pushes_checkpoint=True).fetch(tmp_path / "there")
    assert (tmp_path / "there/checkpoint.safetensors").read_bytes() == b"state"
    assert b'"someone/funnel"' in hub.files["someone/funnel"]["README.md"]


def test_through_xet_a_checkpoint_is_replaced_in_one_commit_or_not_at_all(hub, xet, run, tmp_path):
    def push(state):
        (tmp_path / "checkpoint.safetensors").write_bytes(state)
        pushing.push_funnel(AutoModel.from_pretrained(run), None, "someone/funnel", False, checkpoint_of=tmp_path)

    (tmp_path / "losses.jsonl").touch()
    push(b"first")
    (tmp_path / "losses.jsonl").unlink()
    push(b"second")
    hub.fault = "storage"
    with pytest.raises(dvpf.DvpfError, match="connection to the Hub failed"):
        push(b"third")
    stored = {name: content for name, content in hub.files["someone/funnel"].items() if "checkpoint" in name}
    assert stored == {"last-checkpoint/checkpoint.safetensors": b"second"} and (hub.commits, xet.files) == (2, 4)


def test_another_funnels_audit_is_refused(hub, run, tmp_path):
    dvpf.audit(people(40), "group", quick=True, output_dir=tmp_path)
    with pytest.raises(dvpf.DvpfError, match="not an audit of this funnel"):
        dvpf.push(run, "someone/funnel", audit=tmp_path)


@pytest.mark.parametrize(
    ("fault", "message"), [("refuse", "refused the push.*403: Forbidden"), ("drop", "connection to the Hub failed")]
)
def test_a_failed_push_leaves_the_run_whole(hub, tmp_path, fault, message, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.fault = fault
    with pytest.raises(dvpf.DvpfError, match=message):
        dvpf.train(people(), "group", recipe=TINY, output_dir=tmp_path, push_to_hub="someone/funnel")
    assert dvpf.apply(tmp_path, people()).shape == (300, 4)


def test_a_missing_token_is_reported_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "get_token", lambda: None)
    with pytest.raises(dvpf.DvpfError, match="hf auth login"):
        dvpf.train(people(), "group", recipe=TINY, output_dir=tmp_path, push_to_hub="someone/funnel")
    assert not list(tmp_path.iterdir())


def test_training_pushes_its_checkpoints(hub, monkeypatch):
    monkeypatch.setattr(pushing, "_SECONDS_BETWEEN_PUSHES", 0)
    funnel = dvpf.train(people(), "group", recipe=TINY, push_to_hub="someone/funnel")
    assert len(hub.blobs) == 2 and funnel.fingerprint() in hub.files["someone/funnel"]["README.md"].decode()


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [TINY, {**BRIEF, **FOLDED, "epochs": 3, "batch_size": 64}], ids=["paper", "mixture"])
def test_an_interrupted_run_goes_on_from_the_hub_in_another_folder(hub, tmp_path, monkeypatch, recipe):
    options = {"recipe": recipe, "push_to_hub": "someone/funnel", "push_checkpoint": True, "resume": True}
    real, updates = Loop._update, []

    def interrupted(loop, *rest):
        updates.append(loop.progress.update)
        if loop.progress.update == 5:
            signal.raise_signal(signal.SIGINT)
        return real(loop, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_update", interrupted)
        with pytest.raises(KeyboardInterrupt), pytest.warns(dvpf.DvpfWarning, match="holds no checkpoint"):
            dvpf.train(people(), "group", output_dir=tmp_path / "here", **options)
        assert "last-checkpoint/checkpoint.safetensors" in hub.files["someone/funnel"]
        with pytest.raises(dvpf.DvpfError, match="different data"):
            dvpf.train(people(seed=1), "group", output_dir=tmp_path / "other", **options)
        resumed = dvpf.train(people(), "group", output_dir=tmp_path / "there", **options)
    assert updates == list(range(len(updates))) and len(updates) > 6
    assert same_weights(resumed, dvpf.train(people(), "group", recipe=recipe, output_dir=tmp_path / "unbroken"))
    for name in ("losses.jsonl", "run.json"):
        assert (tmp_path / "there" / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()
    assert not [name for name in hub.files["someone/funnel"] if "checkpoint" in name]


@pytest.mark.parametrize(
    ("options", "message"), [({}, "needs a repository"), ({"push_to_hub": "a/b", "max_leakage": 0.1}, "no single")]
)
def test_a_checkpoint_that_cannot_be_pushed_is_refused_before_training(hub, options, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        dvpf.train(people(), "group", push_checkpoint=True, **options)


@pytest.mark.slow
def test_a_run_holds_its_card_and_an_attached_audit_refreshes_it(tmp_path):
    rows = people()
    dvpf.train(rows, "group", recipe=TINY, output_dir=tmp_path, license="cc-by-nc-4.0", validation=people(seed=2))
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.license == "cc-by-nc-4.0" and "not been audited" in card.text and "4.57 or later" in card.text
    assert "300 rows of at most 150 people" in card.text and f"| group | a | {sum(rows['group'] == 'a')} |" in card.text
    metrics = dvpf.audit(people(seed=1), "group", funnel=tmp_path, quick=True, attach=True)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.eval_results[0].metric_value == round(metrics["released"]["leakage"]["group"]["strongest"], 4)
    assert card.data.license == "cc-by-nc-4.0" and "Cosine threshold" in card.text
    (tmp_path / "README.md").write_text("My notes")
    with pytest.warns(dvpf.DvpfWarning, match="not written by dvpf"):
        dvpf.audit(people(40, seed=1), "group", funnel=tmp_path, quick=True, attach=True)
    assert (tmp_path / "README.md").read_text() == "My notes"


def test_the_training_population_names_no_person(tmp_path):
    rows = people()
    rows["speaker"] = np.char.add("Someone ", rows["group"])
    dvpf.train(rows, "speaker", recipe=TINY, output_dir=tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert "2 classes, names withheld" in card and "Someone" not in card + (tmp_path / "config.json").read_text()


def test_a_rejected_card_is_reported_with_the_hubs_reason(hub, run):
    with pytest.raises(dvpf.DvpfError, match=r'rejected the card.*"license" must be one of'):
        dvpf.push(run, "someone/funnel", license="mine")
    assert not hub.files


@pytest.mark.slow
def test_a_data_set_name_with_accents_gives_a_card_that_the_hub_takes(hub, run, tmp_path):
    frame(people(40, seed=1)).to_parquet(tmp_path / "données_顔.parquet")
    dvpf.audit(tmp_path / "données_顔.parquet", "group", funnel=run, quick=True, output_dir=tmp_path / "audit")
    dvpf.push(run, "someone/funnel", audit=tmp_path / "audit")
    result = ModelCard(hub.files["someone/funnel"]["README.md"].decode()).data.eval_results[0]
    assert "données_顔" in result.dataset_name and "donnees" in result.dataset_type


def test_a_network_of_format_1_goes_up_with_its_code(hub):
    dvpf.push(ROOT / "tests/fixtures/format_1/genpf", "someone/funnel", include="generator")
    files = hub.files["someone/funnel"]
    assert json.loads(files["generator/config.json"])["auto_map"]["AutoModel"] == "decoders.FilmGenerator"
    assert "decoders.py" in files and b"population was not recorded" in files["README.md"]


@pytest.mark.parametrize("stored", ["format_1/genpf", "format_4/funnel"])
def test_a_funnel_of_an_earlier_release_is_saved_and_pushed_with_todays_code_alone(hub, tmp_path, stored):
    folder = shutil.copytree(ROOT / "tests/fixtures" / stored, tmp_path / "run")
    funnel = AutoModel.from_pretrained(folder)
    funnel.save_pretrained(folder)
    assert AutoModel.from_pretrained(folder).fingerprint() == funnel.fingerprint()
    dvpf.push(folder, "someone/funnel")
    expected = set(hub.files["someone/funnel"])
    hub.files["someone/funnel"] |= dict.fromkeys(["portable.py", "vector_funnel.py", "generator/portable.py"], b"")
    with pytest.warns(dvpf.DvpfWarning, match="Deleted .*'vector_funnel.py'"):
        dvpf.push(folder, "someone/funnel")
    assert set(hub.files["someone/funnel"]) == expected


def test_a_funnel_that_runs_its_own_copy_of_the_code_pushes_through_dvpf(hub, run, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    name = json.loads((run / "config.json").read_text())["auto_map"]["AutoModel"]
    funnel = get_class_from_dynamic_module(name, run).from_pretrained(run)
    assert not type(funnel).__module__.startswith("dvpf")
    funnel.push_to_hub("someone/funnel", token=True)
    dvpf.push(run, "someone/other")
    assert hub.files["someone/funnel"]["model.safetensors"] == hub.files["someone/other"]["model.safetensors"]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mapped files")
def test_a_returned_funnel_maps_no_file():
    funnel = dvpf.train(people(), "group", recipe=TINY)
    assert funnel.name_or_path not in Path("/proc/self/maps").read_text()


def test_a_data_set_goes_up_with_its_card(hub, tmp_path, monkeypatch):
    monkeypatch.delattr("os.symlink")  # Windows lets few users make one
    for person in range(5):
        save_photo(tmp_path / f"lfw/P_{person}/P_{person}_0001.jpg")
    hub.files["someone/faces"] = {"validation.parquet": b"of another data set"}
    dvpf.dataset("lfw", tmp_path / "lfw", output_dir=tmp_path / "out", push_to_hub="someone/faces")
    assert (
        hub.files["someone/faces"].keys() == {"README.md", "train.parquet", "test.parquet"}
        and hub.private["someone/faces"]
    )


@pytest.mark.slow
def test_a_card_names_no_person_and_a_later_audit_keeps_the_thresholds(hub, run, tmp_path):
    folder, rows = shutil.copytree(run, tmp_path / "run"), people(30, 4, seed=7)
    dvpf.audit(people(seed=1), "group", funnel=folder, quick=True, attach=True)
    rows["person"] = np.char.add("Person ", rows.pop("identity"))
    assert "Person 7-" in " ".join(dvpf.audit(rows, "person", funnel=folder, quick=True, attach=True)["warnings"])
    dvpf.push(folder, "someone/funnel")
    assert b"Person 7-" not in hub.files["someone/funnel"]["README.md"]
    assert "1e-3" in json.loads(hub.files["someone/funnel"]["config.json"])["thresholds"]


@pytest.mark.slow
def test_thresholds_of_pooled_templates_are_not_stored_for_single_photos(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    rows = people(60, 4, seed=3)
    rows["file"] = [f"{n}.jpg" for n in range(240)]
    pairs = [f"{a} {b} {int(a // 2 == b // 2)}\n" for a in range(120) for b in range(a)]
    (tmp_path / "ijbc_template_pair_label.txt").write_text("".join(pairs))
    (tmp_path / "ijbc_face_tid_mid.txt").write_text("".join(f"{n}.jpg {n // 2} {n}\n" for n in range(240)))
    (tmp_path / "ijbc_name_5pts_score.txt").write_text("".join(f"{n}.jpg {'1 ' * 10}1\n" for n in range(240)))
    del rows["identity"]
    with pytest.warns(dvpf.DvpfWarning, match="thresholds are for templates"):
        metrics = dvpf.audit(
            rows, "group", funnel=folder, verification=tmp_path, quick=True, attach=True, output_dir=tmp_path / "audit"
        )
    points = metrics["released"]["utility"]["protocol"]["at_fmr"]
    of_templates = {fmr: point["threshold"] for fmr, point in points.items() if point["threshold"] is not None}
    assert of_templates and json.loads((folder / "config.json").read_text())["thresholds"] is None
    assert "template threshold" in (tmp_path / "audit/report.html").read_text()
    audit = Audit.read(tmp_path / "audit")
    funnel = AutoModel.from_pretrained(folder)
    for stored, kept in ((of_templates, None), ({"1e-3": 0.5}, {"1e-3": 0.5})):
        funnel.config.thresholds = stored
        take_results(funnel, audit)
        assert funnel.config.thresholds == kept


def test_names_stay_text_in_cards():
    assert not set("<>|[]`\n") & set(as_text("<b>a|b</b>\n[x](http://y) `z`"))
