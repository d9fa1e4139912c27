"""Give a value a scale of its own, once the layer whose scale it had borrowed is left in float.

A quantized Gather hands on the integers of its table, so its result has the table's scale. Without it, a
quantizer measures the result's own range. Here that range is the one of the float trace.
"""

from collections.abc import Collection, Iterable

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper

from onnxscope.base.tensors import Array
from onnxscope.comparing.quantization.pieces import ON_INTEGERS, Piece, main_values, scales_product
from onnxscope.model.graph import Model
from onnxscope.trace.trace import Trace

_LENDING = ("Gather", "GatherElements", "Split")  # the layers whose results keep their operand's scale
_BIAS_SLOTS = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "QGemm": 6, "QLinearConv": 8}


def lenders(pieces: Iterable[Piece]) -> list[Piece]:
    return [piece for piece in pieces if any(layer.op in _LENDING for layer in piece.layers)]


def rescale(proto: ModelProto, exact: Trace, quantized: Model, in_float: Collection[Piece]) -> list[str]:
    """Change `proto`, which has these pieces in float. Returns the values that got a new scale."""
    nodes = (node for piece in lenders(in_float) for node in piece.nodes)
    lent = {node.inputs[1] for node in nodes if node.op == "DequantizeLinear"}
    freed = {name for piece in in_float for name in piece.results}
    quantizing = (node for node in proto.graph.node if node.op_type == "QuantizeLinear")
    borrowing = [node for node in quantizing if node.input[0] in freed and node.input[1] in lent]
    if not borrowing:
        return []
    rescaler, values, changed = _Rescaler(proto, quantized), main_values(exact), []
    for node in borrowing:
        summary = exact.summary(values[node.input[0]])
        if rescaler.cover(node, min(summary.low or 0, 0), max(summary.high or 0, 0)):
            changed.append(node.input[0])
    return list(dict.fromkeys(changed))


class _Rescaler:
    def __init__(self, proto: ModelProto, quantized: Model) -> None:
        self._graph, self._quantized = proto.graph, quantized
        self._makers = {name: node for node in proto.graph.node for name in node.output}

    def cover(self, quantize: NodeProto, low: float, high: float) -> bool:
        """Spread the integers over this range. False if their type is not one that NumPy knows."""
        scale, zero = (self._stored(name) for name in (*quantize.input[1:], "")[:2])
        if scale is None or zero is None or zero.dtype.kind not in "iu" or scale.size != 1 or low == high:
            return False
        integers = np.iinfo(zero.dtype)
        step = (high - low) / (int(integers.max) - int(integers.min))
        new_zero = np.full_like(zero, round(integers.min - low / step))
        quantize.input[1:] = scaling = [self._store(np.full_like(scale, step)), self._store(new_zero)]
        for reader, slot in self._readers(quantize.output[0]):
            self._hand_over(reader, slot, scaling, step / scale.item())
        return True

    def _hand_over(self, reader: NodeProto, slot: int, scaling: list[str], ratio: float) -> None:
        if reader.op_type in ON_INTEGERS:
            product = scales_product(self._quantized.graph.producers[reader.output[0]])
            assert product, "only then does a QuantizeLinear stand before it"
            self._makers[product.outputs[0]].input[slot], reader.input[slot + 2] = scaling
            return
        reader.input[slot + 1 : slot + 3] = scaling
        is_rounding = reader.op_type == "DequantizeLinear"
        for layer, at in self._readers(reader.output[0]) if is_rounding else [(reader, slot)]:
            if at == 0 and (bias := _BIAS_SLOTS.get(layer.op_type, 0)) and layer.input[bias:]:
                self._rescale_bias(layer, bias, ratio)

    def _rescale_bias(self, layer: NodeProto, slot: int, ratio: float) -> None:
        """An integer kernel takes it that its bias has the scale of the products."""
        maker = self._makers.get(layer.input[slot])
        holder, at = (maker, 0) if maker and maker.op_type == "DequantizeLinear" else (layer, slot)
        bias = self._stored(holder.input[at])
        if bias is None or bias.dtype != np.int32:
            return
        holder.input[at] = self._store(np.clip(np.round(bias / ratio), -(2**31), 2**31 - 1).astype(np.int32))
        if holder is maker and (scale := self._stored(holder.input[1])) is not None:
            holder.input[1] = self._store(np.asarray(scale * ratio, scale.dtype))

    def _readers(self, name: str) -> list[tuple[NodeProto, int]]:
        return [(node, at) for node in self._graph.node for at, read in enumerate(node.input) if read == name]

    def _stored(self, name: str) -> Array | None:
        tensor = next((each for each in self._graph.initializer if each.name == name), None)
        return None if tensor is None else self._quantized.weights.array(tensor)

    def _store(self, array: Array) -> str:
        name = f"onnxscope_rescaled/{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name
