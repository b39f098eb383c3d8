from unittest import mock

import numpy as np
import pytest

import dvpf
from dvpf.training.request import Request
from support import BRIEF, QUICK, noise, only_attackers, people, record, same_weights

pytestmark = pytest.mark.usefixtures("brief_attacks")


@pytest.mark.slow
def test_max_leakage_returns_a_funnel_within_the_limit(tmp_path):
    dvpf.train(people(500), "group", validation=people(800, 1, seed=1), epochs=0, max_leakage=0.1, output_dir=tmp_path)
    trials = record(tmp_path)["search"]["trials"]
    assert record(tmp_path)["validation"]["leakage"]["group"]["at_most"] <= 0.6
    assert record(tmp_path)["validation"]["utility"] == max(t["utility"] for t in trials if not t["failed_checks"])


@pytest.mark.slow
def test_an_unreachable_limit_is_an_error_that_shows_the_best_found(tmp_path):
    rows = people(200, 1, width=4)
    rows["embedding"] *= np.where(rows["group"] == "a", 1, 30)[:, None]
    with pytest.raises(dvpf.DvpfError, match=r"No funnel was shown to stay within 5\.0 points"):
        dvpf.train(rows, "group", recipe=BRIEF, epochs=0, max_leakage=0.05, output_dir=tmp_path)
    assert (tmp_path / "best_found/config.json").exists() and not (tmp_path / "config.json").exists()


@pytest.mark.slow
def test_a_finished_search_is_not_taken_for_another(tmp_path):
    options = {"recipe": BRIEF, "epochs": 0, "max_leakage": 0.45, "output_dir": tmp_path, "resume": True}
    rows = people(1000, 1, width=3)
    assert same_weights(dvpf.train(rows, "group", **options), dvpf.train(rows, "group", **options))
    with pytest.raises(dvpf.DvpfError, match="different max_leakage"):
        dvpf.train(rows, "group", **{**options, "max_leakage": 0.01})


@pytest.mark.slow
def test_a_resumed_search_keeps_its_limit(tmp_path):
    options = {"recipe": BRIEF, "epochs": 0, "output_dir": tmp_path, "resume": True}
    with (
        mock.patch("dvpf.training.runner.Runner.fit", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        dvpf.train(people(width=4), "group", max_leakage=0.01, **options)
    with pytest.raises(dvpf.DvpfError, match="different max_leakage"):
        dvpf.train(people(width=4), "group", max_leakage=0.3, **options)
    with pytest.raises(dvpf.DvpfError, match=r"within 1\.0 points"):
        dvpf.train(people(width=4), "group", **options)
    assert Request(sensitive=["group"]).resuming(tmp_path).max_leakage == 0.01
    assert Request(sensitive=["group"], max_leakage=0.3).resuming(tmp_path).max_leakage == 0.3


def test_a_search_without_stored_limits_is_not_resumed_as_a_plain_run(tmp_path):
    (tmp_path / "search").mkdir()
    with pytest.raises(dvpf.DvpfError, match="Repeat the first command"):
        Request(sensitive=["group"]).resuming(tmp_path)


@pytest.mark.slow
def test_a_limit_is_not_met_on_two_rows_of_a_rare_class():
    z, _ = noise(1200, 8)
    with pytest.raises(dvpf.DvpfError, match="too few"):
        dvpf.train({"embedding": z, "s": np.arange(1200) < 12}, "s", recipe=BRIEF, epochs=0, max_leakage=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [("median", "above or below its median is read at"), ("order", "in the raw rows"), ("rows", "also training rows")],
)
def test_max_leakage_has_the_rule_of_the_gate(fault, message):
    z, _ = noise(1300, 2)
    age = np.random.default_rng(1).integers(18, 78, size=1300)
    z[:, 0] += 2.4 * (age >= 48) * (fault != "order")
    z[:, 1] *= 1 + 9 * (age >= 48) * (fault == "median")
    held = slice(500) if fault == "rows" else slice(800, None)
    rows, validation = ({"embedding": z[part], "age": age[part]} for part in (slice(800), held))
    with (
        only_attackers("linear", "quadratic", "weighted_neighbours"),
        mock.patch("dvpf.training.search._ladder", return_value=[1]),
        pytest.raises(dvpf.DvpfError, match=message),
    ):
        dvpf.train(rows, "age", validation=validation, recipe=QUICK, epochs=0, max_leakage=0.25)


@pytest.mark.slow
def test_min_tmr_finds_the_narrowest_funnel_that_keeps_it(tmp_path):
    pairs = {name: values for name, values in people(400, seed=1).items() if name != "group"}
    funnel = dvpf.train(people(), "group", validation=pairs, epochs=0, min_tmr=0.8, output_dir=tmp_path)
    kept = {trial["latent_dim"]: trial["utility"] for trial in record(tmp_path)["search"]["trials"]}
    assert kept[funnel.config.latent_dim] >= 0.8 > kept[funnel.config.latent_dim - 1]
