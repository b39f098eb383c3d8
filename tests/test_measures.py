"""Users of another measure are told which one applies to a funnel's output."""

import re

import numpy as np
import pytest

import dvpf
from dvpf.measures import measure_notice
from dvpf.report.cards import model_card
from support import QUICK, people

ROWS = people(200)


def trained_on(x, **options):
    return dvpf.train({**ROWS, "embedding": x}, "group", recipe=QUICK, latent_dim=8, epochs=0, **options)


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def off_centre(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measures") / "run"
    trained_on(ROWS["embedding"] + 5, output_dir=folder)
    return folder


@pytest.mark.parametrize("decoded", [False, True])
def test_apply_names_the_cosine_and_a_threshold_that_holds(off_centre, tmp_path, decoded):
    rows = {**ROWS, "embedding": ROWS["embedding"] + 5}
    with pytest.warns(dvpf.DvpfWarning, match="far from the origin.*Euclidean.*by cosine") as caught:
        dvpf.apply(off_centre, rows, tmp_path / "z.npy", decoded=decoded)
    threshold = float(re.search(r"above ([\d.]+) is", str(caught[-1].message))[1])
    impostors = dvpf.compare(tmp_path / "z.npy", tmp_path / "z.npy")[ROWS["identity"][:, None] != ROWS["identity"]]
    assert threshold == pytest.approx(np.quantile(impostors, 0.999), abs=1e-4)


def test_the_card_gives_the_audited_threshold_which_is_not_for_decoded_vectors(off_centre):
    funnel = dvpf.loading.load_funnel(off_centre)
    assert "`dvpf audit --attach`" in model_card(funnel)
    funnel.config.thresholds = {"1e-3": 0.4321}
    assert "above 0.4321 is a match" in model_card(funnel)
    assert "0.4321" not in measure_notice(funnel, decoded=True)[0]


def test_only_centred_unit_vectors_need_no_notice():
    x = ROWS["embedding"]
    assert measure_notice(trained_on(unit(x))) == []
    assert "vectors lie far from the origin." in measure_notice(trained_on(unit(x + 5)))[0]
    assert "vectors have a length of about 20." in measure_notice(trained_on(20 * unit(x)))[0]
