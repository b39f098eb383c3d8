"""What a template leaks when it is pooled from several photos, as a gallery pools them."""

import numpy as np
import pytest

import dvpf
from dvpf.audit.sections.scenarios import Albums
from dvpf_gallery.scores import blinded, pooled, unit
from narrow_audit import auditing_only
from support import only_attackers

PHOTOS = 6


def photos(people, leak, seed):
    """The class is in the size of one number of each half, which no sign hides and each photo's own noise blurs."""
    rng = np.random.default_rng(seed)
    group = rng.integers(2, size=people)
    centres = 3 * rng.standard_normal((people, 12))
    centres[:, 1::6] = 2 * (group if leak else rng.permutation(group))[:, None]
    person = np.repeat(np.arange(people), PHOTOS)
    z = centres[person] + 1.5 * rng.standard_normal((len(person), 12))
    return {"embedding": z.astype(np.float32), "group": group[person], "identity": person + 1000 * seed}


def audit(blocks, leak=True, **options):
    rows, second = photos(900, leak, 1), photos(300, leak, 2)
    for table in (rows, second):
        table["embedding"] = blinded(table["embedding"], blocks=blocks)
    with auditing_only("scenarios"), only_attackers("linear", "block_quadratic"):
        return dvpf.audit(rows, "group", second_data=second, blocks=blocks, quick=True, **options)


@pytest.mark.parametrize("blocks", [0, 2])
def test_a_template_is_the_gallerys_own(blocks):
    rows = photos(40, True, 0)
    z = blinded(rows["embedding"], blocks=blocks)[:-7]  # the last person is left with none, and the one before with 5
    found = Albums.among(rows["group"][:-7], rows["identity"][:-7]).templates(z, blocks)
    expected = [pooled(z[start : start + PHOTOS], blocks=blocks) for start in range(0, len(z), PHOTOS)]
    np.testing.assert_allclose(unit(found), expected, atol=1e-6)


@pytest.mark.parametrize(("blocks", "side"), [(0, "raw"), (2, "released")])
def test_a_template_tells_more_than_one_photo_and_the_verdict_and_the_gate_say_so(blocks, side):
    metrics = audit(blocks, policy={"leakage": {"several_photos": 0.1}})
    found = metrics[side]["leakage"]["group"]
    for template in (found["template"], found["second_data"]["template"]):
        assert template["strongest"] > template["one_photo"] + 0.05
        assert template["mean_photos"] == PHOTOS
    sentence = f"template pooled from a person's photos reads group at {found['template']['strongest']:.1%}"
    assert any(sentence in line["text"] for line in metrics["verdict"])
    assert not metrics["gate"]["passed"]


def test_a_template_of_an_unrelated_label_is_read_at_chance():
    found = audit(2, leak=False)["released"]["leakage"]["group"]
    assert max(found["template"]["strongest"], found["second_data"]["template"]["strongest"]) < 0.62
