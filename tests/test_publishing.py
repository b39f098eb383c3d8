import json
import re
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard, constants
from transformers import AutoModel

import dvpf
from dvpf.hub import client, pushing
from dvpf.report.cards import as_text
from hub_stand_in import Hub
from support import TINY, people, pictures, python, save_photo

WITHOUT_DVPF = """
import json, sys
sys.modules["dvpf"] = sys.modules["timm"] = None
{snippet}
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
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setenv("HF_TOKEN", "hf_stand_in")
    yield server
    server.shutdown()


def test_a_pushed_funnel_loads_by_name_where_dvpf_is_absent(hub, run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    metrics = dvpf.audit(people(seed=1), "group", funnel=folder, quick=True, attach=True)
    dvpf.push(folder, "someone/funnel")
    files = hub.files["someone/funnel"]
    assert hub.private["someone/funnel"] and {name for name in files if not name.endswith(".py")} == {
        "README.md",
        "config.json",
        "model.safetensors",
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
    ("fault", "message"), [("refuse", "refused the push"), ("drop", "connection to the Hub failed")]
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


def test_a_data_set_goes_up_with_its_card(hub, tmp_path):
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
