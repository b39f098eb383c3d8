"""The default fit on the benchmark, so that the README's figures cannot drift unnoticed."""

import numpy as np
import pandas as pd
import pytest

import dvpf
from dvpf.attacks.scoring import strongest
from dvpf.attacks.suite import ROW_HUNGRY, attack
from dvpf.attacks.views import Views
from dvpf.statistics.matching import all_pairs, verification_rows

# The closing table and the other networks change nothing in the release, and take a third of the time.
ENCODER_ONLY = {"extends": "default", "epochs": 0, "width": {"table": False}}


def read(path, column):
    table = pd.read_parquet(path)
    return np.stack(table.embedding).astype(np.float32), pd.factorize(table[column], sort=True)[0]


@pytest.mark.slow
def test_the_default_keeps_verification_and_hides_gender(real_data):
    funnel = dvpf.train(real_data / "fairface/train.parquet", "gender", recipe=ENCODER_ONLY)

    x, people = read(real_data / "lfw/test.parquet", "identity")
    rows = verification_rows(people)
    assert all_pairs(dvpf.apply(funnel, x[rows]), people[rows]).tmr_at(1e-3) == pytest.approx(0.966, abs=0.008)

    known, gender = read(real_data / "fairface/attack.parquet", "gender")
    query, truth = read(real_data / "fairface/test.parquet", "gender")
    released = Views(dvpf.apply(funnel, known), dvpf.apply(funnel, query))
    scores = attack(released, gender, 2, ROW_HUNGRY, raw=Views(known, query))
    assert strongest(truth, scores)[1] == pytest.approx(0.615, abs=0.015)
