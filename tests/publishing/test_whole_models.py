"""A model with all its networks goes to the Hub, and comes back where dvpf is absent."""

import json
import re

import pytest
import torch
from transformers import AutoModel

import dvpf
from building_blocks import MODELS, Critic, batch_for, mean_gap, small
from support import OLDER_TRANSFORMERS, people, python, same_weights

WITHOUT_DVPF = """
import os, sys
sys.modules["dvpf"] = None
if os.environ["PYTHONPATH"]:  # an older transformers cannot import the newest kernels
    sys.modules["kernels"] = None
{snippet}
assert z.shape == (4, 4) and len(released_rows) == 4
for name, batch, fingerprint, losses in torch.load("cases.pt"):
    model = AutoModel.from_pretrained(name, trust_remote_code=True)
    torch.manual_seed(0)
    torch.testing.assert_close(model(**batch).losses, losses)
    assert model.funnel.fingerprint() == fingerprint
"""


@pytest.mark.slow
@pytest.mark.parametrize("library", ["", *OLDER_TRANSFORMERS], ids=lambda path: path or "installed")
def test_a_pushed_model_loads_and_gives_its_losses_without_dvpf(hub, tmp_path, library):
    cases = []
    for name in MODELS:
        model = small(name, images=name == "vib").eval()
        model.fit_scaling(people())
        model.push_to_hub(f"someone/{name}")
        torch.manual_seed(0)
        losses = {term: value.detach() for term, value in model(**batch_for(model)).losses.items()}
        cases.append((f"someone/{name}", batch_for(model), model.funnel.fingerprint(), losses))
    torch.save(cases, tmp_path / "cases.pt")
    model = small(parts={"leakage_loss": mean_gap})
    model.fit_scaling(people())
    model.push_to_hub("someone/own")
    card = hub.files["someone/own"]["README.md"].decode()
    assert all(hub.private.values()) and "leakage_loss (mean_gap)" in card and "has not been audited" in card
    script = WITHOUT_DVPF.format(snippet=re.search(r"```python\n(.*?)```", card, re.S)[1])
    python("-c", script, cwd=tmp_path, HF_ENDPOINT=hub.url, HF_HOME=str(tmp_path / "home"), PYTHONPATH=library)


def test_a_push_withholds_names_of_people_and_says_which_parts_it_lacks(hub, tmp_path):
    model = small(sensitive={"speaker": ["Ada", "Bob"]}, parts={"latent_discriminator": Critic()})
    with pytest.raises(dvpf.DvpfError, match="public_training_rows"):
        model.push_to_hub("someone/model", private=False)
    with pytest.warns(dvpf.DvpfWarning, match="may be people"):
        model.push_to_hub("someone/model")
    files = hub.files["someone/model"]
    assert json.loads(files["config.json"])["sensitive"] == {"speaker": ["0", "1"]}
    assert not any(b'"Ada"' in content for content in files.values()) and "Ada" in model.config.sensitive["speaker"]
    assert "latent_discriminator=Critic()).funnel" in files["README.md"].decode()
    assert same_weights(
        AutoModel.from_pretrained("someone/model", latent_discriminator=Critic(), cache_dir=tmp_path), model
    )
