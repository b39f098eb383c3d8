"""Audits of mechanisms that dvpf did not train: functions, ONNX graphs and rows that were released already."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dvpf
from dvpf.audit.data import assemble
from dvpf.audit.foreign_mechanisms import Function
from dvpf.audit.results import Audit
from dvpf.audit.runner import run_audit
from dvpf.audit.sections import QUICK
from dvpf.audit.vectors import AuditedVectors, Scope
from dvpf.data.pairing import pair_rows
from dvpf.data.readers import read_table
from dvpf.statistics.similarity import are_related
from narrow_audit import auditing_only
from support import frame, people, pictures

pytestmark = pytest.mark.usefixtures("narrow")
HIDING = np.eye(12, dtype=np.float32)[:, 2:]  # drops the two coordinates that show `group`


@pytest.fixture
def narrow():
    with auditing_only("verification", "inversion", "complexity"):
        yield


def named(rows, prefix="row"):
    return {**rows, "id": np.array([f"{prefix}{n}" for n in range(len(rows["embedding"]))])}


ROWS = named(people(200, seed=1))


def releases_of(rows, order=slice(None)):
    return {"id": rows["id"][order], "embedding": (rows["embedding"] @ HIDING)[order]}


def audit(rows=ROWS, **options):
    return dvpf.audit(rows, "group", quick=True, **options)


def leak(metrics, side="released"):
    return metrics[side]["leakage"]["group"]["strongest"]


def graph(path, rows="rows", width=12, further_inputs=()):
    from onnx import TensorProto, helper, numpy_helper, save_model

    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, width]) for name in ("in", *further_inputs)]
    nodes = [
        helper.make_node("Sum", ["in", *further_inputs], ["sum"]),
        helper.make_node("MatMul", ["sum", "weights"], ["out"]),
    ]
    output = helper.make_tensor_value_info("out", TensorProto.FLOAT, [rows, 10])
    made = helper.make_graph(nodes, "hiding", inputs, [output], [numpy_helper.from_array(HIDING[:width], "weights")])
    save_model(helper.make_model(made, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def in_place(x):
    x[:, :2] = 0
    return x[:, 2:]


def test_one_map_gives_the_same_figures_in_every_form(tmp_path):
    layer = torch.nn.Linear(12, 10, bias=False)
    layer.weight.data = torch.from_numpy(HIDING.T)
    expected = audit(funnel=lambda x: x @ HIDING)
    assert leak(expected, "raw") > 0.9 and leak(expected) < 0.62
    assert expected["released"]["utility"]["verification"]["rank_1"] > 0.9
    assert 0.4 < expected["released"]["inversion"]["cosine_to_input"] < 0.9
    for form in (
        {"funnel": in_place},
        {"funnel": lambda x: torch.mm(x, torch.from_numpy(HIDING)).double()},
        {"funnel": torch.nn.Sequential(torch.nn.Dropout(), layer)},
        {"funnel": copy.deepcopy(layer).double()},
        {"funnel": graph(tmp_path / "any.onnx")},
        {"funnel": graph(tmp_path / "fixed.onnx", rows=7)},
        {"released": releases_of(ROWS, np.random.default_rng(0).permutation(400))},
    ):
        metrics = audit(**form)
        assert (metrics["raw"], metrics["released"]) == (expected["raw"], expected["released"]), form
        assert not metrics["funnel"]["doubts"] and metrics["data"]["seen_in_training"] is None
        assert "cannot know which rows did" in " ".join(metrics["warnings"])


@pytest.mark.slow
@pytest.mark.usefixtures("brief_attacks")
def test_a_random_function_meets_the_attackers_that_need_raw_rows_or_repeat_it(tmp_path):
    rng = np.random.default_rng(0)
    rows = people(900, 1)
    metrics = dvpf.audit(rows, "group", funnel=lambda x: x + 6 * rng.standard_normal(x.shape), output_dir=tmp_path)
    found = Audit.read(tmp_path).released.leakage["group"]
    assert metrics["funnel"]["release"] == "sample" and "mixture" in found.attackers
    assert found.repeated_releases.strongest > found.strongest + 0.08
    page = (tmp_path / "report.html").read_text()
    assert "cannot know which rows did" in page and "releases its mean" not in page


def test_leace_is_audited_as_it_comes():
    from concept_erasure import LeaceEraser

    fitted = people(1000, 1, seed=2)
    eraser = LeaceEraser.fit(torch.from_numpy(fitted["embedding"]), torch.from_numpy(fitted["group"] == "a"))
    attackers = audit(people(600, 1), funnel=eraser)["released"]["leakage"]["group"]["attackers"]
    assert attackers["linear"]["balanced_accuracy"] < 0.6 < 0.8 < attackers["quadratic"]["balanced_accuracy"]


def test_a_map_that_is_made_anew_in_each_call_does_not_seem_to_hide():
    def scrambled(x):
        return x @ np.linalg.qr(np.random.default_rng(len(x)).standard_normal((12, 12)))[0]

    metrics = audit(funnel=scrambled)
    assert leak(metrics) > 0.9 and "another batch" in metrics["funnel"]["doubts"][0] in metrics["warnings"]
    assert audit(funnel=lambda x: x[np.argsort(x[:, 5])])["funnel"]["doubts"]


def test_a_function_that_shuffles_its_rows_is_told_from_pure_noise():
    rng = np.random.default_rng(0)
    for shuffling in (rng.permutation, lambda x: rng.permutation(x) + rng.standard_normal(x.shape)):
        assert "keep the rows' order" in audit(funnel=shuffling)["funnel"]["doubts"][0]
    assert not audit(funnel=lambda x: rng.standard_normal(x.shape))["funnel"]["doubts"]


def test_a_graph_is_known_by_its_weights_wherever_they_lie(tmp_path):
    import onnx

    fingerprints = set()
    for scale in (1, 2):
        model = onnx.load(graph(tmp_path / "plain.onnx"))
        model.graph.initializer[0].raw_data = (scale * HIDING).tobytes()
        model.graph.output.append(onnx.helper.make_tensor_value_info("sum", onnx.TensorProto.FLOAT, ["rows", 12]))
        path = tmp_path / str(scale) / "graph.onnx"
        path.parent.mkdir()
        onnx.save_model(model, path, save_as_external_data=True, location="weights", size_threshold=0)
        facts = audit(funnel=path)["funnel"]
        fingerprints.add(facts["fingerprint"])
        assert "not 'sum', which may leak" in facts["doubts"][0]
    assert len(fingerprints) == 2


def test_a_function_of_images():
    metrics = dvpf.audit(pictures(), "color", funnel=lambda x: x.mean(1).reshape(len(x), -1), quick=True)
    assert metrics["released"]["width"] == 100 and metrics["released"]["leakage"]["color"]["strongest"] < 0.75


@pytest.mark.parametrize(
    ("funnel", "message"),
    [
        (lambda x: x[1:], "one vector for each row"),
        (lambda x: x[:, 0], "one vector for each row"),
        (lambda x: x + 1j, "real numbers"),
        (lambda x: x[:, :0], "0 wide"),
        (lambda x: (x, x), "gave a tuple"),
        (lambda x: None, "gave a NoneType"),
        (lambda x: np.where(x == ROWS["embedding"][6], np.nan, x), r"NaN or infinite values for the data, row 7 "),
        (lambda x: x.astype(float) * 1e300, "NaN or infinite"),
        (lambda x: x.astype(float) + 1e12, "too little from one another"),
        (lambda x: x @ np.eye(3), r"as a NumPy array \(ValueError.*as a torch tensor"),
        (HIDING, "is a ndarray"),
        (__file__, "goes in --released"),
        ("absent.onnx", "does not exist"),
    ],
)
def test_a_mechanism_that_gives_no_vectors_is_refused(funnel, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        audit(funnel=funnel)


def test_graphs_that_cannot_be_fed_are_refused(tmp_path):
    (tmp_path / "text.onnx").write_text("no graph")
    for options, message in (
        ({"funnel": tmp_path / "text.onnx"}, "not an ONNX graph"),
        ({"funnel": graph(tmp_path / "narrow.onnx", width=11)}, r"has shape \[12\]"),
        ({"funnel": graph(tmp_path / "noisy.onnx", further_inputs=["noise"])}, "can feed only the rows"),
        ({"funnel": graph(tmp_path / "any.onnx"), "decoded": True}, "--decoded needs"),
        ({"funnel": tmp_path / "any.onnx", "attach": True}, "--attach stores"),
        ({"funnel": tmp_path / "any.onnx", "released": releases_of(ROWS)}, "either --funnel"),
        ({"key": "id"}, "Give that too"),
    ):
        with pytest.raises(dvpf.DvpfError, match=message):
            audit(**options)


@pytest.mark.slow
def test_our_own_export_gets_its_noise(run, tmp_path):
    dvpf.export(run, tmp_path / "run.onnx")
    exported, own = (audit(funnel=funnel) for funnel in (tmp_path / "run.onnx", run))
    assert exported["funnel"]["release"] == "sample" and exported == audit(funnel=tmp_path / "run.onnx")
    cosines = [metrics["released"]["inversion"]["cosine_to_input"] for metrics in (exported, own)]
    assert cosines[0] == pytest.approx(cosines[1], abs=0.05)


@pytest.mark.slow
def test_released_files_on_the_command_line(cli, tmp_path):
    parts = {name: named(people(60, seed=seed), name) for seed, name in enumerate(("attack", "test", "pairs"))}
    for name, rows in parts.items():
        frame(rows).to_parquet(tmp_path / f"{name}.parquet")
        frame(releases_of(rows, slice(None, None, -1))).to_parquet(tmp_path / f"{name}_z.parquet")
    arguments = ["audit", "--sensitive", "group", "--quick", "--output-dir", tmp_path / "out", "--overwrite"]
    for flag, name in (("--attack-data", "attack"), ("--test-data", "test"), ("--verification", "pairs")):
        arguments += [flag, tmp_path / f"{name}.parquet"]
    released = [part for name in ("test", "attack", "pairs") for part in ("--released", tmp_path / f"{name}_z.parquet")]

    assert "no release of any row of" in cli(*arguments, *released[2:])[1]
    assert cli(*arguments, *released[:4])[0] == 0
    assert "no rows of pairs.parquet, so the cost to verification" in " ".join(Audit.read(tmp_path / "out").warnings)
    assert cli(*arguments, *released)[0] == 0
    found = Audit.read(tmp_path / "out")
    assert found.data.names["verification"] == "pairs.parquet" and found.released.utility.verification.rank_1 > 0.9


def test_finished_rows_may_be_random_so_repeated_releases_stay_undecided():
    gate = audit(released=releases_of(ROWS), policy={"leakage": {"repeated_releases": 0.4}})["gate"]
    assert gate["undecided"] == ["group (repeated releases)"]


def test_keys_that_pair_the_wrong_rows_raise_a_doubt():
    shuffled = ROWS["embedding"][np.random.default_rng(0).permutation(400)]
    metrics = audit(released={"id": ROWS["id"], "embedding": shuffled})
    assert leak(metrics) < 0.62 and "show no relation" in metrics["funnel"]["doubts"][0]


@given(st.integers(100, 400), st.integers(2, 300), st.integers(0, 99))
def test_only_rows_that_belong_together_are_related(rows, width, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, width), np.float32) + 3
    z = np.tanh((x - 3) @ rng.standard_normal((width, 64), np.float32))
    assert are_related(x, z) and not are_related(x, rng.permutation(z))


def table(keys, first=0, **columns):
    return read_table({"embedding": first + np.arange(len(keys), dtype=float)[:, None], "id": keys, **columns})


def paired(raw, released, key=None):
    return [None if found is None else found.tolist() for found in pair_rows(raw, released, key)]


def test_keys_pair_whatever_their_type_order_and_files():
    assert paired([table([7, 8, 9])], [table(["9", "007", "x", "8.0"])]) == [[1, 3, 0]]
    assert paired([table(["a", "A"])], [table(["A"]), table(["a"])]) == [[1, 0]]
    assert paired([table([1, 2]), table([1, 2]), table([5], 9)], [table([2.0, 1.0])]) == [[1, 0], [1, 0], None]
    assert paired([table([0, 1]), table([0, 1], 9)], [table([1, 0]), table([0, 1])]) == [[1, 0], [2, 3]]
    assert paired([table([0, 1], file=["a", "b"])], [table([0, 1], file=["b", "a"])], "file") == [[1, 0]]
    assert paired([table([0, 1], file=["a", "b"])], [table([1, 0], file=["b", "a"])]) == [[1, 0]]


@pytest.mark.parametrize(
    ("raw", "released", "message"),
    [
        ([table([1, 2])], [table([1, 2, 2])], "2 rows with id '2'"),
        ([table([1, 2, 3])], [table([1, 3])], r"no row with id '2' \(the data, row 2"),
        ([table([1, 2])], [table([1, None])], "row 2 .* has no 'id'"),
        ([table([1, 1])], [table([1])], "differ but have one 'id'"),
        ([table([1, 2]), table([1], 9)], [table([1, 2])], "unique over all the files"),
        ([table([1, 2])], [table([1, 2]), table([2])], "in common"),
        ([table([1, 2])], [table(["row1", "row2"])], "Spell the keys alike"),
        ([table([1, 2])], [read_table(np.eye(2))], "share no column"),
        ([table([1, 2], file=["a", "b"])], [table([1, 2], file=["b", "a"])], "Choose one with --key"),
    ],
)
def test_keys_that_leave_the_pairing_in_doubt_are_refused(raw, released, message):
    with pytest.raises(dvpf.DvpfError, match=message):
        pair_rows(raw, released, None)


def test_releases_are_matched_by_their_mechanisms_own_score():
    class Signless(Function):
        stated_blocks = 1

    def flipped(x):
        return x * np.random.default_rng(0).choice([-1, 1], (len(x), 1))

    data = assemble([read_table(people(900, 1))], ["group"], verification=read_table(people(100, seed=1)))
    raw = AuditedVectors(data, Scope(QUICK.sections - {"information"}, ("linear",)))
    kept, by_cosine, by_own = (
        run_audit(raw, mechanism, ["group"])[0].released.utility
        for mechanism in (Signless(lambda x: x), Function(flipped), Signless(flipped))
    )
    assert by_own == kept and by_own.false_matches and by_cosine.verification.rank_1 < 0.7 < by_own.verification.rank_1
