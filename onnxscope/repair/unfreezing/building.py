"""Write the nodes that compute a size while the model runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxscope.model.graph import Model
from onnxscope.repair.additions import Additions
from onnxscope.repair.unfreezing.factors import Reading, Size, exported


class SizeAdditions(Additions):
    def __init__(self, model: Model) -> None:
        super().__init__(model, "unfrozen")

    def reshaped(self, value: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", [value, self.constant(shape)])

    def cast(self, value: str, dtype: Any) -> str:
        """From int64."""
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return value if element == TensorProto.INT64 else self.node("Cast", [value], to=element)

    def shape(self, sizes: Sequence[Size]) -> str:
        parts = [self.size(size) for size in sizes]
        return parts[0] if len(parts) == 1 else self.node("Concat", parts, axis=0)

    def size(self, size: Size) -> str:
        """An int64 of the shape [1]."""
        readings = [(f.source, f.divisor) for f in size if isinstance(f.source, Reading)]
        parts = [self._divided(self._read(reading), divisor) for reading, divisor in readings]
        rest = exported(tuple(factor for factor in size if not isinstance(factor.source, Reading)))
        product, *others = parts + ([self.constant([rest])] if rest != 1 or not parts else [])
        for other in others:
            product = self.node("Mul", [product, other])
        return product

    def counting(self, size: Size) -> str:
        """0, 1, 2 and so on, up to the size."""
        return self.node("Range", [self.constant(0), self.reshaped(self.size(size), []), self.constant(1)])

    def _read(self, reading: Reading) -> str:
        if reading.where == "axis":
            numbers = self.node("Shape", [reading.value])
        else:
            numbers = self.node("Cast", [self.reshaped(reading.value, [-1])], to=TensorProto.INT64)
        return self.node("Gather", [numbers, self.constant([reading.at])])

    def _divided(self, value: str, divisor: int) -> str:
        return value if divisor == 1 else self.node("Div", [value, self.constant([divisor])])
