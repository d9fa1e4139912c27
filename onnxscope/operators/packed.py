"""Operators whose weights are quantized in blocks and packed into bytes, and mixtures of experts."""

from typing import NamedTuple

from onnx import TensorProto

from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.demands import need, need_attribute, need_shape
from onnxscope.operators.terms import DeclinedError, Term, divided, product, written

_AGAIN = "quantize the model again"
_INTEGERS = (TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4)


def _is_bytes(call: Call, slot: int) -> bool:
    return call.has(slot) and call.value(slot).content.element == TensorProto.UINT8


def _block_size(call: Call, given: int) -> int:
    power = max(16, 1 << (given - 1).bit_length())
    text = f"needs its attribute block_size to be a power of 2 from 16 up, and it is {given}"
    if not need(call, given, "==", power, text, advice=f"{_AGAIN} with such a block size"):
        raise DeclinedError(text)
    return given


def _packing_advice(call: Call, slot: int, bits: int, unpacked: Dims) -> str:
    """What to do about bytes of the wrong shape, which often hold one number each."""
    if not call.has(slot):
        return ""
    name = call.value(slot).name
    if bits < 8 and product(call.shape(slot)).number == product(unpacked).number:
        return (
            f"{name} has one byte for each number: pack {8 // bits} numbers into a byte, the first in the "
            f"low bits, or {_AGAIN}"
        )
    return f"{name} does not fit the node's attributes: correct the one that is wrong, or {_AGAIN}"


@shape_of("com.microsoft::MatMulNBits")
def matmul_bits(call: Call) -> Dims:
    *outer, columns = call.shape(0, min_rank=1)
    inner, rows, bits = Term(call.integer("K")), Term(call.integer("N")), call.attribute("bits", 4)
    need_attribute(call, "bits", bits, (2, 4, 8), f"{_AGAIN} with one of these widths")
    block = call.integer("block_size")
    need_attribute(call, "block_size", block, (16, 32, 64, 128, 256), f"{_AGAIN} with one of these sizes")
    if not call.value(1).is_empty:  # empty weights stand for a projection that is left out
        _check_blocks(call, rows, inner, block, bits)
    need_shape(call, 5, "bias", [[rows]], f"it has one entry for each of the N = {rows.number} outputs")
    call.agree(columns, inner, "got an inner size of {0}, and its weights have {1}")
    return [*outer, rows]


