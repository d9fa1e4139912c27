"""Operators that keep a shape, or broadcast several."""

import math

import numpy as np

from onnxscope.base import tensors
from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.terms import Term, among, written


@shape_of(
    """Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli BitCast BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh
    CumProd CumSum Dropout Elu Erf Exp Expm1 EyeLike Floor Gelu HardSigmoid HardSwish Hardmax
    Identity IsInf IsNaN LRN LeakyRelu Log Log1p LogCumSumExp LogSoftmax LpNormalization
    MeanVarianceNormalization Mish Neg Not OptionalGetElement RandomNormalLike
    RandomUniformLike Reciprocal RegexFullMatch Relu Round Selu Shrink Sigmoid
    Sign Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Trilu GeGLU
    SwiGLU Affine ImageScaler ParametricSoftplus Scale ScaledTanh com.microsoft::Gelu com.microsoft::QuickGelu
    com.microsoft::MurmurHash3 com.microsoft::Trilu com.microsoft::BranchwiseRMSNorm com.microsoft::GatedAdd
    com.microsoft::GatedRMSNorm com.microsoft::ScaledSiLU"""
)
def same(call: Call) -> Dims:
    return call.shape(0)


@shape_of("Optional")
def optional(call: Call) -> Dims:
    return call.shape(0) if call.has(0) else []


@shape_of("OptionalHasElement Size SequenceLength")
def scalar(call: Call) -> Dims:
    return []


@shape_of("DynamicQuantizeLinear")
def dynamic_quantize(call: Call) -> tuple[Dims, ...]:
    return call.shape(0), [], []


def broadcast(call: Call, shapes: list[Dims], trailing: int | None = 0) -> Dims:
    """The common shape. `trailing` axes follow it in the result; None if it has no fixed place there."""
    call.expect(shapes, "an operand")
    shapes = sorted(shapes, key=lambda dims: bool(dims and dims[0].ref and dims[0].ref.value.is_literal))
    result = []
    for back in range(max(map(len, shapes)), 0, -1):
        with call.for_axis(None if trailing is None else -back - trailing):
            result.append(_broadcast_axis(call, shapes, back))
    return result


def _broadcast_axis(call: Call, shapes: list[Dims], back: int) -> Term:
    """One axis of a broadcast, counted from the end."""
    sizes = [dims[-back] for dims in shapes if len(dims) >= back]
    if len(sizes) == 1:
        wide = sizes
    else:
        wide = [size for size in sizes if not call.branch("one", size, "==", 1, binding=False)]
    first = (wide or sizes)[0]
    for other in wide[1:]:
        if call.violates(first, "==", other):
            clashing = [dims for dims in shapes if len(dims) >= back and dims[-back] in (first, other)]
            shown = shapes if len(shapes) <= 3 else clashing
            both = " with ".join(map(written, shown))
            axis = max(map(len, shapes)) - back
            text = f"cannot broadcast {both}: axis {axis} is {first.number} against {other.number}"
            call.add_conflict("mismatch", text, first, other)
    for other in sizes:
        # Where the step succeeds, this says "the other is 1 or the same", so the result is still `first`.
        if other is not first and other.number in (1, first.number):
            call.branch("broadcast", first, "multiple-of", other)
    if first.number:
        return first
    twins = tuple(size.ref for size in wide[1:] if size.ref and size.number == 0)
    note = "an axis of 1 broadcast against 0 gives 0" if len(wide) < len(sizes) else first.note
    return first.but(inherits=twins, note=note)


@shape_of(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Max Mean
    Min Mul Or PRelu Pow StringConcat Sub Sum Where Xor"""
)
def broadcasting(call: Call) -> Dims:
    if call.attribute("broadcast"):  # before opset 7, the second operand is fitted to the first
        return call.shape(0)
    return broadcast(call, [call.shape(slot) for slot in call.slots])


@shape_of("Div Mod")
def dividing(call: Call) -> Dims:
    divisor = call.value(1)
    if divisor.is_tensor and not divisor.is_empty and not tensors.is_float(divisor.content.element):
        nearest = _nearest_to_zero(call)
        if call.violates(nearest, "!=", 0):
            call.add_conflict("division", "divides an integer by 0", nearest)
    return broadcasting(call)


def _nearest_to_zero(call: Call) -> Term:
    """The divisor that is most in danger. The data is read only if its range includes 0."""
    divisor = call.value(1)
    if math.prod(divisor.shape) == 1:
        for size in call.shape(1):
            call.branch("one", size, "==", 1, binding=False)
        return call.element(1)
    low, high = call.summary(divisor)[:2]
    if low is not None and high is not None and (low > 0 or high < 0):
        return among(divisor, low if low > 0 else high)
    nearest = call.element(1, int(np.abs(call.array(1).astype(float)).argmin()))
    return among(divisor, nearest.number) if nearest.number else nearest


@shape_of("BatchNormalization InstanceNormalization GroupNormalization")
def per_channel(call: Call) -> tuple[Dims, ...]:
    data, scale = call.shape(0), call.shape(1)
    if len(data) > 1 and not (call.op == "GroupNormalization" and call.opset < 21):
        call.agree(data[1], call.size(1, 0), "got {0} channels, and its scale has {1}")
    return data, *[scale] * 4


@shape_of("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(call: Call) -> tuple[Dims, ...]:
    data = call.shape(0)
    axis = call.axis(call.attribute("axis", -1), len(data))
    for slot, role in ((1, "scale"), (2, "bias")):
        for size, given in zip(data[::-1], call.shape(slot)[::-1] if call.has(slot) else (), strict=False):
            text = f"normalizes an axis of {{0}}, and its {role} has {{1}}"
            call.require(size, "==", given, text, unless=(given, 1))
    statistics = data[:axis] + [Term(1)] * (len(data) - axis)
    return data, statistics, statistics
