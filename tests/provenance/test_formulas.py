"""An explanation must not lie: on generated operands, each formula gives the shape that the runtime gave."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

import onnxscope
from onnxscope.provenance.links import Provenance
from tests.engine.test_operator_cases import unexplained
from tests.support.random_graphs import random_graph

sizes, small = st.integers(0, 9), st.integers(1, 4)
bounds = st.integers(-12, 12) | st.sampled_from([2**63 - 1, -(2**63) + 1, 2**31 - 1])


def check(op, shapes, constants=(), outputs=1, **attributes):
    """Run one node. If it runs, its formulas must hold; if not, its rule must say what is wrong."""
    feeds = {f"x{at}": np.ones(shape, np.float32) for at, shape in enumerate(shapes)}
    given = {f"c{at}": np.asarray(value) for at, value in enumerate(constants) if value is not None}
    names = [*feeds, *(f"c{at}" if value is not None else "" for at, value in enumerate(constants))]
    made = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, made, **attributes)],
        "g",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in feeds],
        [ValueInfoProto(name=name) for name in made],
        [numpy_helper.from_array(value, name) for name, value in given.items()],
    )
    with onnxscope.record(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), feeds
    ) as trace:
        assert list(unexplained(trace)) == []
        (step,) = trace.steps
        empty = any(value.is_empty for value in step.inputs)
        assert empty or bool(Provenance(trace).predict(step).conflicts) == bool(step.error), step.error


def ints(*numbers):
    return np.array(numbers, np.int64)


@settings(max_examples=400)
@given(sizes, bounds, bounds, st.sampled_from([1, 1, 2, 3, -1, -2]))
def test_slice(size, start, end, step):
    check("Slice", [(2, size)], [ints(start), ints(end), ints(-1), ints(step)])


@settings(max_examples=300)
@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=3),
    st.lists(st.sampled_from([-1, 0, 1, 2, 3, 4, 6]), min_size=1, max_size=4).filter(
        lambda t: t.count(-1) < 2
    ),
    st.booleans(),
)
def test_reshape(shape, target, allowzero):
    check("Reshape", [shape], [ints(*target)], allowzero=int(allowzero and -1 not in target))


@given(st.sampled_from(["Add", "Max", "MatMul"]), *[st.lists(st.integers(0, 3), min_size=1, max_size=3)] * 2)
def test_broadcasting(op, first, second):
    check(op, [first, second])


@settings(max_examples=200)
@given(
    st.integers(1, 12), small, small, st.integers(1, 2), st.integers(0, 2), st.integers(0, 2), st.booleans()
)
def test_convolutions(size, kernel, stride, dilation, front, back, transposed):
    op = "ConvTranspose" if transposed else "Conv"
    check(op, [(1, 2, size), (2, 2, kernel)], strides=[stride], dilations=[dilation], pads=[front, back])


@settings(max_examples=300)
@given(
    st.sampled_from(["MaxPool", "AveragePool"]),
    st.integers(1, 12),
    small,
    small,
    st.integers(0, 1),
    st.booleans(),
    st.sampled_from(["NOTSET", "SAME_UPPER", "VALID"]),
)
def test_pooling(op, size, kernel, stride, pad, ceil, auto_pad):
    padding = {"pads": [min(pad, kernel - 1)] * 2} if auto_pad == "NOTSET" else {"auto_pad": auto_pad}
    if size >= kernel - stride and not (auto_pad == "SAME_UPPER" and stride > kernel):
        check(op, [(1, 1, size)], kernel_shape=[kernel], strides=[stride], ceil_mode=int(ceil), **padding)


@given(st.integers(1, 30), st.sampled_from([0.1, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0]))
def test_resize(size, scale):
    check("Resize", [(1, 1, size)], [None, np.float32([1, 1, scale])])


@given(st.integers(1, 6), st.integers(-3, 3), st.integers(-3, 3))
def test_pad(size, front, back):
    if size + min(front, 0) + min(back, 0) >= 0:
        check("Pad", [(size,)], [ints(front, back)])


@given(st.integers(-5, 5), st.integers(-5, 5), st.integers(-3, 3))
def test_range(start, limit, step):
    check("Range", [], [np.int64(start), np.int64(limit), np.int64(step)])


@given(sizes, st.integers(0, 10), small)
def test_top_k_tile_expand_and_split(size, number, parts):
    check("TopK", [(size,)], [ints(number)], outputs=2)
    check("Tile", [(size,)], [ints(number)])
    check("Expand", [(size,)], [ints(parts, number)])
    check("Split", [(size + 1,)], outputs=parts, num_outputs=parts)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_whole_graphs(seed):
    with onnxscope.record(*random_graph(seed)) as trace:
        assert list(unexplained(trace)) == []
