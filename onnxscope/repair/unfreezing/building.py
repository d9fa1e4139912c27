"""Write the nodes that compute a size while the model runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnxscope.model.graph import Model
from onnxscope.repair.unfreezing.factors import Reading, Size, exported


class Builder:
    """Each method gives the name of a value. A node that was written before is used again."""

    def __init__(self, model: Model) -> None:
        taken = [name for node in model.nodes for name in (node.name, *node.inputs, *node.outputs)]
        self._prefix = "unfrozen"
        while any(name.startswith(f"{self._prefix}/") for name in taken):
            self._prefix += "_"
        self._names: dict[bytes, str] = {}
        self._waiting: list[NodeProto] = []

    def take(self) -> tuple[NodeProto, ...]:
        """The nodes since the last call."""
        nodes, self._waiting = self._waiting, []
        return tuple(nodes)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        node = helper.make_node(op, inputs, [], **attributes)
        key = node.SerializeToString()
        if key not in self._names:
            node.name = self._names[key] = f"{self._prefix}/{op}_{len(self._names)}"
            node.output.append(node.name)
            self._waiting.append(node)
        return self._names[key]

    def constant(self, array: Any, dtype: Any = np.int64) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.array(array, dtype)))

    def reshaped(self, value: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", value, self.constant(shape))

    def cast(self, value: str, dtype: Any) -> str:
        """From int64."""
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return value if element == TensorProto.INT64 else self.node("Cast", value, to=element)

    def shape(self, sizes: Sequence[Size]) -> str:
        parts = [self.size(size) for size in sizes]
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)

    def size(self, size: Size) -> str:
        """An int64 of the shape [1]."""
        readings = [(f.source, f.divisor) for f in size if isinstance(f.source, Reading)]
        parts = [self._divided(self._read(reading), divisor) for reading, divisor in readings]
        rest = exported(tuple(factor for factor in size if not isinstance(factor.source, Reading)))
        product, *others = parts + ([self.constant([rest])] if rest != 1 or not parts else [])
        for other in others:
            product = self.node("Mul", product, other)
        return product

    def counting(self, size: Size) -> str:
        """0, 1, 2 and so on, up to the size."""
        return self.node("Range", self.constant(0), self.reshaped(self.size(size), []), self.constant(1))

    def _read(self, reading: Reading) -> str:
        if reading.where == "axis":
            numbers = self.node("Shape", reading.value)
        else:
            numbers = self.node("Cast", self.reshaped(reading.value, [-1]), to=TensorProto.INT64)
        return self.node("Gather", numbers, self.constant([reading.at]))

    def _divided(self, value: str, divisor: int) -> str:
        return value if divisor == 1 else self.node("Div", value, self.constant([divisor]))
