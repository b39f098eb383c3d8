"""The working rank, the width that verification sets, and the table of the trade-off."""

import json
import warnings

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

import dvpf
from dvpf.methods.mixture.config import WidthSettings
from dvpf.methods.mixture.projection import on_principal_axes
from dvpf.methods.mixture.width import WidthRule, possible_widths, remark_on
from dvpf.statistics.matching import all_pairs
from dvpf.statistics.moments import Principal
from dvpf.training.genuine_pairs import SimulatedPairs
from dvpf.training.scores import Leak, Point, Score, TradeOff
from dvpf.training.selection import Selector
from on_device import on_device
from support import FULL_PRECISION_FIT, SHORT_FIT, faces, frame, record, same_weights

pytestmark = pytest.mark.usefixtures("brief_attacks")
SETTINGS = WidthSettings()


def tmr(z, rows):
    return all_pairs(z, np.unique(rows["identity"], return_inverse=True)[1]).tmr_at(1e-3)


def loss_of(funnel, rows):
    return tmr(rows["embedding"], rows) - tmr(dvpf.apply(funnel, rows), rows)


@given(st.floats(0.15, 1.3), st.floats(1.5, 6), st.sampled_from([0, 8]))
def test_the_search_keeps_its_limits_whatever_the_curve(three_points_at, exponent, blocks):
    def loss(width):
        return min(0.03 * (three_points_at * 320 / width) ** exponent, 1)

    widths = possible_widths(320, blocks, 1, SETTINGS)
    selector = Selector(lambda width: Score(utility=-loss(width)))
    width = WidthRule(selector, widths, 0, SETTINGS).choose(320, 0.03, 0.07)
    assert len(selector.scores) <= SETTINGS.most_fits + 1
    if loss(widths[-1]) > 0.07:
        assert width is None
        return
    assert width % widths.step == 0 and loss(width) <= 0.07
    if loss(208) <= 0.03:
        assert loss(width) <= 0.03 and (loss(width) > 0.025 or loss(width - widths.step) > 0.03)
    else:
        assert width == 208 or (width > 208 and loss(208) > 0.07)


def test_the_widest_directions_keep_a_mean_variance_of_one():
    x = torch.randn(4000, 6, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 6, 2, 5, 3, 4])
    principal = Principal.fit([x], x.shape, "x", 0).widest(3)
    assert principal.basis.abs().argmax(0).tolist() == [1, 3, 5]
    assert float(((x - principal.center) @ principal.basis).var(0).mean()) == pytest.approx(1, abs=1e-4)
    torch.testing.assert_close(principal.whitened(x).T.cov(), torch.eye(3), atol=1e-4, rtol=0)


@given(st.integers(0, 999), st.sampled_from([0, 0.25, 0.5]))
def test_the_axes_of_z_keep_its_span_and_whiten_it_as_far_as_asked(seed, whitening):
    generator = torch.Generator().manual_seed(seed)
    covariance = (0.5 + torch.rand(6, generator=generator)).diag().double()
    projection = torch.linalg.qr(torch.randn(6, 3, generator=generator).double())[0].T
    axes = on_principal_axes(projection, covariance, whitening)
    before = torch.linalg.eigvalsh(projection @ covariance @ projection.T).flip(0)
    torch.testing.assert_close(axes @ projection.T @ projection, axes)
    torch.testing.assert_close(
        axes @ covariance @ axes.T, (before * (before / before.mean()) ** (-2 * whitening)).diag()
    )


def test_made_up_sightings_match_as_often_as_their_cosines_say():
    """In 400 white dimensions the threshold is 3.2 / 20, and a cosine has a deviation of √(0.14² + 1 / 400)."""
    x = np.random.default_rng(0).standard_normal((1000, 400)).astype(np.float32)
    white = np.concatenate([np.eye(400), -np.eye(400)]).astype(np.float32)
    sightings = SimulatedPairs.of(x, white, 3000, (0.31, 0.14), 3.2)
    assert sightings.tmr(sightings.x, blocks=0) == pytest.approx(0.844, abs=0.015)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured") / "run"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        recipe = {**SHORT_FIT, "width": {"table": True}}
        dvpf.train(faces(), "group", verification=faces(400, 3, seed=1), recipe=recipe, output_dir=folder)
    assert not [one for one in caught if "--verification" in str(one.message)]
    return folder


@pytest.mark.slow
def test_with_verification_rows_the_funnel_gives_up_about_three_points_on_new_people(measured):
    assert loss_of(measured, faces(800, 3, seed=2)) == pytest.approx(0.03, abs=0.012)


def test_the_trade_off_is_saved_and_printed_with_the_chosen_width_and_its_flag(measured, capsys):
    from dvpf_cli.terminal import show_run

    table = TradeOff.model_validate(record(measured)["trade_off"])
    wider, chosen, narrower = table.funnels
    assert chosen.width == table.chosen_width == json.loads((measured / "config.json").read_text())["latent_dim"]
    assert table.raw.utility > wider.utility > chosen.utility > narrower.utility
    assert table.raw.leakage["group"].strongest > 0.9 > 0.65 > chosen.leakage["group"].strongest
    assert table.remark is None and table.utility_measure == "TMR at FMR 1e-3"
    show_run(measured)
    printed = capsys.readouterr().out
    assert f"{chosen.width} (chosen)" in printed and "--latent-dim" in printed


