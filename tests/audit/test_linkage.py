"""Identity as the sensitive attribute: training that hides who, and the audit that tries to link people."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import dvpf
from dvpf.attacks.linkage import FMR, accepted_pairs, link
from dvpf.audit.results import Audit
from dvpf.data.labels import MAX_CLASSES
from dvpf.statistics.matching import all_pairs, comparing, rank_one, unit
from support import people

pytestmark = pytest.mark.filterwarnings("ignore::dvpf.DvpfWarning")
SHORT = {"extends": "default", "iterations": 300, "encoder_hidden": [32], "learning_rate": 0.01}
WHO = np.repeat(np.arange(400), 3)


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity") / "run"
    dvpf.train(people(600, 3), "identity", utility="task", recipe=SHORT, output_dir=folder)
    return folder


def linked(draw):
    return link(draw(0).astype(np.float32), WHO, draw(1).astype(np.float32), WHO)


def own(seed, width=1):
    return np.random.default_rng(seed).normal(size=(400, width))[WHO]


def noise(seed, width=1):
    return np.random.default_rng(seed + 10).normal(size=(len(WHO), width))


def test_the_cosine_linker_agrees_with_verification():
    def draw(seed):
        return own(seed, 8) + 0.5 * noise(seed, 8)

    found, z = linked(draw).linkers["cosine"], draw(1).astype(np.float32)
    assert 0.1 < found.tmr == pytest.approx(all_pairs(z, WHO).tmr_at(FMR), abs=0.002)
    assert found.rank_1 == pytest.approx(rank_one(comparing(unit(z)), WHO), abs=0.002)


def test_one_number_that_names_the_person_escapes_only_the_cosine():
    found = linked(lambda seed: own(seed) + 1e-4 * noise(seed))
    assert found.linkers["cosine"].tmr < 0.01
    assert found.linkers["euclidean"].tmr > 0.95 and found.rank_1 > 0.9


def test_a_fitted_linker_finds_identity_behind_loud_noise():
    found = linked(lambda seed: np.c_[1e-3 * (own(seed, 3) + 0.02 * noise(seed, 3)), noise(seed + 2, 20)])
    assert max(found.linkers[name].tmr for name in ("cosine", "euclidean", "whitened_cosine")) < 0.1
    assert found.strongest_attacker == "plda" and found.strongest > 0.5


def test_noise_and_a_constant_link_at_chance():
    assert linked(lambda seed: noise(seed, 4)).strongest < 0.006
    constant = linked(lambda seed: np.ones((len(WHO), 2)))
    assert (constant.strongest, constant.rank_1) == pytest.approx((FMR, 1 / 400), rel=0.01)


def test_tied_scores_are_drawn_by_lot():
    code = torch.eye(100).double()[WHO % 100]
    ties = 100 * (12 * 11 // 2) - 1200  # impostor pairs that share a code
    allowed = int(FMR * (1200 * 1199 // 2 - 1200))
    assert accepted_pairs(comparing(code), WHO)[0] == pytest.approx(allowed / ties)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")  # every linker still runs
def test_the_funnel_keeps_the_label_and_hides_unseen_people(hidden, tmp_path, cli):
    rows = people(2000, 3, seed=1)
    pd.DataFrame({**rows, "embedding": list(rows["embedding"])}).to_parquet(tmp_path / "rows.parquet")
    (policy := tmp_path / "policy.yaml").write_text("leakage: {linked_tmr: 0.02}")
    common = ("audit", "--data", tmp_path / "rows.parquet", "--sensitive", "identity", "--quick", "--policy", policy)
    code, printed = cli(*common, "--funnel", hidden, "--output-dir", tmp_path / "audit")
    assert code == 0 and "TMR at FMR 1e-3" in printed and "rank-1" in printed
    audit = Audit.read(tmp_path / "audit")
    assert audit.raw.linkage["identity"].strongest > 0.9 and audit.released.linkage["identity"].at_most < 0.02
    assert audit.released.utility.task.accuracy > 0.9 and audit.released.width == 1
    assert audit.data.split == "by identity" and not audit.released.leakage
    assert "Linking by identity" in (tmp_path / "audit/report.html").read_text()
    assert json.loads((hidden / "run.json").read_text())["validation"]["linkage"]["identity"]["strongest"] < 0.05


def test_raw_rows_fail_the_gate_with_no_other_column(tmp_path):
    metrics = dvpf.audit(people(300), "Identity", fail_above=0.02, output_dir=tmp_path / "audit")
    assert metrics["gate"]["over"] == ["Identity"] and metrics["verdict"][0]["level"] == "clear"


@pytest.mark.usefixtures("brief_attacks")  # every linker still runs
def test_a_policy_sees_averaged_releases_and_fails_what_was_not_measured(hidden):
    limits = {"linked_tmr": 0.2, "repeated_releases": 0.02, "worst_subgroup": 0.1}
    metrics = dvpf.audit(people(690, seed=1), "identity", funnel=hidden, policy={"leakage": limits})
    outcomes = {check["subject"]: check["outcome"] for check in metrics["gate"]["checks"]}
    assert outcomes["identity (TMR)"] == "passed" and outcomes["identity (the worst subgroup)"] == "undecided"
    assert metrics["released"]["linkage"]["identity"]["repeated_releases"]["releases"] == 10
    assert not dvpf.audit(people(), "group", quick=True, policy={"leakage": {"linked_tmr": 0.2}})["gate"]["passed"]


def test_an_attacker_without_identities_cannot_pass_the_gate():
    known, test = (
        {**people(500, 3, seed=n), "embedding": np.random.default_rng(n).normal(size=(1500, 3))} for n in (0, 1)
    )
    options = {"sensitive": "identity", "test_data": test, "quick": True, "fail_above": 0.02}
    assert dvpf.audit(attack_data=known, **options)["gate"]["passed"]
    assert dvpf.audit(attack_data={"embedding": known["embedding"]}, **options)["gate"]["undecided"] == ["identity"]


@pytest.mark.usefixtures("brief_attacks")
def test_a_fixed_set_of_people_is_classified_and_not_linked():
    with pytest.warns(dvpf.DvpfWarning, match="too few people to link"):
        found = dvpf.audit(attack_data=people(8, 20), test_data=people(8, 10), sensitive="identity", quick=True)["raw"]
    assert found["leakage"]["identity"]["strongest"] > 0.9 and not found.get("linkage")


@pytest.mark.slow
def test_any_number_of_people_under_any_column_name():
    count = MAX_CLASSES + 1
    x = np.random.default_rng(0).normal(size=(count, 4)).astype(np.float32)
    rows = {"embedding": x, "who": np.arange(count), "task": x[:, 0] > 0}
    funnel = dvpf.train(rows, "who", identity="who", utility="task", recipe={**SHORT, "iterations": 1})
    assert funnel.config.provenance["model"] == "unlink" and funnel.config.provenance["sensitive"] == ["who"]


@pytest.mark.slow
def test_an_attribute_is_hidden_beside_identity(tmp_path):
    dvpf.train(people(600), ["identity", "group"], utility="task", recipe=SHORT, output_dir=tmp_path / "run")
    validation = json.loads((tmp_path / "run/run.json").read_text())["validation"]
    assert validation["leakage"]["group"]["strongest"] < 0.7 and validation["utility"] > 0.85


def test_a_named_model_still_takes_identity_as_classes():
    funnel = dvpf.train(people(60, 4), "identity", utility="task", model="dispf", latent_dim=4, epochs=1)
    assert funnel.config.provenance["model"] == "dispf"


@pytest.mark.parametrize(
    ("without", "options", "message"),
    [
        ("identity", {"sensitive": "identity", "utility": "task"}, "identity"),
        ("", {"sensitive": "group", "utility": "task", "model": "unlink"}, "--sensitive identity"),
        ("", {"sensitive": "identity", "model": "unlink"}, "--utility"),
    ],
)
def test_training_refuses_what_it_cannot_do(without, options, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        dvpf.train({name: values for name, values in people().items() if name != without}, **options)


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")  # every linker still runs
def test_lfw_people_do_not_link_while_gender_reads(real_data):
    funnel = dvpf.train(real_data / "lfw/train.parquet", "identity", utility="gender")
    released = dvpf.audit(real_data / "lfw/test.parquet", "identity", funnel=funnel, quick=True)["released"]
    assert released["linkage"]["identity"]["strongest"] <= 0.02
    assert released["utility"]["task"]["balanced_accuracy"] >= 0.85


@pytest.mark.usefixtures("brief_attacks")
def test_a_sweep_over_identity_asks_for_other_people_and_says_that_it_does_not_link(tmp_path):
    options = {"utility": "task", "epochs": 1, "quick": True, "output_dir": tmp_path}
    with pytest.raises(dvpf.DvpfError, match="other people as --test-data"):
        dvpf.sweep(people(100), "identity", **options)
    with pytest.warns(dvpf.DvpfWarning, match="still link"):
        (cell,) = dvpf.sweep(people(100), "identity", test_data=people(10, 12, seed=1), **options)
    assert cell["chance"] == pytest.approx(0.1)
