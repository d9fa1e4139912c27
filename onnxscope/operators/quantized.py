"""Operators that take scales and zero points: for a whole tensor, for each channel, or for each block."""

from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.demands import need, need_shape, need_single
from onnxscope.operators.elementwise import broadcast
from onnxscope.operators.products import general_product, multiplied, stretches_to
from onnxscope.operators.reshaping import joined
from onnxscope.operators.terms import Term, divided, product
from onnxscope.operators.windows import channels_first, convolved, in_own_layout, pooled


@shape_of("QuantizeLinear DequantizeLinear com.microsoft::QuantizeLinear com.microsoft::DequantizeLinear")
def linear(call: Call) -> Dims:
    dims, scale, block = call.shape(0), call.shape(1), call.attribute("block_size", 0)
    if len(scale) <= 1 and call.branch("one", product(scale), "==", 1, binding=False):
        text = f"has a block_size of {block}, and one scale for the whole tensor"
        need(call, block, "==", 0, text, advice="remove block_size, or give a scale for each block")
        need_shape(call, 2, "zero point", [[], [1]], "there is one scale, so there is one zero point")
        return dims
    axis = _quantized_axis(call, dims)
    if block:
        _check_blocked(call, dims, axis, block)
    else:
        _check_per_axis(call, dims, axis)
    need_shape(call, 2, "zero point", [scale], "there is a zero point for each scale")
    return dims


def _quantized_axis(call: Call, dims: Dims) -> int:
    axis, data = call.attribute("axis", 1), call.value(0)
    text = f"has its scales along axis {axis}, and {data.name} {data.label} has no such axis"
    why = "" if call.attribute("axis") is not None else "the attribute axis is not set, which means 1"
    least = axis + 1 if axis >= 0 else -axis
    call.expect(need(call, len(dims), ">=", least, text, why, _other_axis(call)), "an axis that exists")
    return int(axis % len(dims))


def _other_axis(call: Call) -> str:
    """Advice for scales that fit another axis than the node names; empty if they fit none."""
    data, scale = call.value(0), call.value(1)
    fitting = [axis for axis, size in enumerate(data.shape) if (size,) == scale.shape]
    if not fitting:
        return ""
    return (
        f"axis {fitting[0]} of {data.name} has {scale.shape[0]} entries: if the scales belong to it, set the "
        f"attribute axis to {fitting[0]}"
    )


def _check_per_axis(call: Call, dims: Dims, axis: int) -> None:
    data, scale, advice = call.value(0), call.shape(1), _other_axis(call)
    if len(scale) == 1 and not data.is_literal and not advice:
        call.agree(dims[axis], scale[0], f"got {{0}} on axis {axis}, and has scales for {{1}}")
        return
    if len(scale) == len(dims) > 1:
        advice = "if the scales are for blocks, set block_size (opset 21); otherwise give them one axis"
    why = f"there is a scale for each entry on axis {axis} of {data.name} {data.label}, or one for all"
    need_shape(call, 1, "scale", [[dims[axis]]], why, advice)


def _check_blocked(call: Call, dims: Dims, axis: int, block: int) -> None:
    call.expect(block > 0, "a block size above 0")
    data, wanted = call.value(0), list(dims)
    wanted[axis] = divided(dims[axis], block, "ceil")
    why = (
        f"there is a scale for each block of {block} along axis {axis} of {data.name} {data.label}: "
        f"{wanted[axis].equation}"
    )
    advice = "set axis and block_size to those that the scales were made with, or quantize the model again"
    need_shape(call, 1, "scale", [wanted], why, advice)


def _per_column(call: Call, weights: int, **slots: int) -> None:
    """Require the scale or zero point of a product's second operand to be one, or one for each column."""
    dims, matrix = call.shape(weights), call.value(weights)
    shapes: list[Dims] = [[], [Term(1)]]
    if len(dims) >= 2:
        shapes.insert(0, [*dims[:-2], Term(1), dims[-1]])
    if len(dims) == 2:
        shapes.insert(0, dims[-1:])
    for role, slot in slots.items():
        why = f"there is one for each column of {matrix.name} {matrix.label}, or one for all"
        advice = f"quantize {matrix.name} along its last axis, or as a whole"
        need_shape(call, slot, role, shapes, why, advice)


def _check_bias(call: Call, slot: int, columns: Term) -> None:
    if call.has(slot):
        bias = call.value(slot)
        text = f"needs a bias for each of its {columns.number} columns, and {bias.name} is {bias.label}"
        advice = f"give {bias.name} that many entries, or export the model again"
        need(call, product(call.shape(slot)), "==", columns, text, advice=advice)


