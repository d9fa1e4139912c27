"""Models on which a formula alone would answer wrongly, or not at all."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import floats, model
from tests.support.shape_trials import trial


def held(text, feeds, opset=18):
    """The sizes of a model, once real runs have agreed with them."""
    found = onnxscope.sizes(model(text, opset), feeds)
    assert trial(found, 30, inner=5, largest=24)[1] == []
    return found


def answers(found, *shapes):
    return [found.accepts({"x": shape}) for shape in shapes]


def test_a_reshape_that_the_optimizer_gives_a_minus_one():
    found = held(
        """g (float[n,6] x) => (float[?,?] y) <int64[1] four = {4}, int64[1] two = {2}> {
            s = Shape<end=1>(x) rows = Add(s, two) t = Concat<axis=0>(rows, four) y = Reshape(x, t) }""",
        floats(4, 6),
    )
    assert answers(found, (4, 6), (5, 6), (8, 6)) == [True, False, True]
    assert eval(found.shape("y")[0], {"n": 8}) == 12


POSITIONS = """g (float[n] x) => (float[?] y) <float[3] table = {1,2,3}, int64 zero = {0}, int64 one = {1}> {
    n = Size(x) r = Range(zero, n, one) i = Add(r, zero) y = Gather(table, i) }"""


def test_a_gather_that_the_optimizer_makes_a_slice():
    found = held(POSITIONS, floats(2))
    assert answers(found, (3,), (5,)) == [True, True]
    assert [(c.bad, c.effect) for c in found.conditions] == [({"n": 4}, "silent")]
    assert answers(onnxscope.sizes(model(POSITIONS), floats(2), tries=False), (3,), (5,)) == [True, None]


def test_a_scale_is_rounded_as_in_float32():
    found = held('g (float[n] x) => (float[?] y) <float[1] s = {0.7}> { y = Resize(x, "", s) }', floats(20))
    assert [eval(found.shape("y")[0], {"n": n}) for n in (10, 11, 90)] == [7, 7, 63]


def test_a_clamp_far_beyond_the_given_size_stays_in_the_formula():
    text = "g (float[n] x) => (float[?] y) <int64[1] a = {0}, int64[1] b = {4096}> { y = Slice(x, a, b) }"
    assert [eval(held(text, floats(9)).shape("y")[0], {"n": n}) for n in (9, 5000)] == [9, 4096]


def test_a_rank_that_changes_with_a_size_is_not_stated():
    found = held(
        "g (float[n,4] x) => (float y) { s = Squeeze(x) y = ReduceSum<keepdims=0>(s) }", floats(3, 4)
    )
    with pytest.raises(onnxscope.OnnxscopeError, match="rank"):
        found.shape("s")


def test_indices_from_the_data_are_not_taken_to_fit():
    text = """g (float[n] x) => (float[?] y) <float[3] table = {1,2,3}> {
        i = Cast<to=7>(x) y = GatherElements(table, i) }"""
    assert answers(onnxscope.sizes(model(text), floats(2)), (2,), (9,)) == [None, None]


def test_linear_interpolation_does_not_cross_the_batch():
    text = """g (float[n,1,2,2] x) => (float[?,?,?,?] y) <int64[4] s = {1,1,4,4}> {
        y = Resize<mode="linear">(x, "", "", s) }"""
    assert answers(held(text, floats(1, 1, 2, 2)), (1, 1, 2, 2), (2, 1, 2, 2)) == [True, False]


def test_a_transposed_convolution_must_reach_its_fixed_result():
    text = """g (float[1,1,n] x) => (float[?,?,?] y) <float[1,1,3] w = {1,1,1}> {
        y = ConvTranspose<strides=[2], output_shape=[8]>(x, w) }"""
    assert answers(held(text, floats(1, 1, 4)), (1, 1, 2), (1, 1, 3), (1, 1, 9)) == [False, True, True]


def test_a_transposed_convolution_is_not_padded_up_to_its_stride():
    text = """g (float[1,1,n] x) => (float[?,?,?] y) <float[1,1,1] w = {1}> {
        y = ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(x, w) }"""
    assert eval(held(text, floats(1, 1, 4)).shape("y")[2], {"n": 5}) == 9


def test_recurrent_lengths_must_fit_the_batch_and_the_sequence():
    text = """g (float[t,b,1] x, int32[2] lengths) => (float[?,?,?,?] y) <float[1,1,1] w = {1}> {
        y = RNN<hidden_size=1>(x, w, w, "", lengths) }"""
    found = held(text, {"x": floats(4, 2, 1), "lengths": np.int32([4, 2])})
    assert answers(found, (9, 2, 1), (3, 2, 1), (4, 3, 1)) == [True, False, False]


LOOP = """g (float[n,2] x) => (float[?] sum, float[?,?] rows)
    <float[2] start = {0,0}, bool yes = {1}, float[5,2] table = {1,2,3,4,5,6,7,8,9,10}> {
    s = Shape<end=1>(x) n = Squeeze(s)
    sum, rows = Loop(n, yes, start) <body =
        b (int64 i, bool go, float[2] old) => (bool on, float[2] new, float[2] row) {
        on = Identity(go) row = Gather(SOURCE, i) new = Add(old, row) }> }"""


def test_a_loop_with_steady_shapes_is_walked_once():
    found = held(LOOP.replace("SOURCE", "x"), floats(3, 2))
    assert found.shape("rows") == ("n", 2) and found.unknown == []
    assert found.accepts({"x": (100_000, 2)}) is True and len(found.analysis.space.paths) <= 2


def test_a_loop_whose_counter_outgrows_a_table():
    found = held(LOOP.replace("SOURCE", "table"), floats(3, 2))
    assert answers(found, (5, 2), (6, 2), (900, 2)) == [True, False, False]


def test_a_branch_that_the_data_takes_leaves_only_its_own_failures_open():
    text = """g (float[n] x) => (float y) <float zero = {0}, int64[2] pairs = {-1,2}> {
        sum = ReduceSum<keepdims=0>(x) c = Greater(sum, zero)
        y = If(c) <then_branch = t () => (float a) { r = Reshape(x, pairs) a = ReduceSum<keepdims=0>(r) },
                   else_branch = e () => (float b) { b = Identity(zero) }> }"""
    assert answers(held(text, floats(4)), (6,), (7,)) == [True, None]


def test_erasing_from_a_sequence():
    text = """g (float[n] x) => (float[?] y) <int64 four = {4}> {
        parts = SplitToSequence(x, four) rest = SequenceErase(parts) y = ConcatFromSequence<axis=0>(rest) }"""
    assert answers(held(text, floats(9)), (4,), (5,)) == [False, True]