def _check_blocks(call: Call, rows: Term, inner: Term, block: int, bits: int) -> None:
    blocks = divided(inner, block, "ceil")
    where = f"where N is {rows.number} and blocks is ceil(K / block_size) = {blocks.equation}"
    advice = _packing_advice(call, 1, bits, [rows, blocks, Term(block)])
    why = f"the shape is [N, blocks, block_size × bits / 8], {where}, and bits is {bits}"
    need_shape(call, 1, "packed weights", [[rows, blocks, block * bits // 8]], why, advice)

    per_block, why = [[rows, blocks], [rows * blocks]], f"the shape is [N, blocks], {where}"
    need_shape(call, 2, "scales", per_block, why, _packing_advice(call, 2, 8, []))
    if _is_bytes(call, 3):
        packed = divided(blocks * bits, 8, "ceil")
        why = f"uint8 zero points are packed as [N, ceil(blocks × {bits} bits / 8)], {where}"
        advice = _packing_advice(call, 3, bits, [rows, blocks])
        need_shape(call, 3, "zero_points", [[rows, packed], [rows * packed]], why, advice)
    else:
        need_shape(call, 3, "zero_points", per_block, why, _packing_advice(call, 3, 8, []))
    why = f"it names the block of each of the K = {inner.number} inputs"
    need_shape(call, 4, "g_idx", [[inner], [blocks * block]], why)


@shape_of("com.microsoft::MatMulBnb4")
def matmul_bnb(call: Call) -> Dims:
    *outer, columns = call.shape(0, min_rank=1)
    inner, rows = Term(call.integer("K")), Term(call.integer("N"))
    blocks = divided(inner * rows, call.integer("block_size"), "ceil")
    for slot, role, wanted, formula in (
        (1, "packed weights", divided(inner * rows, 2, "ceil"), "ceil(K × N / 2)"),
        (2, "absmax", blocks, "ceil(K × N / block_size)"),
    ):
        value = call.value(slot)
        text = f"needs {wanted.number} entries in its {role}, and {value.name} is {value.label}"
        why = f"the count is {formula} = {wanted.equation}"
        need(call, product(call.shape(slot)), ">=", wanted, text, why, _packing_advice(call, slot, 8, []))
    if not call.attribute("transB", 1):
        inner, rows = rows, inner
    call.agree(columns, inner, "got an inner size of {0}, and its weights have {1}")
    return [*outer, rows]


@shape_of("com.microsoft::GatherBlockQuantized")
def gather_blocks(call: Call) -> Dims:
    """An index outside the table gives zeros, so there is no requirement on the indices."""
    dims = call.shape(0, min_rank=1)
    gathered = call.axis(call.attribute("gather_axis", 0), len(dims))
    quantized = call.axis(call.attribute("quantize_axis", 1), len(dims))
    bits = 8
    if _is_bytes(call, 0):
        bits = call.attribute("bits", 4)
        need_attribute(call, "bits", bits, (2, 4, 8), f"{_AGAIN} with one of these widths")
        advice = f"a uint8 table is gathered by rows and quantized along its last axis: {_AGAIN} that way"
        need_attribute(call, "gather_axis", gathered, (0,), advice)
        need_attribute(call, "quantize_axis", quantized, (len(dims) - 1,), advice)
        dims[-1] = dims[-1] * (8 // bits)
    if call.value(0).content.element in _INTEGERS:
        _check_table(call, dims, quantized, bits)
    return [*dims[:gathered], *call.shape(1), *dims[gathered + 1 :]]


def _check_table(call: Call, dims: Dims, axis: int, bits: int) -> None:
    scales = list(dims)
    scales[axis] = divided(dims[axis], _block_size(call, call.attribute("block_size", 128)), "ceil")
    why = (
        f"the table holds {written(dims)} numbers, with a scale for each block along axis {axis}: "
        f"ceil(size / block_size) = {scales[axis].equation}"
    )
    need_shape(call, 2, "scales", [scales], why, _packing_advice(call, 2, 8, []))
    points = list(scales)
    points[axis] = divided(scales[axis], 8 // bits, "ceil")
    why = "there is a zero point for each scale"
    if bits < 8:
        why += f", packed {8 // bits} to a byte along axis {axis}: {points[axis].equation}"
    need_shape(call, 3, "zero_points", [points], why, _packing_advice(call, 3, bits, scales))


class _Layer(NamedTuple):
    """One of an expert's two linear layers."""

    name: str
    slot: int  # of its weights
    outputs: Term
    inputs: Term


@shape_of("com.microsoft::MoE com.microsoft::QMoE")
def mixture(call: Call) -> Dims:
    call.need_ranks(0, 2, 3)
    call.need_rank(1, 2)
    *tokens, width = call.shape(0)
    rows, routed = call.shape(1)
    call.agree(rows, product(tokens), "got router scores for {0} tokens, and an input of {1} tokens")
    call.need_rank(2, 3)
    experts, chosen = call.size(2, 0), call.attribute("k", 1)
    call.agree(routed, experts, "got router scores for {0} experts, and has weights for {1}")
    text = f"sends each token to k = {chosen} experts, and has only {experts.number}"
    need(call, chosen, "<=", experts, text, advice="set the attribute k to the number used in training")
    if call.op == "MoE":
        _check_plain(call, experts, width)
    elif call.attribute("quant_type", "int") == "int":
        _check_quantized(call, experts, width)
    return call.shape(0)


def _layers(call: Call, second: int, width: Term, packed: int) -> list[_Layer]:
    """The layers as the second one's weights imply them; none for the transposed layout of older models."""
    call.need_rank(second, 3)
    _, hidden, columns = call.shape(second)
    fused = 2 if call.attribute("activation_type", "relu") == "swiglu" else 1
    first_columns = call.size(2, 2).number * packed
    is_transposed = call.size(2, 1).number == columns.number * packed == width.number != first_columns
    if is_transposed and first_columns == hidden.number * fused:
        return []
    call.agree(width, hidden, "got {0} features, and its experts give back {1}")
    inner = columns * packed
    return [_Layer("fc1", 2, inner * fused, hidden), _Layer("fc2", second, hidden, inner)]


def _sizes(call: Call, layer: _Layer, experts: Term) -> str:
    text = (
        f"each of the {experts.number} experts' {layer.name} makes {layer.outputs.number} outputs of "
        f"{layer.inputs.number} inputs, going by the shape of fc2's weights"
    )
    doubled = layer.name == "fc1" and call.attribute("activation_type", "relu") == "swiglu"
    return text + ("; swiglu takes twice as many outputs as fc2 has inputs" if doubled else "")


def _check_plain(call: Call, experts: Term, width: Term) -> None:
    for layer in _layers(call, 4, width, 1):
        why = _sizes(call, layer, experts)
        need_shape(call, layer.slot, f"{layer.name} weights", [[experts, layer.outputs, layer.inputs]], why)
        need_shape(call, layer.slot + 1, f"{layer.name} bias", [[experts, layer.outputs]], why)


def _check_quantized(call: Call, experts: Term, width: Term) -> None:
    bits, block = call.attribute("expert_weight_bits", 4), call.attribute("block_size", 0)
    if bits == 3 or any(call.attribute(f"fc{n}_expert_weight_bits", bits) != bits for n in (1, 2)):
        return  # these layouts are not known here
    need_attribute(call, "expert_weight_bits", bits, (2, 4, 8))
    advice = "set expert_weight_bits and block_size to those of the weights, or quantize the model again"
    for layer in _layers(call, 5, width, 8 // bits):
        why, rows = _sizes(call, layer, experts), [experts, layer.outputs]
        packed = [*rows, divided(layer.inputs, 8 // bits, "ceil")]
        packing = f"{why}; a byte holds {8 // bits} of the {bits}-bit weights"
        need_shape(call, layer.slot, f"{layer.name} weights", [packed], packing, advice)
        need_shape(call, layer.slot + 2, f"{layer.name} bias", [rows], why)
        if block > 0:
            scales = [[*rows, divided(layer.inputs, block, "ceil")], rows]
            why += f"; there is a scale for each block of {block} inputs"
            need_shape(call, layer.slot + 1, f"{layer.name} scales", scales, why, advice)
        else:
            need_shape(call, layer.slot + 1, f"{layer.name} scales", [rows, [*rows, 1]], why, advice)
