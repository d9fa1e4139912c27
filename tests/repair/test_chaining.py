"""What is said of a repair is true, also where a model has several faults."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope import cli
from onnxscope.inputs.expected import read_expected
from tests.support.fixing import repaired
from tests.support.models import model

X = np.arange(6, dtype=np.float32).reshape(3, 2)


def test_try_fix_holds_the_feeds_against_the_freed_input():
    source = model("g (float[1,2] x) => (float[1,2] y) { y = Relu(x) }")
    with onnxscope.debug(source, {"x": X}, tries=False) as debugger:
        trial = debugger.try_fix()
    assert (trial.outcome, trial.report.findings) == ("cures", [])


def test_a_cure_that_keeps_the_numbers_keeps_them_verified(fix):
    source = model("""g (float[1,2] x) => (float[1,2] y)
        <int64[1] first = {-1}, int64[1] last = {-9223372036854775807}, int64[1] axis = {1}> {
        y = Slice(x, first, last, axis, first) }""")
    _, said, run = fix(source, X)
    assert [trial["outcome"] for trial in said["trials"]] == ["cures", "cures"]
    assert said["verified"] and np.array_equal(run(X), X[:, ::-1])


def test_nan_is_no_reason_to_leave_a_size_frozen(fix):
    source = model("g (float[1,2] x) => (float[1,2] y) { y = Div(x, x) }")
    _, said, run = fix(source, X, expected=np.sign(X))
    assert said["verified"] and np.array_equal(run(X), np.sign(X))


def test_a_fault_with_the_same_symptom_does_not_undo_a_cure():
    source = model("""g (float16[2] x, float16[2] z) => (float16[2] y) {
        s = Mul(x, x) q = Div(s, s) n = Div(z, z) y = Add(q, n) }""")
    feeds = {"x": np.full(2, 300, np.float16), "z": np.zeros(2, np.float16)}
    with onnxscope.debug(source, feeds, tries=False) as debugger:
        first, second = debugger.try_fix(), debugger.try_fix()
    assert (first.outcome, first.applied.caveat) == ("cures", "its numbers are unverified")
    assert second.report.verdict == "healthy"


def test_a_node_that_no_guard_fits_is_named(fix):
    said = fix(model("g (float[3,2] x) => (float[3,2] y) { y = Exp(x) }"), X * 100)[1]
    assert "no guard fits what Exp Y does" in said["declined"]


@pytest.mark.parametrize(("factor", "is_rounded"), [(2, False), (0.1, True)])
def test_only_a_constant_that_changes_is_said_to_be_rounded(fix, factor, is_rounded):
    source = model(f"g (float16[3,2] x) => (float16[3,2] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}")
    said = fix(source, X.astype(np.float16), expected=X * factor)[1]
    assert said["verified"] and bool(said["caveats"]) == is_rounded


def test_a_model_that_is_float16_inside_may_round_as_float16_does(fix):
    source = model("g (float[1,2] x) => (float[1,2] y) { h = Cast<to = 10>(x) y = Cast<to = 1>(h) }")
    assert fix(source, X, expected=X * 1.1)[2] is None
    assert fix(source, X, expected=X * 1.003)[1]["verified"]


def test_a_masked_row_of_a_log_softmax_has_no_probability(fix):
    source = model("""g (float[2,2] x) => (float[2,2] y) <bool[2,1] seen = {1, 0}, float low = {-inf}> {
        s = Where(seen, x, low) y = LogSoftmax(s) }""")
    x = np.zeros((2, 2), np.float32)
    wanted = np.array([[np.log(0.5)] * 2, [-np.inf] * 2], np.float32)
    _, said, run = fix(source, x, expected=wanted)
    assert said["verified"] and np.allclose(run(x), wanted)


@pytest.mark.parametrize(
    ("wanted", "said"),
    [
        (np.float32([np.nan]), "y is 1, where the reference has nan"),
        (np.array(["n/a"], object), "y is 1, where the reference has 'n/a'"),
    ],
)
def test_what_is_no_number_has_no_distance(wanted, said):
    source = model("g (float[1] x) => (float[1] y) { y = Relu(x) }")
    assert onnxscope.fix(source, np.ones(1, np.float32), lambda x: wanted).contradiction == said


def test_expected_values_in_a_list_may_hold_nan():
    source = model("g (float[1] x) => (float[1] y) { y = Sqrt(x) }")
    with onnxscope.record(source, {"x": [-1]}) as trace:
        assert np.isnan(read_expected({"y": [np.nan]}, trace.model, onnxscope.Limits())["y"]).all()


def test_separating_a_shared_name_keeps_the_other_sizes_of_the_outputs(tmp_path):
    case = Path(__file__).parents[1] / "cases" / "reported" / "one-dim-name-for-two-lengths"
    _, fixed = repaired(case / "model.onnx", case / "inputs.npz", tmp_path)
    dims = fixed.graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["batch", 0, 40]


def test_a_fix_of_the_feeds_names_every_change_that_it_makes():
    source = model("g (float[3,2] x) => (float[3,2] y) { y = Relu(x) }")
    report = onnxscope.check(source, {"x": X.astype(np.float64), "unused": X})
    fixes = [(finding.fix.description, finding.fix.outcome) for finding in report.findings]
    assert fixes == [("leave unused out and cast x to float32", "cures")] * 2


@pytest.mark.parametrize(("good", "verified"), [(None, False), (np.ones((1, 5), np.float32), True)])
def test_the_originals_runs_verify_nothing_about_an_axis_of_unknown_export_size(fix, good, verified):
    """The 4 is the last place of a frozen length, so at any other length the original is wrong too."""
    source = model("""g (float[batch,length] x) => (float[batch,1] y)
        <int64 last = {4}, int64[2] target = {1, 1}> {
        end = Gather<axis = 1>(x, last) y = Reshape(end, target) }""")
    _, said, _ = fix(source, np.ones((3, 5), np.float32), good=good)
    assert bool(said["saved"]) is said["verified"] is verified
    assert any("frozen in length too" in caveat for caveat in said["caveats"]) is not verified


def test_outputs_that_contradict_the_expected_ones_are_not_called_healthy(tmp_path, capsys):
    onnx.save(model("g (float[3,2] x) => (float[3,2] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", -X)
    files = [str(tmp_path / name) for name in ("m.onnx", "x.npy", "y.npy")]
    assert cli.cli(["fix", *files[:2], "--expected", files[2]], standalone_mode=False) == 1
    printed = capsys.readouterr().out
    assert "contradict" in printed and "healthy" not in printed
