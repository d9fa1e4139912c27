"""What a correct WebGPU kernel may differ by from the CPU's, on the same operands.

A shader sums in another order and in its operands' own type, where the CPU widens float16. It may flush
subnormal numbers to zero, and WGSL bounds the error of some functions only in absolute terms.
"""

import math
from typing import Any

import numpy as np

from onnxscope.comparing.measure import COMPARED, Allowance, epsilon, is_float
from onnxscope.comparing.scales import Scales
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_ROUNDINGS = 10  # of one kernel that sums nothing
_SINE = 2.0**-11  # WGSL's bound between -π and π
_ARC = 2.0**-13  # and one above its bound for asin and acos
_OF_ANGLES, _ARCS = ("Sin", "Cos", "Tan"), ("Asin", "Acos", "Atan")
# These are built of terms near 1, however small their result is.
_NEAR_ONE = {
    "Acosh", "Asinh", "Atanh", "Celu", "Elu", "Erf", "HardSigmoid", "Log", "LogSoftmax", "Selu", "Sigmoid",
    "Sinh", "Softplus", "Tanh",
}  # fmt: skip
_ALONG_AN_AXIS = {"CumSum", "LogSoftmax", "Softmax"}


def allowance_for(trace: Trace, scales: Scales, step: Step, value: Value) -> Allowance:
    """The default of `compare`, widened for this result."""
    if not value.is_tensor or value.is_empty or not is_float(np.empty(0, value.dtype)):
        return COMPARED
    is_half, unit, terms = value.dtype == np.float16, epsilon(value.dtype), _terms(step, value)
    floor: Any = float(np.finfo("float16" if is_half else "float32").tiny)
    if terms > 1:  # what cancels in a sum leaves its rounding behind
        floor += 4 * unit * scales.whole(value) * (1 if is_half else math.sqrt(terms))
    floor += _absolute(trace, step, value, unit)
    rtol = unit * max(_ROUNDINGS, 2 * math.sqrt(terms))
    return Allowance(max(COMPARED.rtol, rtol), COMPARED.atol, floor)


def approximated(trace: Trace) -> float:
    """What a whole run may be off by on top of rounding, as shaders approximate sines and their like."""
    return _SINE * math.sqrt(sum(step.op in (*_OF_ANGLES, *_ARCS) for step in trace.steps))


def is_rounded_otherwise(step: Step, ours: Any, theirs: Any) -> bool:
    """A quantizer computes in floats before it rounds, so a few of its results may land one level apart."""
    if not (step.op.endswith("QuantizeLinear") or step.op.startswith("QLinear")):
        return False
    if ours.shape != theirs.shape or ours.dtype.kind not in "iu":
        return False
    distances = np.abs(ours.astype(np.int64) - theirs)
    return bool(distances.max() <= 1 and distances.sum() <= math.ceil(COMPARED.rtol * ours.size))


def _absolute(trace: Trace, step: Step, value: Value, unit: float) -> Any:
    if step.op in _OF_ANGLES:
        angles = np.nan_to_num(np.abs(trace.read(step.inputs[0]), dtype=np.float64), posinf=0)
        error = _SINE + 2 * epsilon(np.dtype("float32")) * angles  # a large angle is reduced first
        if step.op == "Tan":
            error = error * (1 + np.nan_to_num(np.abs(trace.read(value), dtype=np.float64), posinf=0)) ** 2
        return error
    if step.op in _ARCS:
        return _ARC
    return 4 * unit if step.op in _NEAR_ONE else 0


def _terms(step: Step, result: Value) -> float:
    """About how many numbers are summed for each of the result's."""
    op, shapes = step.op, [value.shape for value in step.inputs if value.is_tensor]
    if not (shapes and shapes[0]):
        return 1
    first, second, count = shapes[0], shapes[:2][-1], math.prod(shapes[0])
    if op.endswith("Gemm"):
        return first[0 if step.spec.attribute("transA", 0) else -1]
    if op.endswith("Conv"):
        return math.prod(second[1:])
    if op == "ConvTranspose":
        return math.prod(second[:1] + second[2:]) / max(1, step.spec.attribute("group", 1))
    if op.endswith("AveragePool"):
        return math.prod(step.spec.attribute("kernel_shape", first[2:]))
    if op.startswith("Reduce") and op not in ("ReduceMax", "ReduceMin"):
        return count / result.content.count
    if op in ("InstanceNormalization", "GroupNormalization"):
        return math.prod(first[2:])
    if op in _ALONG_AN_AXIS or op == "Einsum" or op.endswith("Attention"):
        return max(first)
    return first[-1] if "MatMul" in op or op.endswith(("LayerNormalization", "RMSNormalization")) else 1
