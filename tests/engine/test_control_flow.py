import numpy as np
import pytest

import onnxscope
from tests.support.models import case, floats, model, session

NESTED = model(""" g (int64 n, float[2] x) => (float[2] y, float[?,2] all) { yes = Constant<value = bool
    {1}>() y, all = Loop(n, yes, x) <body = body (int64 i, bool going, float[2] carried) => (bool on, float[2]
    after, float[2] each) { one = Constant<value_int = 1>() late = Greater(i, one) after = If(late) <
    then_branch = late_branch () => (float[2] doubled) { doubled = Add(carried, carried) }, else_branch =
    early_branch () => (float[2] shifted) { shifted = Add(carried, x) }> each = Neg(after) on =
    Identity(going) }> }""")
FEEDS = {"n": np.array(3), "x": floats(2)}

CALLS = model(
    """
g (float[2] x) => (float[2] z) {
    y = local.Scale<by = 3.0>(x)
    z = local.Outer(y)
}
<domain: "local", opset_import: ["" : 18]>
Scale <by: float = 10.0> (a) => (y) {
    factor = Constant<value_float: float = @by>()
    y = Mul(a, factor)
}
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Outer (a) => (b) { b = local.Scale(a) }
""",
    domains=', "local" : 1',
)


def test_nested_bodies_are_steps_with_their_path():
    trace = onnxscope.record(NESTED, FEEDS)
    assert [(step.node, step.path) for step in trace.steps if step.op == "Add"] == [
        ("SHIFTED", (("Y", 0), ("AFTER", None))),
        ("SHIFTED", (("Y", 1), ("AFTER", None))),
        ("DOUBLED", (("Y", 2), ("AFTER", None))),
    ]
    assert trace["y"].tolist() == [6, 12]
    assert trace["all"].tolist() == [[-2, -4], [-3, -6], [-6, -12]]


def test_values_are_addressed_by_iteration():
    trace = onnxscope.record(NESTED, FEEDS)
    assert trace["after"].tolist() == [6, 12]
    assert trace["after", 0].tolist() == [2, 4]
    assert trace["carried", 1].tolist() == [2, 4]
    with pytest.raises(onnxscope.OnnxscopeError, match="not made in iteration 0"):
        trace["doubled", 0]


def test_a_loop_that_never_runs_gives_what_the_runtime_gives():
    feeds = {"n": np.array(0), "x": floats(2)}
    outputs = onnxscope.record(NESTED, feeds).outputs
    assert (
        [output.shape for output in outputs]
        == [output.shape for output in session(NESTED).run(None, feeds)]
        == [(2,), (0, 2)]
    )
    (finding,) = onnxscope.check(NESTED, feeds).findings
    assert (finding.origin.node, finding.inputs) == ("Y", ("n",))


@pytest.mark.parametrize("memory", [None, 0])
@pytest.mark.parametrize(("trips", "bound"), [(300, 10**6), (10**9, 2), (10**9, 10**6), (7, 10**6)])
def test_a_loop_that_is_run_ahead_ends_where_the_runtime_ends_it(trips, bound, memory):
    growth = model("""g (int64 n, double bound, double[100] x)
        => (double[100] y, double[100] z, int64[?] all) {
        y, z, all = Loop(n, "", x, x) <body = body (int64 i, bool going, double[100] a, double[100] b)
            => (bool on, double[100] b, double[100] sum, int64 square) <double slow = {0.01}> {
                less = Mul(a, slow)
                sum = Add(less, b)
                square = Mul(i, i)
                least = ReduceMin<keepdims = 0>(sum)
                on = Less(least, bound)
        }> }""")
    feeds = {"n": np.array(trips), "bound": np.array(float(bound)), "x": floats(100).astype(float)}
    trace = onnxscope.record(growth, feeds, memory=memory)
    a = b = feeds["x"]
    sums = []
    while len(sums) < trips and b.min() < bound:
        a, b = b, a * 0.01 + b
        sums.append(b)
    np.testing.assert_equal(trace.outputs, [a, b, np.arange(len(sums)) ** 2])
    np.testing.assert_equal(trace["sum", 5], sums[5])
    assert len(trace.steps) == 5 * len(sums) + 1


