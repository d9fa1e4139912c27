"""Guards end NaN and Inf, leave finite results alone, and are declined where they would hide a fault."""

import numpy as np
import pytest

import onnxscope
from tests.support.fixing import repaired
from tests.support.models import model, session

TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64}


def run(graph, **feeds):
    return session(graph).run(None, feeds)[0]


@pytest.mark.parametrize(
    ("body", "type_", "opset", "x", "wanted"),
    [
        ("y = Log(x)", "float", 18, [0, 1], [np.log(1e-12), 0]),
        ("y = Log(x)", "float", 7, [0, 1e-15], np.log([1e-20, 1e-15])),
        ("y = Log(x)", "float16", 18, [0, 1], [np.log(1e-4), 0]),
        ("y = Sqrt(x)", "double", 18, [-1e-9, 4], [0, 2]),
        ("y = Acos(x)", "float", 11, [1.0001, -1.0001], [0, np.pi]),
        ("y = Div(x, x)", "float", 18, [0, -3], [0, 1]),
        ("y = Reciprocal(x)", "float", 8, [0, -4], [1e12, -0.25]),
        ("e = Constant<value = float {0.5}>() y = Pow(x, e)", "float", 18, [-1e-7, 4], [0, 2]),
        ("e = Constant<value = float {-1}>() y = Pow(x, e)", "float", 18, [0, -4], [1e12, -0.25]),
        ("e = Constant<value = float {-inf}>() m = Mul(x, e) y = Exp(m)",
         "float", 18, [0, 1], [1, 0]),
    ],
)  # fmt: skip
def test_a_guard_suits_the_operator_the_type_and_the_opset(tmp_path, body, type_, opset, x, wanted):
    x = np.array(x, TYPES[type_])
    fix, fixed = repaired(
        model(f"g ({type_}[2] x) => ({type_}[2] y) {{ {body} }}", opset), {"x": x}, tmp_path
    )
    assert np.allclose(run(fixed, x=x), wanted, rtol=1e-3)
    assert fix.caveat == "this changes what the model computes" and not fix.verified


def test_a_birth_behind_another_is_guarded_in_the_same_fix(tmp_path):
    graph = model("g (float[2] x) => (float[2] y) { r = Sqrt(x) y = Log(r) }")
    good = {"x": np.array([2, 3], np.float32)}
    fix, _ = repaired(graph, {"x": np.array([-1e-7, 1], np.float32)}, tmp_path, good=good)
    assert fix.changes == ("the argument of Sqrt R: at least 0", "the argument of Log Y: at least 1e-12")
    assert fix.checks[-1] == "on the good inputs, it gives the same bits as the original"


def test_finite_results_that_change_are_measured(tmp_path):
    graph = model("g (float[2] x) => (float[2] y) { y = Log(x) }")
    fix, _ = repaired(graph, {"x": np.array([0, 1e-32], np.float32)}, tmp_path)
    assert "moves 1 operand whose result was finite" in fix.checks[0]
    assert f"changed by up to {np.log(100):.3g}" in fix.checks[1]


def test_a_variance_that_cancels_below_zero_is_rounding(tmp_path):
    graph = model("g (float[1] a, float[1] b) => (float[1] y) { v = Sub(a, b) y = Sqrt(v) }")
    feeds = {"a": np.array([1e7], np.float32), "b": np.array([1e7 + 2], np.float32)}
    assert run(repaired(graph, feeds, tmp_path)[1], **feeds).tolist() == [0]


@pytest.mark.parametrize(
    ("body", "x", "reason"),
    [
        ("y = Sqrt(x)", [-3, 4], "x reaches -3, too far out to be rounding"),
        ("y = Asin(x)", [0, 2], "x reaches 2, too far out to be rounding"),
        ("y = Log(x)", [np.nan, 1], "comes in with the input x"),
        ("k = Constant<value = float[2] {0, 1}>() y = Div(x, k)", [1, 1], "k is a constant"),
        ("n = Size(x) k = Constant<value = int64 {1}>() m = Sub(n, k) f = Cast<to = 1>(m) y = Div(x, f)",
         [1], "comes from a size"),
        ("m = Less(x, x) c = Compress(x, m) s = ReduceSum(c) y = Div(x, s)",
         [1, 2], "comes from the empty tensor c"),
    ],
)  # fmt: skip
def test_a_guard_that_would_hide_another_fault_is_declined(body, x, reason):
    graph = model(f"g (float[n] x) => (float[n] y) {{ {body} }}")
    report = onnxscope.check(graph, {"x": np.array(x, np.float32)})
    finding = next(finding for finding in report.findings if finding.rule == "non-finite")
    assert finding.fix is None and reason in finding.also[-1]


def attention(type_, opset):
    return model(
        f"""g ({type_}[2,2] x, {type_}[2,2] mask) => ({type_}[2,2] y, {type_}[2,2] classes) {{
        s = Add(x, mask) p = Softmax(s) h = MatMul(p, x) t = Add(h, mask) y = Softmax(t)
        logits = MatMul(y, x) classes = Softmax(logits) }}""",
        opset,
    )


@pytest.mark.parametrize(("type_", "opset"), [("float", 18), ("float16", 18), ("float", 9), ("float", 8)])
def test_every_masked_softmax_gives_zeros_and_other_rows_keep_their_bits(tmp_path, type_, opset):
    graph, dtype = attention(type_, opset), TYPES[type_]
    feeds = {"x": np.array([[1, 2], [3, 5]], dtype), "mask": np.array([[-np.inf] * 2, [0, -1]], dtype)}
    fix, fixed = repaired(graph, feeds, tmp_path)
    assert [line.split(":")[0] for line in fix.changes] == ["Softmax P", "Softmax Y"]
    assert fix.checks[0] == "every Softmax row that was finite keeps its bits"
    y = run(fixed, **feeds)
    assert y[0].tolist() == [0, 0] and np.array_equal(y[1], run(graph, **feeds)[1])


def test_a_mask_that_hides_everything_is_not_guarded():
    feeds = {"x": np.ones((2, 2), np.float32), "mask": np.full((2, 2), -np.inf, np.float32)}
    report = onnxscope.check(attention("float", 18), feeds)
    finding = report.findings[0]
    assert finding.fix is None and "every row is fully masked" in finding.also[-1]
