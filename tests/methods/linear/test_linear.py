import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import dvpf
from dvpf.methods.linear.config import MomentSettings
from dvpf.methods.linear.projection import moment_projection
from dvpf.models.funnel import Funnel, FunnelConfig
from dvpf.statistics.moments import ClassMoments, MomentFitter
from dvpf.statistics.similarity import close_pairs_kept, crowding
from dvpf.training.genuine_pairs import second_views
from support import QUICK, people, record, same_weights


def test_projection_equalises_means_and_covariances():
    torch.manual_seed(0)
    classes = [torch.randn(20_000, 8) * torch.tensor([2.0, 2, 0.5, 0.5, 1, 1, 1, 1]) ** sign + sign for sign in (1, -1)]
    fitters = [MomentFitter() for _ in range(3)]
    for fitter, x in zip(fitters, [*classes, torch.cat(classes)], strict=True):
        for chunk in x.split(7000):
            fitter.update(chunk)
    torch.testing.assert_close(fitters[0].covariance.float(), classes[0].T.cov(), atol=1e-4, rtol=1e-4)
    B = moment_projection(ClassMoments.of(fitters[2].covariance, [fitters[:2]], 4), 4, MomentSettings())
    first, second = (x @ B.T for x in classes)
    torch.testing.assert_close(B @ B.T, torch.eye(4), atol=1e-5, rtol=0)
    assert (first.mean(0) - second.mean(0)).abs().max() < 1e-3
    assert (first.T.cov() - second.T.cov()).abs().max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("disguise", ["none", "times 1000", "rotated into more dimensions"])
def test_the_default_hides_the_group_whatever_the_coordinates(disguise):
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((30, 12)))[0].T
    matrix = {"none": np.eye(12), "times 1000": 1000 * np.eye(12)}.get(disguise, rotation)
    seen, unseen = (
        {**rows, "embedding": rows["embedding"] @ matrix} for rows in (people(2000), people(700, 1, seed=1))
    )
    funnel = dvpf.train(seen, "group", recipe=QUICK)
    assert funnel.config.rank == 12
    assert (
        dvpf.load_metric("leakage").compute(predictions=dvpf.apply(funnel, unseen), references=unseen["group"] == "a")[
            "strongest"
        ]
        < 0.6
    )


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_selection_never_ends_worse_than_the_start(tmp_path):
    ruinous = {**QUICK, "encoder_learning_rate": 1.0, "weights": {"leakage": {"moments": 0}}}
    ruined = dvpf.train(people(1500), "group", recipe=ruinous, output_dir=tmp_path)
    assert record(tmp_path)["chosen"] == 0
    assert same_weights(ruined, dvpf.train(people(1500), "group", recipe=QUICK, epochs=0))


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_several_attributes_and_a_source_that_lacks_one(tmp_path):
    second = {name: values for name, values in people(600, seed=1).items() if name != "task"}
    funnel = dvpf.train([people(1500), second], ["group", "task"], recipe=QUICK, output_dir=tmp_path)
    unseen = people(1000, 1, seed=2)
    z = dvpf.apply(funnel, unseen)
    for name in ("group", "task"):
        assert LogisticRegression().fit(z[:500], unseen[name][:500]).score(z[500:], unseen[name][500:]) < 0.6
    assert record(tmp_path)["validation"]["leakage"].keys() == {"group", "task"}


def test_close_pairs_kept_is_the_share_of_views_above_the_impostors():
    x = np.random.default_rng(0).standard_normal((1000, 96), np.float32)
    views = second_views(x, Funnel(FunnelConfig(input_dim=96)), (0.6, 0.15))
    # Impostors reach 3.09 / √96 = 0.31; views lie at 0.6, with a deviation of √(0.15² + 0.07²).
    assert close_pairs_kept(x, views) == pytest.approx(0.95, abs=0.015)
    assert close_pairs_kept(x, views[::-1].copy()) < 0.01


def test_views_within_the_spread_stay_narrow_where_the_rows_are():
    x = np.random.default_rng(0).standard_normal((4000, 3), np.float32) * np.float32([0.01, 1, 3])
    views = second_views(x, Funnel(FunnelConfig(input_dim=3)), (0.6, 0.15), within_spread=True)
    # The cosines' mean square is 0.6² + 0.15² = 0.38, and along a wide direction the rest is noise of variance 1.
    assert views.std(0) == pytest.approx([0.01, 1, (0.38 * 9 + 0.62) ** 0.5], rel=0.05)


def topics(rows, width=128):
    rng = np.random.default_rng(0)
    topic = rng.integers(30, size=rows)
    x = 1.5 * rng.standard_normal((30, width))[topic] + rng.standard_normal((rows, width))
    return {"embedding": x.astype(np.float32), "s": topic % 2}


def test_topics_are_told_from_an_offset_and_from_narrow_directions():
    x = np.random.default_rng(0).standard_normal((1000, 128), np.float32)
    assert crowding(topics(1000)["embedding"], 128) > 7
    assert crowding(x + 5, 128) < 7 and crowding(x * np.linspace(0.01, 1, 128, dtype=np.float32), 128) < 7


@pytest.mark.slow
def test_vectors_with_topics_keep_as_many_neighbours_as_under_the_plain_projection(tmp_path):
    with pytest.raises(dvpf.DvpfError, match="hides next to nothing"):  # the topics that it keeps give s away
        dvpf.train(topics(1500), "s", epochs=0, output_dir=tmp_path)
    contest = record(tmp_path / "best_found")["contest"]
    wider = record(tmp_path / "best_found")["trade_off"]["funnels"][0]
    assert wider["leakage"]["s"]["strongest"] > 0.9  # it is a plain projection too, as --latent-dim would give
    chosen, plain = contest["tried"][contest["chosen"]], contest["tried"]["yardstick"]
    assert chosen["utility_measure"] == "neighbours kept" and chosen["utility"] >= plain["utility"] - 0.02


@pytest.mark.slow
def test_one_file_per_class_is_pooled():
    rows, unseen = people(1500), people(1000, 1, seed=1)
    files = [{name: values[rows["group"] == group] for name, values in rows.items()} for group in "ab"]
    with pytest.warns(dvpf.DvpfWarning, match="pooled"):
        z = dvpf.apply(dvpf.train(files, "group", epochs=0), unseen)
    assert LogisticRegression().fit(z[:500], unseen["group"][:500]).score(z[500:], unseen["group"][500:]) < 0.6
