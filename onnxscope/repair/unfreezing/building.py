"""Make the nodes that compute a size, or count up to it, while the model runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxscope.base import tensors
from onnxscope.model.graph import Model
from onnxscope.repair.additions import Additions
from onnxscope.repair.unfreezing.flow import Reading, Size, exported


class SizeAdditions(Additions):
    def __init__(self, model: Model) -> None:
        super().__init__(model, "unfrozen")

    def reshaped(self, value: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", [value, self.constant(shape)])

    def array(self, numbers: Any, dtype: Any) -> str:
        return self.constant(numbers, tensors.element_for(np.dtype(dtype)))

    def cast(self, value: str, dtype: Any, old: Any = np.int64) -> str:
        if np.dtype(dtype) == old:
            return value
        return self.node("Cast", [value], to=tensors.element_for(np.dtype(dtype)))

    def shape(self, sizes: Sequence[Size]) -> str:
        return self.joined([self.size(size) for size in sizes])

    def joined(self, parts: list[str]) -> str:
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

    def linear(self, size: Size, times: int, plus: int) -> str:
        made = self.size(size)
        made = made if times == 1 else self.node("Mul", [made, self.constant([times])])
        return self.node("Add", [made, self.constant([plus])]) if plus else made

    def counting(self, size: Size) -> str:
        """0, 1, 2 and so on, up to the size."""
        if self.has("Range"):
            limit = self.reshaped(self.size(size), [])
            return self.node("Range", [self.constant(0), limit, self.constant(1)])
        one = numpy_helper.from_array(np.ones(1, np.float32))
        ones = self.node("ConstantOfShape", [self.size(size)], value=one)
        return self.reshaped(self.node("NonZero", [ones]), [-1])

    def positions(self, size: Size, axis: int, rank: int) -> str:
        return self.reshaped(self.counting(size), along(axis, rank))

    def _read(self, reading: Reading) -> str:
        if reading.where == "axis":
            numbers = self.node("Shape", [reading.value])
        else:
            numbers = self.node("Cast", [self.reshaped(reading.value, [-1])], to=TensorProto.INT64)
        return self.node("Gather", [numbers, self.constant([reading.at])])

    def _divided(self, value: str, divisor: int) -> str:
        return value if divisor == 1 else self.node("Div", [value, self.constant([divisor])])


def along(axis: int, rank: int) -> list[int]:
    return [-1 if at == axis else 1 for at in range(rank)]
