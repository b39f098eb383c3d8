"""Users of another measure are told which one applies to a funnel's output."""

import re

import numpy as np
import pytest
import torch

import dvpf
from dvpf.inference.threshold_notice import measure_notice
from dvpf.models.funnel import Funnel, FunnelConfig
from dvpf.report.cards import model_card
from support import QUICK, people

ROWS = people(200)
ROWS["embedding"] += 5


@pytest.fixture(scope="module")
def off_centre(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measures") / "run"
    with pytest.warns(dvpf.DvpfWarning, match="Compare these by cosine"):
        dvpf.train(ROWS, "group", recipe=QUICK, latent_dim=8, epochs=0, output_dir=folder)
    return folder


@pytest.mark.parametrize("decoded", [False, True])
def test_apply_names_the_cosine_and_a_threshold_that_holds(off_centre, tmp_path, decoded):
    with pytest.warns(dvpf.DvpfWarning, match="far from the origin.*Euclidean.*by cosine") as caught:
        dvpf.apply(off_centre, ROWS, tmp_path / "z.npy", decoded=decoded)
    threshold = float(re.search(r"above ([\d.]+) is", str(caught[-1].message))[1])
    impostors = dvpf.compare(tmp_path / "z.npy", tmp_path / "z.npy")[ROWS["identity"][:, None] != ROWS["identity"]]
    assert threshold == pytest.approx(np.quantile(impostors, 0.999, method="inverted_cdf"), abs=1e-4)


def test_an_array_draws_the_notice_only_if_the_raw_rows_lie_far_from_the_origin(off_centre, run, recwarn):
    dvpf.apply(run, people(50))
    assert not [one for one in recwarn if "Compare these" in str(one.message)]
    with pytest.warns(dvpf.DvpfWarning, match="Compare these by cosine"):
        dvpf.apply(off_centre, ROWS)


def test_the_card_gives_the_audited_threshold_which_is_not_for_decoded_vectors(off_centre):
    funnel = dvpf.inference.loading.load_funnel(off_centre)
    assert "`dvpf audit --attach`" in model_card(funnel)
    funnel.config.thresholds = {"1e-3": 0.4321}
    assert "above 0.4321 is a match" in model_card(funnel)
    assert "0.4321" not in measure_notice(funnel, decoded=True)[0]


@pytest.mark.parametrize(
    ("center", "spread", "traits"),
    [(0.1, 0.99, None), (0.8, 0.6, "lie far from the origin"), (0, 20, "have a length of about 20")],
)
def test_only_centred_unit_vectors_need_no_notice(center, spread, traits):
    funnel = Funnel(FunnelConfig(input_dim=4, latent_dim=2, provenance={"model": "mixture"}))
    funnel.set_scaling(torch.full((4,), center / 2), torch.eye(4) * 2 / spread)
    openings = [message.split(". ")[0] for message in measure_notice(funnel)]
    assert openings == ([f"This funnel's raw vectors {traits}"] if traits else [])
