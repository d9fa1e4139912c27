"""What today's ONNX Runtime says about each kind of refusal becomes the right typed failure."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import case, floats, model


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("no-kernel-for-double-conv", "no-kernel"),
        ("double-constant-meets-float-conv", "mixed-types"),
        ("unregistered-custom-op", "unknown-operator"),
        ("opset-newer-than-runtime", "opset-too-new"),
        ("crash-gru-empty-sequence", ""),
    ],
)
def test_the_reason_of_a_plain_run(name, reason):
    failure = onnxscope.check(*case(name)).evidence.plain.failure
    assert failure.reason == reason
    assert "ONNXRuntimeError" not in failure.message


def test_a_type_that_is_never_taken():
    graph = model("g (int64[1] x) => (int64[1] y) { y = Sqrt(x) }")
    (step,) = onnxscope.record(graph, np.int64([1])).failures
    assert (step.stage, step.reason) == ("compile", "wrong-type")


def test_the_versions_of_a_model_that_is_too_new():
    graph = model("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    graph.ir_version = 99
    failure = onnxscope.check(graph, floats(1)).evidence.plain.failure
    assert (failure.reason, failure.versions[0]) == ("ir-too-new", 99)
    assert 8 < failure.versions[1] < 99
