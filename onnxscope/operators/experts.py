"""Mixtures of experts, with plain or quantized weights."""

from typing import NamedTuple

from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.demands import need, need_attribute, need_shape
from onnxscope.operators.terms import Term, divided, product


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
    if call.size(2, 1).number == columns.number * packed == width.number != first_columns and (
        first_columns == hidden.number * fused
    ):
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