def test_an_iteration_past_the_last_is_never_run():
    """It would give the GRU an empty sequence, which kills the worker."""
    shrinking = model("""g (float[?,1,1] x) => (float[?,1,1] y)
        <float[1,3,1] w = {1, 1, 1}, int64[1] one = {1}, int64[1] far = {999}, int64 zero = {0}> {
        y = Loop("", "", x) <body = body (int64 i, bool going, float[?,1,1] a) => (bool on, float[?,1,1] b) {
            heard = GRU<hidden_size = 1>(a, w, w)
            b = Slice(a, one, far)
            left = Size(b)
            on = Greater(left, zero)
        }> }""")
    trace = onnxscope.record(shrinking, floats(50, 1, 1))
    assert (len(trace.steps), trace.failures, trace._reader.worker.life) == (201, [], 1)


def test_functions_get_their_attributes_and_defaults():
    trace = onnxscope.record(CALLS, floats(2))
    assert trace.outputs[0].tolist() == [30, 60]
    assert [step.path for step in trace.steps if step.op == "Mul"] == [
        (("Y", None),),
        (("Z", None), ("B", None)),
    ]


def test_a_name_means_the_main_graphs_value_unless_the_cursor_is_in_the_function():
    debugger = onnxscope.debug(CALLS, floats(2))
    assert debugger["y"].tolist() == debugger.trace["y"].tolist() == [3, 6]
    debugger.goto([step for step in debugger.trace.steps if step.op == "Mul"][1])
    assert debugger["y"].tolist() == [30, 60]


@pytest.mark.parametrize("directions", ["[0]", "[1]"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_scan_matches_the_runtime(axis, directions):
    scan = model(f""" g (float[?] first, float[3,3] x) => (float[?] last, float[?,?] sums) {{ last, sums =
    Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [{axis}], scan_input_directions = {directions},
    scan_output_axes = [1], scan_output_directions = [1], body = body (float[3] sum, float[3] row) =>
    (float[3] next, float[3] out) {{ next = Add(sum, row) out = Identity(next) }}> }}""")
    feeds = {"first": floats(3), "x": floats(3, 3)}
    trace = onnxscope.record(scan, feeds)
    assert [step.path for step in trace.steps if step.op == "Add"] == [(("LAST", at),) for at in range(3)]
    np.testing.assert_equal(trace.outputs, session(scan).run(None, feeds))


def test_results_that_cannot_be_stacked_fail_the_loop_and_are_traced():
    chunks = model(
        """
    g (float[?] x) => (float[?,?] all) <int64 n = {3}, int64[1] four = {4}, int64[1] zero = {0}> {
        all = Loop(n, ) <body = body (int64 i, bool going) => (bool on, float[?] chunk) {
            at = Unsqueeze(i, zero)
            start = Mul(at, four)
            end = Add(start, four)
            chunk = Slice(x, start, end)
            on = Identity(going)
        }>
    }""".replace("Loop(n, )", 'Loop(n, "")')
    )
    (finding,) = onnxscope.check(chunks, floats(10)).findings
    assert (finding.rule, finding.symptom.node, finding.origin.node, finding.origin.path) == (
        "clamped-slice",
        "ALL",
        "CHUNK",
        (("ALL", 2),),
    )


def test_mask_rcnn_is_stepped_inside_its_if_and_loop():
    trace = onnxscope.record(*case("maskrcnn-no-detections", "good.npz"))
    kinds = {trace.model.named(enclosing.node)[0].op for step in trace.steps for enclosing in step.path}
    assert kinds == {"If", "Loop"}
    assert not trace.failures
