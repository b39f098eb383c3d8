import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

import dvpf
from dvpf.audit.verification import PairCounts, open_set, pool_templates, verify_protocol
from dvpf.data.importers.protocols import read_protocol
from dvpf.data.names import locate
from dvpf.data.readers import read_table
from dvpf.data.table import concatenate
from dvpf.statistics.matching import MatchScores, all_pairs, comparing, pair_scores, rank_one, unit, verification_rows
from support import noise

TIED_SCORES = st.lists(st.integers(0, 8).map(float), min_size=1, max_size=60)
PAIRS = "2\t1\nAnn\t1\t2\nAnn\t1\tBo\t1\nBo\t1\t2\nAnn\t2\tBo\t2\n"


@given(TIED_SCORES, TIED_SCORES, st.sampled_from([0.0, 0.1, 0.25, 0.5, 0.9]))
def test_tmr_and_eer_agree_with_scikit_learn_ties_included(genuine, impostor, fmr):
    false, true, _ = roc_curve([1] * len(genuine) + [0] * len(impostor), genuine + impostor, drop_intermediate=False)
    scores = MatchScores(np.array(genuine), np.array(impostor))
    assert scores.tmr_at(fmr) == pytest.approx(true[false <= fmr + 1e-12].max())
    assert np.mean(np.array(impostor) > scores.threshold_at(fmr)) <= fmr + 1e-12
    assert scores.equal_error_rate() == pytest.approx(np.maximum(false, 1 - true).min())


def test_rates_without_enough_pairs_are_not_invented():
    found = dvpf.load_metric("verification").compute(predictions=np.arange(300.0), references=[0] * 200 + [1] * 100)
    assert found["at_fmr"]["1e-1"]["tmr"] == 1 and found["at_fmr"]["1e-1"]["threshold"] == 179
    assert found["at_fmr"]["1e-3"]["tmr"] is None and "too few pairs" in found["at_fmr"]["1e-3"]["note"]


@pytest.mark.parametrize("pairs", [50, 60_000])
def test_pair_scores_are_cosines(pairs):
    rng = np.random.default_rng(0)
    z, (first, second) = (
        rng.standard_normal((2400 if pairs > 50 else 9000, 5), np.float32),
        rng.integers(2400, size=(2, pairs)),
    )
    unit = z / np.linalg.norm(z, axis=1, keepdims=True)
    np.testing.assert_allclose(pair_scores(z, first, second), (unit[first] * unit[second]).sum(1), atol=1e-5)


def test_all_pairs_rank_one_and_the_photo_cap():
    z, identities = np.array([[1, 0], [1, 0.1], [0, 1], [1, 0.2]], np.float32), np.array([0, 0, 1, 1])
    scores = all_pairs(z, identities)
    assert (len(scores.genuine), len(scores.impostor)) == (2, 4) and rank_one(comparing(unit(z)), identities) == 0.5
    assert verification_rows(np.array([0] * 12 + [-1, 1])).tolist() == [*range(10), 13]


@pytest.mark.parametrize(
    "content",
    [PAIRS, PAIRS.replace("\t", "  "), "\ufeffMy pairs\r\n\r\n" + PAIRS.replace("\t", ";").replace("\n", "\r\n")],
)
def test_lfw_pairs(tmp_path, content):
    (tmp_path / "pairs.txt").write_text(content, newline="")
    protocol = read_protocol(tmp_path / "pairs.txt")
    assert protocol.files == ["Ann/Ann_0001.jpg", "Ann/Ann_0002.jpg", "Bo/Bo_0001.jpg", "Bo/Bo_0002.jpg"]
    assert protocol.same.tolist() == [True, False, True, False] and protocol.fold.tolist() == [0, 0, 1, 1]
    assert verify_protocol(np.eye(2, dtype=np.float32)[[0, 0, 1, 1]], protocol).accuracy == 1


def test_a_cut_pair_list_is_refused(tmp_path):
    (tmp_path / "pairs.txt").write_text(PAIRS[: PAIRS.rindex("Ann")])
    with pytest.raises(dvpf.DvpfError, match="3 pairs where 4"):
        read_protocol(tmp_path / "pairs.txt")


@pytest.mark.usefixtures("brief_attacks")
def test_ijbc_pools_by_score_then_medium_then_template(tmp_path):
    (tmp_path / "ijbc_face_tid_mid.txt").write_text("1.jpg 10 1\n2.jpg 10 1\n3.jpg 10 2\n4.jpg 30 1\n5.jpg 20 3\n")
    (tmp_path / "ijbc_template_pair_label.txt").write_text("10 30 1\r\n\r\n10 20 0\r\n")
    scores = zip([5, 4, 3, 2, 1], [1, 1, 0.25, 0.5, 1], strict=True)
    (tmp_path / "ijbc_name_5pts_score.txt").write_text(
        "".join(f"{n}.jpg {'1.5 ' * 10}{score}\n" for n, score in scores)
    )
    protocol, z = read_protocol(tmp_path), np.eye(3, dtype=np.float32)[[0, 1, 2, 0, 2]]
    np.testing.assert_allclose(
        pool_templates(z, protocol.templates)[0], np.array([0.5, 0.25, 0.25]) / 0.375**0.5, rtol=1e-6
    )
    assert verify_protocol(z, protocol).at_fmr["1e-1"].tmr is None
    rows = {
        "embedding": np.random.default_rng(0).random((60, 3)),
        "file": [f"loose_crop/{n}.jpg" for n in range(60)],
        "s": [0, 1] * 30,
    }
    assert dvpf.audit(rows, "s", verification=tmp_path, quick=True)["raw"]["utility"]["protocol"]["genuine_pairs"] == 1


def test_lfw_accuracy_of_the_raw_embeddings(real_data):
    table = concatenate([read_table(real_data / f"lfw/{split}.parquet") for split in ("train", "test")], "lfw")
    protocol = read_protocol(real_data / "lfw/pairs.txt")
    z = table.take(locate(protocol.files, table.files(), "lfw"))
    assert verify_protocol(z, protocol).accuracy == pytest.approx(0.9945, abs=0.001)


def test_open_set_needs_the_right_person_first_and_above_the_strangers():
    identities = np.repeat(np.arange(100), 2)
    z = np.eye(101, dtype=np.float32)[identities]
    z[1:20:2] = np.eye(101)[100]  # ten probes that match nobody
    found = open_set(z, identities)
    assert (found.identified, found.gallery, found.probes) == (0.9, 100, 100)


def test_errors_in_a_group_are_counted_per_pair():
    z, people = np.array([[1, 0], [1, 0.1], [0, 1], [1, 0.2]], np.float32), np.array([0, 0, 1, 1])
    errors = PairCounts(z, people, 0.9).errors()
    assert (errors.false_rejects, errors.genuine_pairs, errors.false_matches, errors.impostor_pairs) == (1, 2, 2, 4)
    assert errors.fnmr_interval[0] < errors.fnmr == 0.5 < errors.fnmr_interval[1]


@pytest.mark.usefixtures("brief_attacks")
def test_false_matches_by_group_need_no_identities():
    z, s = noise(3000, 32)
    z[s == 1, 0] += 4  # these rows look alike
    found = dvpf.audit({"embedding": z, "s": s}, "s", quick=True)["raw"]["utility"]["false_matches"]
    assert found["overall"]["fmr"] == pytest.approx(1e-3, rel=0.02)
    assert found["groups"]["s"]["1"]["fmr_interval"][0] > 10 * found["groups"]["s"]["0"]["fmr_interval"][1]
