"""Functions and opsets mean in stepping what they mean to ONNX Runtime."""

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.models import floats, model, session

X = np.float32([-2, 3])


def stepped(proto):
    """The operators that were stepped, once the result is seen to be the runtime's."""
    with onnxscope.record(proto, X) as trace:
        np.testing.assert_array_equal(trace["y"], session(proto, stepwise=True).run(None, {"x": X})[0])
        return [step.op for step in trace.steps]


@pytest.mark.parametrize(
    ("call", "body"),
    [
        ("F<alpha = 0.5>(x)", "w = LeakyRelu<alpha: float = @alpha>(v)"),
        ("F(x)", "w = LeakyRelu<alpha: float = @alpha>(v)"),
        ("F(x)", "w = Clip(v, low)"),
    ],
)
def test_a_body_that_runs_whole_gets_what_its_function_was_given(call, body):
    text = f"""g (float[2] x) => (float[2] y) {{ y = local.{call} }}
        <domain: "local", opset_import: ["": 18]> F <alpha> (x, low) => (y) {{
            s = SequenceConstruct(x)
            m = SequenceMap(s) <body = b (float[2] v) => (float[2] w) {{ {body} }}>
            y = ConcatFromSequence<axis = 0>(m) }}"""
    assert "SequenceMap" in stepped(model(text, domains=', "local": 1'))


@pytest.mark.parametrize(
    ("domain", "name", "steps"),
    [
        ("com.microsoft", "Gelu", ["Gelu"]),
        ("", "Relu", ["Relu"]),
        ("com.microsoft", "Mine", ["Neg", "Mine"]),
        ("local", "Gelu", ["Neg", "Gelu"]),
    ],
)
def test_an_operator_of_the_runtime_wins_over_a_function_of_its_name(domain, name, steps):
    text = f"""g (float[2] x) => (float[2] y) {{ y = {domain + "." * bool(domain)}{name}(x) }}
        <domain: "{domain}", opset_import: ["": 18]> {name} (x) => (y) {{ y = Neg(x) }}"""
    assert stepped(model(text, domains=f', "{domain}": 1' * bool(domain))) == steps


def test_a_domain_that_is_not_imported_has_its_newest_opset():
    standard = model("g (float[2] x) => (float[2] y) { y = Add(x, x) }", domains=', "ai.onnx.ml": 3')
    del standard.opset_import[0]
    assert stepped(standard) == ["Add"]
    encoder = "ai.onnx.ml.LabelEncoder<keys_floats = [3.0], values_floats = [7.0]>"  # not in its opset 1
    assert stepped(model(f"g (float[2] x) => (float[2] y) {{ y = {encoder}(x) }}")) == ["LabelEncoder"]


def test_an_operator_that_is_newer_than_the_runtime_is_one_fault():
    proto = model(
        "g (float[1,3] a, float[3,4] b) => (y) { y = Gemm(a, b) }", onnx.defs.onnx_opset_version() + 1
    )
    report = onnxscope.check(proto, [floats(1, 3), floats(3, 4)])
    assert [finding.rule for finding in report.findings] == ["opset-too-new"]


def test_a_standard_operator_is_not_said_to_need_a_library():
    """The plain run stops at the IR version, so it says nothing about the opset."""
    proto = model("g (float[2,2] x) => (y) { y = Gemm(x, x) }", onnx.defs.onnx_opset_version() + 1)
    proto.ir_version = 99
    report = onnxscope.check(proto, floats(2, 2))
    assert "has IR version 99" in str(report) and "custom_ops" not in str(report)


def test_the_opset_of_another_domain_is_named_and_fixed_alone():
    proto = model("g (float[2] x) => (float[2] y) { y = ai.onnx.ml.Binarizer(x) }", 18, ', "ai.onnx.ml": 99')
    with onnxscope.debug(proto, X) as dbg:
        assert "has ai.onnx.ml opset 99" in dbg.report.findings[0].message
        assert dbg.try_fix().outcome == "cures"
        assert dbg.trace.model.proto.opset_import[0].version == 18
