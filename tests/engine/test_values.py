"""Every kind of value and of graph that ONNX Runtime runs."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxscope
from tests.support.models import floats, model, require, session


def test_values_before_a_failure_stay_readable_and_other_branches_go_on():
    trace = onnxscope.record(
        model("""g (float[?] x, float[?] y) => (float[?] after, float[?] other) {
            before = Neg(x)
            sum = Add(before, y)
            after = Relu(sum)
            other = Abs(before)
        }"""),
        {"x": floats(300), "y": floats(2)},
    )
    assert [step.node for step in trace.steps] == ["BEFORE", "SUM", "OTHER"]
    (failure,) = trace.failures
    assert [(v.name, v.dtype, v.shape) for v in failure.inputs] == [
        ("before", np.float32, (300,)),
        ("y", np.float32, (2,)),
    ]
    assert failure.error == "Attempting to broadcast an axis by a dimension other than 1. 2 by 300"
    assert trace["before"][-1] == -300
    assert trace.outputs[0] is None
    assert trace.outputs[1][-1] == 300
    with pytest.raises(onnxscope.OnnxscopeError, match="never made: Relu AFTER"):
        trace["after"]
    with pytest.raises(ValueError, match="read-only"):
        trace["before"][0] = 1


@pytest.mark.parametrize("size", [3, 1001])
@pytest.mark.parametrize("name", ["bfloat16", "float8e4m3fn", "float8e5m2", "int4", "uint4"])
def test_narrow_types_chain_and_can_be_read_and_fed(name, size):
    code = getattr(TensorProto, name.upper())
    dtype, numbers = helper.tensor_dtype_to_np_dtype(code), (np.arange(size) % 5).astype(np.float32)
    casts = model(
        f"""g (float[?] x, {name}[?] fed) => (float[?] y, float[?] z, {name}[?] narrow) {{
        narrow = Cast<to = {code}>(x)
        y = Cast<to = 1>(narrow)
        z = Cast<to = 1>(fed)
    }}""",
        opset=21,
    )
    feeds = {"x": numbers, "fed": numbers.astype(dtype)}
    trace = onnxscope.record(casts, feeds)
    assert trace["narrow"].dtype == dtype
    for value in trace.outputs:
        assert value.astype(np.float32).tolist() == numbers.tolist()
    assert onnxscope.check(casts, feeds).verdict == "healthy"


def test_nan_in_bfloat16_is_found():
    log = model("g (float[?] x) => (bfloat16[?] y) { l = Log(x) y = Cast<to = 16>(l) }")
    assert onnxscope.check(log, -floats(500)).findings[0].origin.node == "L"
    assert onnxscope.record(log, floats(500))["y"].dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize("size", [2, 200])
def test_strings(size):
    joined = model("g (string[?] s) => (string[?] t) { t = StringConcat(s, s) }", opset=20)
    assert onnxscope.record(joined, {"s": ["né", "語"] * size})["t"].tolist() == ["néné", "語語"] * size


def test_sequences_and_optionals():
    graph = model("""g (float[?] x, optional(float[?]) maybe) => (seq(float[?]) both, float[?] last, bool has)
    <int64 at = {-1}> { one = SequenceConstruct(x) minus = Neg(x) both = SequenceInsert(one, minus) last =
    SequenceAt(both, at) has = OptionalHasElement(maybe) }""")
    both, last, has = onnxscope.record(graph, {"x": floats(500)}).outputs
    np.testing.assert_equal([both, last, has], [[floats(500), -floats(500)], -floats(500), False])
    assert onnxscope.record(graph, {"x": floats(1), "maybe": floats(1)})["has"]


def test_maps_come_in_and_go_out():
    graph = model(
        """g (map(string, float) m) => (seq(map(int64, float)) z) {
        v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m)
        z = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8]>(v)
    }""",
        domains=', "ai.onnx.ml" : 3',
    )
    assert onnxscope.record(graph, {"m": {"b": 2.0}}).outputs == [[{7: 0.0, 8: 2.0}]]
    assert onnxscope.check(graph, {"m": {"b": 2.0}}).verdict == "healthy"


def test_sparse_initializers():
    graph = model("g (float[2,2] x) => (float[2,2] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([3]))
    graph.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert onnxscope.record(graph, floats(2, 2))["y"].tolist() == [[1, 2], [3, 9]]


def test_contrib_and_quantized_operators():
    graph = model(
        """g (float[2,2] x) => (float[2,2] g, int32[2,2] p) <uint8[2,2] w = {1, 2, 3, 4}> {
        g = com.microsoft.Gelu(x)
        q, scale, zero = DynamicQuantizeLinear(x)
        p = MatMulInteger(q, w, zero)
    }""",
        domains=', "com.microsoft" : 1',
    )
    np.testing.assert_equal(
        onnxscope.record(graph, floats(2, 2)).outputs, session(graph).run(None, {"x": floats(2, 2)})
    )


def test_a_library_of_custom_operators():
    try:
        from onnxruntime_extensions import get_library_path
    except ImportError:
        require(False, "needs onnxruntime-extensions")
    graph = model(
        "g (string[1] s) => (string[1] t) { t = ai.onnx.contrib.StringUpper(s) }",
        domains=', "ai.onnx.contrib" : 1',
    )
    assert onnxscope.check(graph, {"s": ["a"]}).findings[0].rule == "unknown-operator"
    assert onnxscope.record(graph, {"s": ["a"]}, custom_ops=get_library_path())["t"].tolist() == ["A"]
    assert onnxscope.check(graph, {"s": ["a"]}, custom_ops=[get_library_path()]).verdict == "healthy"


def test_providers_are_passed_on_and_checked():
    graph = model("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    assert onnxscope.record(graph, floats(1), providers=["CPUExecutionProvider"])["y"] == -1
    with pytest.raises(onnxscope.OnnxscopeError, match="no provider 'Abacus'"):
        onnxscope.record(graph, floats(1), providers=["Abacus"])


def test_unsorted_unnamed_and_doubly_named_nodes():
    graph = model("g (float[1] x) => (float[1] d) { d = Neg(c) c = Abs(b) b = Abs(a) a = Relu(x) }")
    for node, name in zip(graph.graph.node, ["", "same", "same", ""], strict=True):
        node.name = name
    trace = onnxscope.record(graph, floats(1))
    assert [step.node for step in trace.steps] == ["Relu#3", "same#2", "same", "Neg#0"]
    report = onnxscope.check(graph, floats(1))
    assert (report.verdict, report.findings[0].help) == ("fails", "give each node a name of its own, or none")


def test_random_values_differ_between_nodes_and_iterations_and_never_between_visits():
    graph = model("""g (float[?] x) => (float[?] difference, float[?,?] all) <int64 n = {2}> { a =
    RandomNormalLike(x) b = RandomNormalLike(x) difference = Sub(a, b) all = Loop(n, "") <body = body (int64
    i, bool going) => (bool going, float[?] noise) { noise = RandomNormalLike(x) }> }""")
    with onnxscope.record(graph, floats(1000), memory=0) as trace:
        first = [trace[name].copy() for name in ("a", "difference", "all")]
    assert first[1].std() > 1
    assert not np.array_equal(*first[2])
    np.testing.assert_equal([trace[name] for name in ("a", "difference", "all")], first)


def test_a_seeded_random_node_matches_the_plain_run():
    graph = model("g (float[?] x) => (float[?] y) { y = RandomUniformLike<seed = 4.0>(x) }")
    np.testing.assert_equal(
        onnxscope.record(graph, floats(9)).outputs, session(graph).run(None, {"x": floats(9)})
    )


def test_an_input_with_a_default_can_be_left_out_or_fed():
    graph = model("g (float[1] x, float[1] w) => (float[1] y) { y = Add(x, w) }")
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([10]), "w"))
    assert onnxscope.record(graph, floats(1))["y"] == 11
    assert onnxscope.record(graph, {"x": floats(1), "w": floats(1)})["y"] == 2
    assert onnxscope.check(graph, {"x": floats(1), "w": floats(1)}).verdict == "healthy"
