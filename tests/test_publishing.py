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

import dvpf
from dvpf.fitting.engine.loop import Loop
from dvpf.hub import client, pushing
from dvpf.report.cards import as_text
from hub_stand_in import Hub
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
vectors = pipeline("privacy-funnel", model="someone/funnel", trust_remote_code=True)
images = pipeline("privacy-funnel", model={images!r}, trust_remote_code=True)
print(json.dumps([
    funnel(torch.ones(2, 12), seed=3).z.tolist(),
    [z.tolist() for z in vectors(torch.ones(2, 12).numpy(), seed=3)],
    images(Image.new("RGB", (30, 20), "red"), seed=3).tolist(),
]))
"""


@pytest.fixture
def hub(monkeypatch):
    server = Hub()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    # Downloads take their address from this, which was filled in when the library was imported.
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setenv("HF_TOKEN", "hf_stand_in")
    yield server
    server.shutdown()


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
    dvpf.push(run, "someone/open", public=True, include=["generator"])
    assert "generator/model.safetensors" in hub.files["someone/open"] and not hub.private["someone/open"]
    assert "not been audited" in hub.files["someone/open"]["README.md"].decode()
    with pytest.raises(dvpf.DvpfError, match="exists and is public"):
        dvpf.push(run, "someone/open")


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


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mapped files")
def test_a_returned_funnel_maps_no_file():
    funnel = dvpf.train(people(), "group", recipe=TINY)
    assert funnel.name_or_path not in Path("/proc/self/maps").read_text()


def test_a_data_set_goes_up_with_its_card(hub, tmp_path, monkeypatch):
    monkeypatch.delattr("os.symlink")  # Windows lets few users make one
    for person in range(5):
        save_photo(tmp_path / f"lfw/P_{person}/P_{person}_0001.jpg")
    dvpf.dataset("lfw", tmp_path / "lfw", output_dir=tmp_path / "out", push_to_hub="someone/faces")
    assert (
        hub.files["someone/faces"].keys() == {"README.md", "train.parquet", "test.parquet"}
        and hub.private["someone/faces"]
    )


def test_a_card_names_no_person_and_a_later_audit_keeps_the_thresholds(hub, run, tmp_path):
    folder, rows = shutil.copytree(run, tmp_path / "run"), people(30, 4, seed=7)
    dvpf.audit(people(seed=1), "group", funnel=folder, quick=True, attach=True)
    rows["person"] = np.char.add("Person ", rows.pop("identity"))
    assert "Person 7-" in " ".join(dvpf.audit(rows, "person", funnel=folder, quick=True, attach=True)["warnings"])
    dvpf.push(folder, "someone/funnel")
    assert b"Person 7-" not in hub.files["someone/funnel"]["README.md"]
    assert "1e-3" in json.loads(hub.files["someone/funnel"]["config.json"])["thresholds"]


def test_names_stay_text_in_cards():
    assert not set("<>|[]`\n") & set(as_text("<b>a|b</b>\n[x](http://y) `z`"))
