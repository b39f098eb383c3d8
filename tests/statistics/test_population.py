"""The warning about rows from another population."""

import re
import warnings

import numpy as np
import pytest

import dvpf
from dvpf.data.table import CHUNK_ROWS
from dvpf.statistics.population import Crowd, find_shift

pytestmark = pytest.mark.filterwarnings("ignore::dvpf.DvpfWarning")


def normal(rows, width=64, seed=1):
    return np.random.default_rng(seed).standard_normal((rows, width), np.float32)


def fitted_on(x):
    return dvpf.train({"embedding": x, "s": np.arange(len(x)) % 2}, "s", recipe="linear", latent_dim=4, epochs=0)


@pytest.fixture(scope="module")
def funnel():
    return fitted_on(normal(2000, seed=0))


def population_warning(funnel, rows):
    with warnings.catch_warnings(record=True, action="always") as caught:
        dvpf.apply(funnel, rows)
    return "".join(str(one.message) for one in caught if "population" in str(one.message))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "width"), [(1000, 128), (250, 128), (300, 400)])
def test_fresh_rows_of_a_population_that_was_seen_thinly_are_not_reported(rows, width):
    funnel = fitted_on(normal(rows, width, seed=0))
    assert population_warning(funnel, normal(3000, width)) == ""
    assert population_warning(funnel, normal(200, width)) == ""


@pytest.mark.slow
@pytest.mark.parametrize(("share", "step"), [(0.2, 0.4), (0.7, 0.2), (1.0, 0.2)])
def test_the_share_is_reported_even_if_those_rows_come_last(funnel, share, step):
    x = normal(3 * CHUNK_ROWS)
    x[round((1 - share) * len(x)) :] += step
    reported = re.match(r"About (\d+)% of the rows", population_warning(funnel, x))
    assert int(reported[1]) / 100 == pytest.approx(share, abs=0.101)


def test_a_person_with_many_rows_counts_once(funnel):
    x = normal(1000)
    x[500:] = x[500] + 0.1 * x[500:]
    assert population_warning(funnel, {"embedding": x, "identity": np.minimum(np.arange(1000), 500)}) == ""
    assert "About 50% of the rows" in population_warning(funnel, x)


def test_another_spread_around_the_same_mean_is_reported(funnel):
    assert "in their spread" in population_warning(
        funnel, normal(2000) * np.tile([0.2, 1.4], 32) @ funnel.basis.numpy().T
    )


@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_any_blend_of_the_training_sources_is_the_training_population(share):
    sources = [{"rows": 5000, "mean": [mean] * 16, "deviation": [1.0] * 16} for mean in (0.0, 1.0)]
    crowd = Crowd()
    crowd.add(normal(2000, 16) + (np.arange(2000) < 2000 * share)[:, None], np.ones(2000))
    assert find_shift(sources, crowd, 16, 1) is None
    assert (find_shift(sources[:1], crowd, 16, 1) is None) == (share == 0)
