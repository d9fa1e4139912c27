import numpy as np
import pytest

import onnxscope
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.zeros import Zeros
from tests.engine.test_control_flow import FEEDS, NESTED
from tests.support.models import case, floats, model


def test_a_size_is_told_down_to_the_input_with_its_arithmetic():
    why = onnxscope.debug(*case("unet-odd-size-skip-concat")).why("relu_3", -1)
    heads = [entry.head for entry in why.entries]
    assert (why.size, why.inputs, why.guessed) == (6, ["image"], False)
    assert "Conv node_conv2d_3: axis 3 is floor((11 + 2 - 3) / 2) + 1 = 6" in heads
    assert heads[-1] == "the input image.shape[3] is 44"


def test_shape_arithmetic_is_written_out():
    graph = model("""g (float[?,?] x, int64[1] n) => (float[?] y) <int64[1] one = {1}, int64[1] three = {3}> {
        shape = Shape(x)
        width = Gather(shape, one)
        third = Div(width, three)
        size = Sub(third, n)
        y = ConstantOfShape(size)
    }""")
    why = onnxscope.debug(graph, {"x": floats(2, 20), "n": [4]}).why("y", 0)
    assert "floor(x.shape[1] / 3) - n[0], where the input x.shape[1] is 20 and the input n[0] is 4" in str(
        why
    )
    assert why.inputs == ["x", "n"]


def test_sizes_are_followed_across_borders():
    debugger = onnxscope.debug(NESTED, FEEDS)
    assert debugger.why("all", 0).inputs == ["n"]
    assert "x.shape[0] is 2" in str(debugger.why(("each", 2), 0))


def test_an_operator_without_a_rule_is_marked_as_a_guess():
    graph = model(
        "g (float[?,?] x) => (float[?,?] y) { y = com.microsoft.Inverse(x) }", domains=', "com.microsoft" : 1'
    )
    why = onnxscope.debug(graph, np.eye(3, dtype=np.float32)).why("y", 0)
    assert why.guessed
    assert "a guess: onnxscope has no rule for com.microsoft::Inverse" in str(why)


def test_a_zero_is_born_once_and_inherited_as_an_axis_and_as_a_number():
    graph = model("""g (float[?] x) => (float[?] z, int64[?,?] picked) <int64[1] five = {5}, int64[1] nine =
    {9}> { cut = Slice(x, five, nine) same = Relu(cut) size = Shape(same) z = ConstantOfShape(size) picked =
    NonZero(z) }""")
    trace = onnxscope.record(graph, floats(3))
    zeros = Zeros(Provenance(trace))
    assert [step.node for step in trace.steps if zeros.births(step)] == ["CUT"]


def test_a_number_is_told_like_a_size():
    graph = model("""g (float[?,?] x) => (int64[2] halves, int64 n) <int64 two = {2}> {
        shape = Shape(x) halves = Div(shape, two) n = Size(x) }""")
    debugger = onnxscope.debug(graph, floats(2, 11))
    why = debugger.why("halves", element=-1)
    assert (why.question, why.size, why.inputs) == ("Why is halves[1] 5?", 5, ["x"])
    assert "floor(11 / 2) = 5" in str(why) and "the input x.shape[1] is 11" in str(why)
    assert "2 × 11 = 22" in str(debugger.why("n"))
    for asked in ({}, {"axis": 0, "element": 0}, {"element": 2}, {"element": 0.5}):
        with pytest.raises(onnxscope.OnnxscopeError, match=r"halves is int64\[2\]"):
            debugger.why("halves", **asked)


def test_a_comparison_is_told_as_true_or_false():
    source = model("""g (float[1] x) => (float[1] y) <bool go = {1}> {
        y = Loop("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool more, float[1] w)
            <int64 one = {1}, int64 limit = {50}> { more = Less(one, limit) w = Identity(v) }> }""")
    assert "1 < 50, which is true" in str(onnxscope.check(source, {"x": np.ones(1, np.float32)}))