@shape_of("QLinearMatMul")
def linear_matmul(call: Call) -> Dims:
    need_single(call, a_scale=1, a_zero_point=2, y_scale=6, y_zero_point=7)
    _per_column(call, 3, b_scale=4, b_zero_point=5)
    return multiplied(call, call.shape(0), call.shape(3), 3)


@shape_of("MatMulInteger")
def integer_matmul(call: Call) -> Dims:
    need_single(call, a_zero_point=2)
    _per_column(call, 1, b_zero_point=3)
    return multiplied(call, call.shape(0), call.shape(1))


@shape_of("com.microsoft::DynamicQuantizeMatMul com.microsoft::MatMulIntegerToFloat")
def matmul_to_float(call: Call) -> Dims:
    """A scale that is not one for each column is broadcast over the result, so it has no fixed shape."""
    dynamic = call.op == "DynamicQuantizeMatMul"
    if not dynamic:
        need_single(call, a_zero_point=4)
    _per_column(call, 1, b_zero_point=3 if dynamic else 5)
    _check_bias(call, 4 if dynamic else 6, call.size(1, -1))
    result = multiplied(call, call.shape(0), call.shape(1))
    scale = call.shape(2 if dynamic else 3)
    if len(scale) == 1 and result and not call.branch("one", scale[0], "==", 1, binding=False):
        call.agree(result[-1], scale[0], "has weights with {0} columns, and scales for {1}")
    else:
        stretches_to(call, result, scale)
    if not dynamic:
        stretches_to(call, result, call.shape(2))
    return result


@shape_of("com.microsoft::QGemm")
def quantized_gemm(call: Call) -> Dims:
    rows, columns = general_product(call, 3, 6)
    need_single(call, a_scale=1, a_zero_point=2, y_scale=7, y_zero_point=8)
    why = f"there is one for each of the result's {columns.number} columns, or one for all"
    if need_shape(call, 4, "b_scale", [[columns], [], [1]], why):
        need_shape(call, 5, "b_zero_point", [call.shape(4)], "there is a zero point for each scale")
    return [rows, columns]


@shape_of("QLinearConv com.microsoft::QLinearConv")
def linear_convolution(call: Call) -> Dims:
    result = convolved(call, 3)
    need_single(call, x_scale=1, x_zero_point=2, y_scale=6, y_zero_point=7)
    weights = call.value(3)
    why = f"there is one for each filter, on axis 0 of {weights.name} {weights.label}, or one for all"
    for role, slot in (("w_scale", 4), ("w_zero_point", 5)):
        need_shape(call, slot, role, [[result[1]], [], [1]], why)
    return in_own_layout(call, result)


@shape_of("ConvInteger")
def integer_convolution(call: Call) -> Dims:
    need_single(call, x_zero_point=2)
    return convolved(call, 1)


@shape_of("com.microsoft::QLinearAdd com.microsoft::QLinearMul")
def linear_binary(call: Call) -> Dims:
    need_single(call, A_scale=1, A_zero_point=2, B_scale=4, B_zero_point=5, C_scale=6, C_zero_point=7)
    return broadcast(call, [call.shape(0), call.shape(3)])


@shape_of("com.microsoft::QLinearWhere")
def linear_where(call: Call) -> Dims:
    return broadcast(call, [call.shape(slot) for slot in (0, 1, 4)])


@shape_of("com.microsoft::QLinearLeakyRelu com.microsoft::QLinearSigmoid")
def linear_unary(call: Call) -> Dims:
    need_single(call, x_scale=1, x_zero_point=2, y_scale=3, y_zero_point=4)
    return call.shape(0)


@shape_of("com.microsoft::QLinearSoftmax")
def linear_softmax(call: Call) -> Dims:
    call.axis(call.attribute("axis", -1), len(call.shape(0)))
    return call.shape(0)


@shape_of("com.microsoft::QLinearAveragePool")
def linear_pooling(call: Call) -> Dims:
    need_single(call, x_scale=1, x_zero_point=2, y_scale=3, y_zero_point=4)
    return in_own_layout(call, pooled(call, channels_first(call)))


@shape_of("com.microsoft::QLinearGlobalAveragePool")
def linear_global_pooling(call: Call) -> Dims:
    need_single(call, x_scale=1, x_zero_point=2, y_scale=3, y_zero_point=4)
    call.need_ranks(0, 3)
    batch, channels, *space = channels_first(call)
    return in_own_layout(call, [batch, channels, *(Term(1, note="it pools the whole axis") for _ in space)])


@shape_of("com.microsoft::QLinearConcat")
def linear_concat(call: Call) -> Dims:
    parts = [call.shape(slot) for slot in range(2, len(call.step.operands), 3)]
    call.expect(parts, "something to join")
    return joined(call, parts, call.axis(call.integer("axis"), max(map(len, parts))))
