"""Unknown is not a class, and classes have one name."""

import numpy as np
import pytest

import dvpf
from dvpf.data.labels import MISSING, read_classes, read_identities
from dvpf.data.readers import read_table
from gallery_support import WIDTH
from support import SHORT_FIT, TINY, people

pytestmark = pytest.mark.usefixtures("brief_attacks")


def table(name, values):
    return read_table({"embedding": np.ones((len(values), 2)), name: values})


@pytest.mark.parametrize(
    ("values", "classes", "missing"),
    [
        ([0, 1, -1, -1], ["0", "1"], 2),
        ([0.0, 1.0, -1.0, np.nan], ["0", "1"], 2),
        (["f", "m", "-1", "Unknown", "UNKNOWN", "N/A", "nan", ""], ["f", "m"], 6),
        ([-1, 1, 1], ["-1", "1"], 0),
        ([-2, -1, 0, 1, 2], ["-2", "-1", "0", "1", "2"], 0),
        ([-1.5, -1, 3], ["-1.5", "-1", "3"], 0),
        ([0, 1, -1, -9, -99], ["0", "1"], 3),
        (["0", "1", "null", "\u22121"], ["0", "1"], 2),
        (["none", "NA", "Nan"], ["NA", "Nan", "none"], 0),
    ],
)
def test_what_counts_as_missing(values, classes, missing):
    labels = read_classes([table("s", values)], "s")
    assert (sorted(labels.classes), (labels.codes == MISSING).sum()) == (sorted(classes), missing)


@pytest.mark.parametrize(
    "values", [[1, 1, -1, -1], [-7, -7, -1, -1], ["Nan", "Nan", "Unknown", " unknown"], ["a", "a", "None", "NA"]]
)
def test_unknown_people_are_not_one_person(values):
    with pytest.warns(dvpf.DvpfWarning, match="2 of 4 rows have no identity"):
        assert read_identities([table("identity", values)]).tolist() == [0, 0, MISSING, MISSING]


def test_training_uses_the_rows_of_unknown_people():
    rows = people(600, 1)
    rows["identity"] = np.where(np.arange(600) < 120, np.arange(600) // 3, -1)
    assert dvpf.train(rows, "group", recipe=SHORT_FIT).config.trained_on["rows"] > 500


def test_a_gallery_enrols_nobody_as_unknown(in_file):
    x = np.random.default_rng(0).standard_normal((4, WIDTH))
    with pytest.warns(UserWarning, match="Left out: 3 of 4"):
        enrolment = in_file.enrol_many(["ada", -1, "Unknown", "-1"], x)
    assert list(in_file) == ["ada"] and [one.row for one in enrolment.left_out] == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("unknown", [-1, np.nan])
def test_unknown_labels_do_not_dilute_a_leak(unknown):
    rows = people(900, 1)
    gender = (rows["group"] == "a").astype(float)
    is_known = np.arange(900) % 3 == 0
    clean = dvpf.audit({"embedding": rows["embedding"][is_known], "gender": gender[is_known]}, "gender", quick=True)
    coded = {"embedding": rows["embedding"], "gender": np.where(is_known, gender, unknown)}
    found = dvpf.audit(coded, "gender", quick=True, fail_above=0.3)
    assert found["raw"] == clean["raw"] and found["gate"]["outcome"] == "failed"
    assert any(message.startswith("600 of 900 rows have no gender") for message in found["warnings"])


@pytest.mark.slow
def test_a_class_that_may_be_a_gap_keeps_the_gate_from_passing():
    rng = np.random.default_rng(0)
    rows = {"embedding": rng.standard_normal((3000, 2)), "s": rng.choice(["f", "m", "None"], 3000)}
    gate = dvpf.audit(rows, "s", quick=True, fail_above=0.15)["gate"]
    assert gate["outcome"] == "undecided" and "'None' may stand for missing labels" in gate["checks"][0]["reason"]
    rows["s"] = np.char.replace(rows["s"], "None", "x")
    assert dvpf.audit(rows, "s", quick=True, fail_above=0.15)["gate"]["passed"]


def test_the_estimator_takes_nan_in_a_list_for_a_missing_label():
    rows = people(400, 1)
    labels = [label if row % 4 else float("nan") for row, label in enumerate(rows["group"].tolist())]
    with pytest.warns(dvpf.DvpfWarning, match="100 of 400 rows have no"):
        fitted = dvpf.FunnelTransformer(recipe=SHORT_FIT).fit(rows["embedding"], labels)
    assert list(fitted.funnel_.config.trained_on["classes"]["sensitive_0"]) == ["a", "b"]


def test_a_label_to_keep_must_be_known():
    rows = people()
    rows["task"][:7] = -1
    with pytest.raises(dvpf.DvpfError, match=r"'task' is missing \(7 such rows"):
        dvpf.train(rows, "group", utility="task", recipe=TINY)


def renamed(seed, a, b):
    rows = people(seed=seed)
    return {**rows, "group": np.where(rows["group"] == "a", a, b)}


def test_sources_that_share_no_class_name_are_refused_and_those_that_share_some_are_doubted():
    sources = [renamed(0, "Male", "Female"), renamed(1, "Man", "Woman")]
    with pytest.raises(dvpf.DvpfError, match=r"'Female', 'Male' only in .* 'Man', 'Woman' only in"):
        dvpf.train(sources, "group", recipe=SHORT_FIT)
    with pytest.raises(dvpf.DvpfError, match="Give each class one name"):
        dvpf.audit(sensitive="group", attack_data=sources, test_data=renamed(2, "Male", "Female"), quick=True)
    with pytest.warns(dvpf.DvpfWarning, match=r"'Male' only in .* 'Man' only in"):
        dvpf.train([sources[0], renamed(1, "Man", "Female")], "group", recipe=TINY)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [SHORT_FIT, TINY], ids=["own", "paper"])
def test_labels_without_a_sign_draw_the_audits_message_in_training(recipe, recwarn):
    rows = people(600, 1)
    dvpf.train(rows, "group", recipe=recipe)
    assert not [one for one in recwarn if "no clear sign" in str(one.message)]
    rows["group"] = (rows["group"] == "a") ^ (np.arange(600) < 300)
    (message,) = (one for one in dvpf.audit(rows, "group", quick=True)["warnings"] if "no clear sign" in one)
    with pytest.warns(dvpf.DvpfWarning) as caught:
        dvpf.train(rows, "group", recipe=recipe)
    assert message in [str(one.message) for one in caught]


def test_a_high_score_on_few_people_is_not_called_no_sign():
    rows = people(12, 40)
    rows["embedding"][:, 0] += 20 * (rows["group"] == "a")
    said = " ".join(dvpf.audit(rows, "group", quick=True)["warnings"])
    assert "too few people to rule out luck" in said and "no clear sign" not in said
