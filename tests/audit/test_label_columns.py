"""An audit that is told no attribute."""

import numpy as np
import pandas as pd
import pytest

import dvpf
from dvpf.audit.label_columns import label_columns
from dvpf.data.readers import read_table
from dvpf.models.blinded_funnel import BlindedFunnel, BlindedFunnelConfig
from narrow_audit import auditing_only
from support import frame, people

ROWS = people(200)
NUMBERS = np.arange(400)


def test_labels_are_told_from_other_columns():
    further = {
        "file": [f"{n}.jpg" for n in NUMBERS],
        "row": NUMBERS,
        "camera": ["front"] * 400,
        "empty": [None] * 400,
        "age": np.random.default_rng(0).uniform(18, 80, 400),
        "religion": [None, "x", "y", "y"] * 100,
        "subject": [f"s{n // 2}" for n in NUMBERS],
        **{f"flag {n}": NUMBERS // n % 2 for n in range(1, 7)},
    }
    attacked, left_out = label_columns([read_table(frame({**ROWS, **further}))], ["identity", "task"])
    assert attacked == ["group", "age", *(f"flag {n}" for n in range(1, 7))]
    assert list(left_out) == ["religion", "subject"]


def test_a_column_must_vary_on_both_sides():
    attack = read_table({**ROWS, "split": ["train"] * 400, "site": NUMBERS % 2, "only_here": NUMBERS % 2})
    test = read_table({**ROWS, "split": ["test"] * 400, "site": NUMBERS * 0})
    attacked, left_out = label_columns([attack, test], ["identity"])
    assert (sorted(attacked), sorted(left_out)) == (["group", "task"], ["only_here", "site"])


@auditing_only()
def test_a_funnel_that_named_no_attribute_is_attacked_on_every_label(tmp_path):
    config = BlindedFunnelConfig(input_dim=12, latent_dim=12, cells=1, blocks=3, release="mean")
    BlindedFunnel(config).save_pretrained(tmp_path / "run")
    rows = {**ROWS, "religion": [None, "x", "y", "y"] * 100}
    metrics = dvpf.audit(frame(rows), funnel=tmp_path / "run", quick=True, fail_above=0.4)
    assert list(metrics["released"]["leakage"]) == ["group", "task"] and "religion" in metrics["gate"]["undecided"]
    assert "leaves out 'religion'" in " ".join(metrics["warnings"])


def test_otherwise_the_attribute_must_be_named(run):
    for data, funnel, message in (
        (ROWS, None, "Name the column"),
        (ROWS, run, "is to hide 'group'"),
        (ROWS["embedding"], np.tanh, "no label column"),
    ):
        with pytest.raises(dvpf.DvpfError, match=message):
            dvpf.audit(data, funnel=funnel)


@auditing_only()
def test_the_labels_themselves_may_stand_for_their_column():
    for labels, name in ((ROWS["group"], "label"), (pd.Series(ROWS["group"], name="sex"), "sex")):
        assert dvpf.audit(ROWS["embedding"], labels, quick=True)["raw"]["leakage"][name]["strongest"] > 0.9
