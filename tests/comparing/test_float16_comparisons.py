"""A model against its conversion to float16: the first difference is the one that matters."""

import copy

import numpy as np
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import onnxscope
from tests.support.models import model

X = np.float32([[1, 2, 3, 4], [300, -500, 700, 2]])
KEEP = np.array([[True, True, False, True]] * 2)
NORM = "p = Mul(x, x) v = ReduceMean<axes=[1]>(p) s = Sqrt(v) n = Div(x, s)"
MASKS = {
    "selected": "low = Constant<value=float {-3.4e38}>() %s w = Where(keep, n, low)",
    "added": """low = Constant<value=float {-1e9}>() drop = Not(keep) f = Cast<to=1>(drop) m = Mul(f, low)
        %s w = Add(n, m)""",
    "subtracted": """high = Constant<value=float {1e9}>() drop = Not(keep) f = Cast<to=1>(drop)
        m = Mul(f, high) %s w = Sub(n, m)""",
}


def compared(body, x=X, **options):
    text = f"g (float[2,4] x, bool[2,4] keep) => (float[2,4] y) {{ {body} }}"
    exact = model(text, opset=17)
    half = convert_float_to_float16(copy.deepcopy(exact), keep_io_types=True, **options)
    return onnxscope.compare(*(onnxscope.record(each, {"x": x, "keep": KEEP}) for each in (exact, half)))


@pytest.mark.parametrize("largest", [1e4, 65504])
@pytest.mark.parametrize("mask", MASKS)
def test_an_overflow_comes_before_a_clamped_mask(mask, largest):
    comparison = compared(MASKS[mask] % NORM + " y = Softmax(w)", max_finite_val=largest)
    assert comparison.first.message == "p overflows float16 in 3 places; in float32 it reaches 4.9e+05"
    assert [entry.node for entry in comparison.worst()] == ["P"]


def test_a_clamped_mask_alone_is_no_difference_and_is_mentioned():
    comparison = compared(MASKS["selected"] % "n = Neg(x)" + " y = Softmax(w)", X * 0)
    assert comparison.first is None
    assert "huge in both, in low and w" in str(comparison)


@pytest.mark.parametrize("body", ["y = Div(x, big)", "y = Where(keep, x, big)"])
def test_a_clamped_constant_that_changes_the_output_is_the_first_difference(body):
    assert compared("big = Constant<value=float {-1e6}>() " + body).first.node == "BIG"


def test_rounding_and_an_overflow_that_does_no_harm_come_after_one_that_does():
    body = "r = Sin(x) e = Exp(x) t = Tanh(e) " + NORM + " y = Sum(r, t, n)"
    comparison = compared(body, X + np.float32(0.1))
    assert ([entry.node for entry in comparison.differences[:2]], comparison.first.node) == (["R", "E"], "P")


def test_an_overflow_below_zero_is_no_mask():
    body = "n = Neg(x) p = Mul(x, n) y = Softmax(p)"
    assert compared(body, np.full((2, 4), 300, np.float32)).first.node == "P"
