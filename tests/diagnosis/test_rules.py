"""Faults and near misses that the stored cases do not have."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.diagnosis.evidence import Evidence, named_in
from onnxscope.diagnosis.report import diagnose
from onnxscope.engine.plain import Outcome
from onnxscope.runtime.adapters.messages import of_onnxruntime
from tests.engine.test_fidelity_and_memory import chain
from tests.support.models import case, floats, model


def first(graph, feeds):
    report = onnxscope.check(graph, feeds)
    finding = report.findings[0]
    return report.verdict, finding.rule, finding.origin and finding.origin.node, finding.inputs


def halves(*numbers):
    return np.array(numbers, np.float16)


FAULTS = {
    "an If returns a constant empty tensor because another was empty": (
        """g (float[?] x) => (float[?] y) <float half = {100}, int64 none = {0}> {
            mask = Greater(x, half)
            kept = Compress(x, mask)
            n = Size(kept)
            nothing = Equal(n, none)
            y = If(nothing) <then_branch = a () => (float[?] e) { e = Constant<value = float[0] {}>() },
                else_branch = b () => (float[?] f) { f = Neg(kept) }>
        }""",
        floats(3),
        ("suspect", "nothing-selected", "KEPT", ("x",)),
    ),
    "no box survives suppression": (
        """g (float[1,2,4] boxes, float[1,1,2] scores) => (int64[?,3] y) <int64[1] most = {5}, float[1] t =
        {0.5}> { y = NonMaxSuppression(boxes, scores, most, t, t) }""",
        {"boxes": floats(1, 2, 4), "scores": [[[0.1, 0.31]]]},
        ("suspect", "nothing-selected", "Y", ("boxes", "scores")),
    ),
    "a negative size": (
        """g (float[?] x) => (float[?] y) <int64[1] five = {5}> {
            n = Shape(x) rest = Sub(five, n) y = ConstantOfShape(rest) }""",
        floats(7),
        ("fails", "zero-size", "REST", ("x",)),
    ),
    "the mean of nothing is silently 0": (
        """g (float[?] x) => (float y) <int64[1] a = {5}, int64[1] b = {9}> {
            cut = Slice(x, a, b) y = ReduceMean<keepdims = 0>(cut) }""",
        floats(3),
        ("suspect", "empty-slice", "CUT", ("x",)),
    ),
    "RoiAlign on an empty map": (
        """g (float[1,1,?,4] x) => (float[1,1,1,1] y) <float[1,4] r = {0, 0, 1, 1}, int64[1] i = {0}> {
            y = RoiAlign(x, r, i) }""",
        floats(1, 1, 0, 4),
        (None, "empty-feed", None, ("x",)),
    ),
    "a computed 0 in a target copies an axis": (
        """g (float[?,4] x) => (float[?,?] y) <int64[1] eight = {8}, int64[1] rest = {-1}> { n = Shape<end =
        1>(x) groups = Div(n, eight) target = Concat<axis = 0>(groups, rest) y = Reshape(x, target) }""",
        floats(3, 4),
        ("suspect", "zero-size", "GROUPS", ("x",)),
    ),
    "one dimension with two sizes": (
        "g (float[n] a, float[n] b) => (float[n] y) { r = Relu(a) y = Add(r, b) }",
        {"a": floats(2), "b": floats(3)},
        ("fails", "feed-dimension", None, ("a", "b")),
    ),
    "two feeds that must agree": (
        "g (float[?] a, float[?] b) => (float[?] y) { y = Add(a, b) }",
        {"a": floats(2), "b": floats(3)},
        ("fails", "size-mismatch", None, ("a", "b")),
    ),
    "a missing feed": (
        "g (float[1] a, float[1] b) => (float[1] y) { y = Add(a, b) }",
        {"a": floats(1)},
        ("fails", "feed-missing", None, ("b",)),
    ),
    "a missing batch axis": (
        "g (float[n,3] a) => (float[n,3] y) { y = Neg(a) }",
        floats(3),
        ("fails", "feed-shape", None, ("a",)),
    ),
    "a frozen Reshape": (
        "g (float[n,4] x) => (float[?,?,?] y) <int64[3] t = {1, 2, 2}> { r = Relu(x) y = Reshape(r, t) }",
        floats(3, 4),
        ("fails", "frozen-size", "Y", ("x",)),
    ),
    "a Squeeze that takes the batch": (
        "g (float[n,4,1] x) => (float[?,?] y) { s = Squeeze(x) r = Relu(s) y = Transpose<perm = [1, 0]>(r) }",
        floats(1, 4, 1),
        ("fails", "wrong-rank", "S", ("x",)),
    ),
    "a Loop that never fills its sequence": (
        """g (float[?] x) => (float[?] y) <int64 four = {4}> {
            n = Size(x) trips = Div(n, four) none = SequenceEmpty()
            all = Loop(trips, "", none)
            <body = b (int64 i, bool go, seq(float[?]) s) => (bool go, seq(float[?]) t) {
                t = SequenceInsert(s, x) }>
            y = ConcatFromSequence<axis = 0>(all) }""",
        floats(3),
        ("fails", "zero-size", "TRIPS", ("x",)),
    ),
    "a constant 0 in a target is not why it fails": (
        "g (float[?,?] x) => (float[?,?,?] y) <int64[3] t = {0, -1, 2}> { y = Reshape(x, t) }",
        floats(2, 15),
        ("fails", "size-mismatch", "Y", ("x",)),
    ),
    "the first of two frozen Reshapes": (
        """g (float[n,4] x) => (float[?,?] y) <int64[3] t = {2, 1, -1}, int64[2] u = {2, -1}> {
            a = Reshape(x, t) b = Reshape(a, u) y = Add(b, x) }""",
        floats(4, 4),
        ("fails", "frozen-size", "A", ("x",)),
    ),
    "a batch that a Reshape multiplies": (
        "g (float[n,?] x) => (float[n,4] y) <int64[2] t = {-1, 4}> { r = Reshape(x, t) y = Relu(r) }",
        floats(2, 12),
        ("suspect", "silent-mismatch", "R", ("x",)),
    ),
    "a table that runs out and is broadcast": (
        """g (float[?] x, int64[1] at) => (float[?] y) <float[4] table = {1, 2, 3, 4}> {
            n = Shape(x) end = Add(at, n) part = Slice(table, at, end) y = Mul(x, part) }""",
        {"x": floats(3), "at": [3]},
        ("suspect", "silent-mismatch", "PART", ("x", "at")),
    ),
    "NaN that ArgMax hides": (
        "g (float[2] x) => (int64[1] y) { l = Log(x) y = ArgMax(l) }",
        [-1, -2],
        ("suspect", "non-finite", "L", ("x",)),
    ),
    "NaN that is cast to an integer": (
        "g (float[2] x) => (uint8[2] y) { m = ReduceMax(x) a = Div(x, m) y = Cast<to = 2>(a) }",
        [0, 0],
        ("suspect", "non-finite", "A", ("x",)),
    ),
    "NaN that becomes an index": (
        """g (float[2] x) => (float[2] y) <float[2] t = {1, 2}> {
            m = ReduceMax(x) a = Div(x, m) i = Cast<to = 7>(a) y = Gather(t, i) }""",
        [0, 0],
        ("fails", "index-out-of-range", "A", ("x",)),
    ),
    "a threshold that only NaN is held against": (
        """g (float[2] x) => (int64[1,?] y) <float half = {0.5}> {
            a = Div(x, x) above = Greater(a, half) y = NonZero(above) }""",
        [0, 0],
        ("suspect", "non-finite", "A", ("x",)),
    ),
    "an output that is not as declared": (
        "g (float[n,1] p, float[n] t) => (float[n,1] y) { y = Sub(p, t) }",
        {"p": floats(3, 1), "t": floats(3)},
        ("healthy", "output-shape", None, ("t",)),
    ),
    "NaN in a feed": (
        "g (float[2] x) => (float[2] y) { y = Neg(x) }",
        [1, np.nan],
        ("suspect", "non-finite", None, ("x",)),
    ),
    "a mask of -inf times 0": (
        """g (float[2] x) => (float[2] y) <float big = {-inf}> { m = Mul(x, big) y = Softmax(m) }""",
        [0, 1],
        ("suspect", "non-finite", "M", ("x",)),
    ),
    "the NaN that is chosen, not the one that is dropped": (
        """g (float[2] x) => (float[2] y) <bool[2] c = {0, 0}> {
            a = Sqrt(x) b = Log(x) y = Where(c, a, b) }""",
        [-1, 1],
        ("suspect", "non-finite", "B", ("x",)),
    ),
    "an overflow that a later node absorbs": (
        "g (float16[2] x) => (float16[2] y) { s = Mul(x, x) y = Div(x, s) }",
        halves(300, 1),
        ("suspect", "float16-overflow", "S", ("x",)),
    ),
    "a node of an older opset": (
        "g (float[2] x) => (float[1,2] y) { y = Unsqueeze<axes = [0]>(x) }",
        floats(2),
        ("fails", "wrong-opset", "Y", ()),
    ),
    "an attribute that no opset has": (
        "g (float[2] x) => (float[2] y) { y = Relu<slope = 2>(x) }",
        floats(2),
        ("fails", "node-fails", "Y", ()),
    ),
    "a node that is refused for another reason": (
        'g (float[2] x) => (float[2] y) <int64[2] p = {1, 1}> { y = Pad<mode = "sideways">(x, p) }',
        floats(2),
        ("fails", "node-fails", "Y", ()),
    ),
    "a fault in the branch that is not taken": (
        """g (float[2] x) => (float[2] y) <bool c = {1}, double d = {1}> { y = If(c) <then_branch = a () =>
        (float[2] e) { e = Neg(x) }, else_branch = b () => (float[2] f) { f = Add(x, d) }> }""",
        floats(2),
        ("fails", "whole-model", "F", ()),
    ),
}

HEALTHY = {
    "an empty cache": (
        "g (float[?] past, float[?] x) => (float[?] y) { y = Concat<axis = 0>(past, x) }",
        {"past": floats(0), "x": floats(2)},
    ),
    "a cache that is handed through": (
        "g (float[?] past, float[?] x) => (float[?] y, float[?] present) "
        "{ y = Neg(x) present = Identity(past) }",
        {"past": floats(0), "x": floats(2)},
    ),
    "one name for sizes that never meet": (
        "g (float[n] a, float[n] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }",
        {"a": floats(2), "b": floats(3)},
    ),
    "float16 masks that add up to -inf": (
        "g (float16[2] x, float16[2] m) => (float16[2] y) "
        "{ both = Add(m, m) s = Add(x, both) y = Softmax(s) }",
        {"x": halves(1, 2), "m": halves(0, -65504)},
    ),
    "logits that are masked on purpose": (
        "g (float[2] x) => (float[2] y) <float[2] m = {0, -inf}> { y = Add(x, m) }",
        floats(2),
    ),
    "an overflow that is clipped at once": (
        """g (float16[2] x, float16 most) => (float16[2] y) { s = Add(x, x) y = Clip(s, "", most) }""",
        {"x": halves(60000, 1), "most": 64000},
    ),
    "the logarithm of 0 as an integer, where it is not chosen": (
        """g (float[2] x) => (int64[2] y) <float one = {1}, int64 zero = {0}> {
            l = Log(x) far = Cast<to = 7>(l) near = Less(x, one) y = Where(near, zero, far) }""",
        [0, 9],
    ),
    "a threshold that one NaN among numbers fails": (
        "g (float[2] x) => (bool[2] y) <float half = {0.5}> { a = Div(x, x) y = Greater(a, half) }",
        [0, 1],
    ),
    "a NaN that is not chosen": (
        "g (float[2] x) => (float[2] y) <bool[2] c = {0, 1}> { a = Sqrt(x) y = Where(c, a, x) }",
        [-1, 1],
    ),
    "a constant 0 in a target": (
        "g (float[?,4] x) => (float[?,?,?] y) <int64[3] t = {0, 2, 2}> { y = Reshape(x, t) }",
        floats(3, 4),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name):
    text, feeds, (verdict, *rest) = FAULTS[name]
    found = first(model(text), feeds)
    assert found[0] == verdict if verdict else found[0] != "healthy"
    assert list(found[1:]) == rest


@pytest.mark.parametrize("name", HEALTHY)
def test_no_alarm(name):
    text, feeds = HEALTHY[name]
    report = onnxscope.check(model(text), feeds)
    assert report.verdict == "healthy", report


@pytest.mark.parametrize(
    "path",
    sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("light_*.onnx")),
    ids=lambda path: path.stem,
)
def test_no_alarm_on_onnxs_light_models(path):
    report = onnxscope.check(path)
    assert report.verdict == "healthy", report


def test_a_selection_says_what_came_nearest():
    text, feeds, _ = FAULTS["no box survives suppression"]
    assert "no score is above 0.5; the largest is 0.31" in str(onnxscope.check(model(text), feeds))


def test_a_repaired_feed_lets_the_next_fault_be_found():
    text, feeds, _ = FAULTS["a frozen Reshape"]
    report = onnxscope.check(model(text), feeds.astype(np.float64))
    assert [finding.rule for finding in report.findings] == ["feed-dtype", "frozen-size"]
    with pytest.warns(UserWarning, match="x is float64, and the model takes float32"):
        onnxscope.record(model(text), feeds.astype(np.float64))


def test_a_fault_of_the_optimizer_is_given_with_its_lowest_level():
    graph = model("g (float[1] x) => (float[1] y) { first = Neg(x) y = Abs(first) }")
    good = onnxscope.check(graph, floats(1)).evidence.plain
    said = "Non-zero status code returned while running Fused node. Name:'first_nchwc' Status Message: no"
    bad = Outcome(of_onnxruntime(RuntimeError(said), "run"))
    report = diagnose(
        Evidence(onnxscope.record(graph, floats(1)), bad, {"none": good, "basic": good, "extended": bad})
    )
    (finding,) = report.findings
    assert (report.verdict, finding.kind, finding.origin.node) == ("fails", "optimizer", "FIRST")
    assert finding.message == "From ORT_ENABLE_EXTENDED up, the run fails: no"
    assert "ORT_ENABLE_BASIC" in finding.help


def test_a_wrong_optimization_is_pinned_to_its_node():
    """The runtime rewrites `1 / x * k` as `k / x`, which differs for integers."""
    graph = model("""g (int64[3] x) => (int64[3] y) <int64 one = {1}, int64[3] k = {10, 20, 30}> {
        a = Abs(x) b = Add(a, one) share = Div(one, b) scaled = Mul(share, k)
        c = Neg(scaled) side = Neg(x) d = Add(c, side) y = Abs(d) }""")
    assert first(graph, [2, 3, 4]) == ("suspect", "optimizer-fault", "SCALED", ())


def test_a_node_of_another_opset_says_which():
    graph = model("g (float[2,2] x, int64[1] axes) => (float[1,2] y) { y = ReduceMax(x, axes) }", opset=13)
    (finding,) = onnxscope.check(graph, [floats(2, 2), [0]]).findings
    assert finding.message == "ReduceMax Y is written for opset 18 or newer, and the model declares opset 13"
    assert finding.cause == ("in opset 13, ReduceMax takes 1 input at most, not 2",)


@pytest.mark.parametrize(
    ("name", "renamed", "node"),
    [
        ("crop-window-empty", "/fine/Conv_output_0_nchwc", "/fine/Conv"),
        ("function-second-call-crops-all", "_inlfunc_Rim_token_0_Pad_37", "Pad_37"),
    ],
)
def test_optimized_names_are_mapped_back(name, renamed, node):
    failure = of_onnxruntime(RuntimeError(f"Name:'{renamed}'"), "run")
    assert named_in(failure, onnxscope.record(*case(name)).model).name == node


def test_a_long_chain_does_not_overflow_the_stack():
    graph = chain(5000)
    graph.graph.node.insert(0, onnx.helper.make_node("Slice", ["x", "from", "from"], ["v0"], "cut"))
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([1]), "from"))
    graph.graph.input[0].name = "x"
    debugger = onnxscope.debug(graph, floats(3))
    assert debugger.report.findings[0].origin.node == "cut"
    assert re.search(r"… 4,99\d more", str(debugger.report))
    assert debugger.why("v5000", 0).size == 0


@pytest.mark.parametrize(
    ("text", "feeds", "advice"),
    [
        (
            """g (float[1,1,?,?] x, float[4,1] w) => (float[?,?] y) {
                p = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(x) f = Flatten(p) y = MatMul(f, w) }""",
            {"x": floats(1, 1, 16, 16), "w": floats(4, 1)},
            "change x.shape[2] and x.shape[3] from 16 to 8 (tried: 8 to 11 work, and 7 and 12 do not)",
        ),
        (
            'g (float[?] x) => (float[?] y) <int64[2] p = {8, 0}> { y = Pad<mode = "reflect">(x, p) }',
            floats(5),
            "change x.shape[0] from 5 to 9 (tried",
        ),
        (
            """g (float[?] past, float[?] x, float[?] mask) => (float[?] y) {
                k = Concat<axis = 0>(past, x) y = Add(k, mask) }""",
            {"past": floats(5), "x": floats(2), "mask": floats(2)},
            "change mask.shape[0] from 2 to 7 (tried",
        ),
        (
            """g (float[?] x) => (float[?] y) <float[3] t = {1, 2, 3}, int64 zero = {0}, int64 one = {1}> {
                n = Size(x) at = Range(zero, n, one) y = Gather(t, at) }""",
            floats(6),
            "change x.shape[0] from 6 to 3 (tried",
        ),
        (
            """g (int64[1,?] x) => (float[1,?] y) <int64 one = {1}, float[6] t = {1, 2, 3, 4, 5, 6}> {
                pad = Equal(x, one) real = Not(pad) mask = Cast<to = 7>(real) count = CumSum(mask, one)
                kept = Mul(count, mask) at = Add(kept, one) y = Gather(t, at) }""",
            [[5, 6, 7, 8, 9, 3, 4]],
            "change x.shape[1] from 7 to 4 (tried",
        ),
    ],
)
def test_the_help_gives_sizes_that_work(text, feeds, advice):
    assert (
        onnxscope.check(model(text), feeds)
        .findings[0]
        .help.removeprefix("the inputs are at fault: ")
        .startswith(advice)
    )


def test_a_fused_attention_is_followed_to_the_slice_of_its_mask():
    graph = model(
        """g (float[1,?,2] x, float[2,6] w, float[6] b, int32[1,?] mask) => (float[1,?,2] y)
        <int64[1] zero = {0}, int64[1] two = {2}, int64[1] one = {1}> {
            cut = Slice(mask, zero, two, one) y = com.microsoft.Attention<num_heads = 1>(x, w, b, cut) }""",
        domains=', "com.microsoft" : 1',
    )
    feeds = {"x": floats(1, 3, 2), "w": floats(2, 6), "b": floats(6), "mask": [[1, 1, 1]]}
    assert first(graph, feeds) == ("fails", "frozen-size", "CUT", ("x", "mask"))
