"""Operators that keep a shape, or broadcast several."""

from onnxscope import tensors, words
from onnxscope.provenance.call import Call, Dims, shape_of
from onnxscope.provenance.terms import Term


@shape_of(
    """Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli BitCast BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh
    CumProd CumSum DequantizeLinear Dropout Elu Erf Exp Expm1 EyeLike Floor Gelu HardSigmoid HardSwish Hardmax
    Identity IsInf IsNaN LRN LeakyRelu Log Log1p LogCumSumExp LogSoftmax LpNormalization
    MeanVarianceNormalization Mish Neg Not OptionalGetElement QuantizeLinear RandomNormalLike
    RandomUniformLike Reciprocal RegexFullMatch Relu ReverseSequence RotaryEmbedding Round Selu Shrink Sigmoid
    Sign Sin Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh TensorScatter ThresholdedRelu Trilu GeGLU
    SwiGLU com.microsoft::BiasGelu com.microsoft::DequantizeLinear
    com.microsoft::FastGelu com.microsoft::Gelu com.microsoft::QuantizeLinear com.microsoft::QuickGelu
    com.microsoft::RotaryEmbedding"""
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


def broadcast(call: Call, shapes: list[Dims]) -> Dims:
    shapes = sorted(shapes, key=lambda dims: bool(dims and dims[0].ref and dims[0].ref.value.is_literal))
    result = []
    for back in range(max(map(len, shapes)), 0, -1):
        sizes = [dims[-back] for dims in shapes if len(dims) >= back]
        first, *rest = [size for size in sizes if size.number != 1] or sizes
        if other := next((size for size in rest if size.number != first.number), None):
            both = " with ".join(words.brackets(size.number for size in dims) for dims in shapes[:3])
            axis = max(map(len, shapes)) - back
            call.object(
                "mismatch",
                f"cannot broadcast {both}: axis {axis} is {first.number} against {other.number}",
                first,
                other,
            )
        twins = tuple(size.ref for size in rest if size.ref and size.number == 0)
        stretched = first.number == 0 and any(size.number == 1 for size in sizes)
        note = "an axis of 1 broadcast against 0 gives 0" if stretched else first.note
        result.append(first.but(inherits=twins, note=note) if first.number == 0 else first)
    return result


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
    if call.step.error and not tensors.is_float(call.value(1).content.element):
        zero = call.array(1) == 0
        if zero.any():
            call.object("division", "divides an integer by 0", call.element(1, int(zero.argmax())))
    return broadcasting(call)


@shape_of("BatchNormalization InstanceNormalization GroupNormalization")
def per_channel(call: Call) -> tuple[Dims, ...]:
    data, scale = call.shape(0), call.shape(1)
    if len(data) > 1 and not (call.op == "GroupNormalization" and call.opset < 21):
        call.agree(data[1], scale[0], "got {0} channels, and its scale has {1}")
    return data, *[scale] * 4


@shape_of("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(call: Call) -> tuple[Dims, ...]:
    data = call.shape(0)
    axis = call.axis(call.attribute("axis", -1), len(data))
    for size, scale in zip(data[::-1], call.shape(1)[::-1], strict=False):
        if scale.number != 1:
            call.agree(size, scale, "normalizes an axis of {0}, and its scale has {1}")
    statistics = data[:axis] + [Term(1)] * (len(data) - axis)
    return data, statistics, statistics