def test_the_flag_that_the_table_names_gives_that_row_s_funnel(measured, tmp_path):
    narrower = record(measured)["trade_off"]["funnels"][-1]
    options = {"verification": faces(400, 3, seed=1), "recipe": SHORT_FIT, "output_dir": tmp_path}
    dvpf.train(faces(), "group", latent_dim=narrower["width"], **options)
    assert record(tmp_path)["validation"]["utility"] == narrower["utility"]


def test_other_verification_rows_are_another_run(measured):
    recipe = measured / "recipe.yaml"
    with pytest.raises(dvpf.DvpfError, match="different data"):
        dvpf.train(
            faces(), "group", verification=faces(400, 3, seed=3), recipe=recipe, output_dir=measured, resume=True
        )


def test_narrow_embeddings_lose_more_than_three_points_and_never_over_seven():
    verification = faces(500, 3, width=48, seed=1)
    funnel = dvpf.train(faces(1500, width=48), "group", verification=verification, recipe=SHORT_FIT)
    assert 0.035 < loss_of(funnel, verification) <= 0.07 and 0.65 * 48 < funnel.config.latent_dim < 47


def test_without_identities_the_tmr_is_called_an_estimate_and_the_flag_is_named(tmp_path):
    with pytest.warns(dvpf.DvpfWarning, match="not measured.*estimate.*--verification"):
        funnel = dvpf.train(faces(), "group", recipe=SHORT_FIT, output_dir=tmp_path)
    assert record(tmp_path)["validation"]["utility_measure"].startswith("estimated TMR")
    assert 0.005 < loss_of(funnel, faces(500, 3, seed=2)) < 0.07


@pytest.mark.slow
def test_the_working_rank_follows_the_rows_and_makes_room_for_a_wide_z():
    def rank(rows, **options):
        sizes = {"working_ranks": [70, 90], "cells_to_fill": 1}
        recipe = {**SHORT_FIT, "sizes": sizes, "cells": 0, "width": {"table": False, "sightings": 200}}
        return dvpf.train(faces(rows), "group", recipe=recipe, **{"latent_dim": 40, **options}).config.rank

    assert [rank(300), rank(400), rank(500)] == [70, 85, 90]  # 340 training rows fill one cell at rank 85
    assert rank(300, latent_dim=72) == 111


def test_rows_with_topics_and_no_people_get_a_share_of_their_rank(tmp_path):
    rng = np.random.default_rng(0)
    x = 2 * rng.standard_normal((40, 128))[rng.integers(40, size=1200)] + rng.standard_normal((1200, 128))
    with pytest.warns(dvpf.DvpfWarning, match="unlike a face model's"):
        funnel = dvpf.train({"embedding": x, "s": np.arange(1200) % 2}, "s", recipe=SHORT_FIT, output_dir=tmp_path)
    assert funnel.config.latent_dim == round(0.44 * 128)
    assert yaml.safe_load((tmp_path / "recipe.yaml").read_text())["latent_share"] == 0.44


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"verification": faces(30, 2)}, "30 pairs of rows of one person.*needs 200"),
        ({"verification": faces(300)}, "no column 'identity'"),
        ({"verification": faces(300, 2, width=64)}, "same backbone"),
        ({"verification": faces(300, 2), "utility": "other"}, "--utility keeps a label"),
    ],
)
def test_verification_rows_that_cannot_serve_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        dvpf.train(faces(300), "group", output_dir=tmp_path / "run", **options)
    assert not list(tmp_path.glob("run/*"))


def test_the_command_takes_verification_files(cli, tmp_path):
    frame(faces(600)).to_parquet(tmp_path / "rows.parquet")
    frame(faces(250, 2, seed=1)).drop(columns="group").to_parquet(tmp_path / "pairs.parquet")
    (tmp_path / "short.yaml").write_text(yaml.safe_dump(SHORT_FIT))
    arguments = ["--data", tmp_path / "rows.parquet", "--verification", tmp_path / "pairs.parquet", "--latent-dim", 64]
    code, printed = cli(
        "train",
        *arguments,
        "--sensitive",
        "group",
        "--recipe",
        tmp_path / "short.yaml",
        "--output-dir",
        tmp_path / "run",
    )
    assert code == 0 and "Validation: TMR at FMR 1e-3" in printed


def test_a_plain_sentence_says_when_no_width_gives_both():
    def point(width, utility, strongest):
        return Point(width=width, utility=utility, leakage={"s": Leak(strongest=strongest, chance=0.5, rows=500)})

    def remark(*funnels):
        table = TradeOff(utility_measure="TMR", raw=point(128, 0.9, 0.9), funnels=list(funnels), chosen_width=70)
        return remark_on(table, SETTINGS)

    said = remark(point(79, 0.88, 0.88), point(70, 0.84, 0.62))
    assert "No width" in said and "6.0 points" in said and "s at 62.0%" in said
    assert remark(point(79, 0.88, 0.64), point(70, 0.84, 0.62)) is None


@pytest.mark.slow
@pytest.mark.parametrize("blind", [False, True])
def test_the_statistics_run_on_the_device_and_give_the_same_funnel(blind):
    options = {"recipe": {**SHORT_FIT, "cells": 2, "width": {"table": True, "sightings": 200}}, "blind": blind}
    options["recipe"]["projection"] = FULL_PRECISION_FIT["projection"]  # as on any GPU
    options |= {"data": faces(300, width=64), "sensitive": "group", "latent_dim": 48}
    with on_device() as calls:
        there = dvpf.train(**options)
    assert calls["linalg_cholesky"] and calls["linalg_eigh"] and calls["linalg_qr"]
    assert same_weights(there, dvpf.train(**options))
