"""What the walk knows of a value: its type, and the constants that a narrower type might not hold."""

import math
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.model.graph import Graph, Node
from onnxscope.repair import floats

# From the narrowest range to the widest.
FLOATS: tuple[int, ...] = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


@dataclass(eq=False)
class Typed:
    name: str
    type: str  # empty if it is unknown
    graph: Graph
    producer: Node | None = None
    is_constant: bool = False
    is_scalar: bool = False  # a constant with one value, however often it is repeated
    largest: float = 0.0  # the magnitudes of the constants that it is computed from
    smallest: float = math.inf
    number: float | None = None  # of a constant with one element

    @property
    def element(self) -> int:
        return tensors.element_of(self.type)

    @property
    def is_float(self) -> bool:
        """Whether it is a tensor that a Cast can bring to another float type."""
        return self.element in FLOATS and self.type.startswith("tensor")

    def overflows(self, element: int) -> bool:
        return self.largest > floats.largest(element)

    def underflows(self, element: int) -> bool:
        return self.smallest < floats.smallest_normal(element)

    def is_exact_in(self, element: int) -> bool:
        if self.number is None or self.overflows(element):
            return False
        return float(np.array(self.number).astype(tensors.dtype_of(element))) == self.number

    def hold(self, array: Array) -> None:
        """Tiny numbers among larger ones do no harm, so only the largest of a constant counts."""
        numbers = tensors.as_numbers(array)
        self.largest = float(np.abs(numbers).max(initial=0, where=np.isfinite(numbers)))
        self.smallest = self.largest or math.inf
        self.number = float(numbers.item()) if numbers.size == 1 else None

    def inherit(self, sources: list["Typed"]) -> None:
        if self.element in FLOATS[1:]:
            self.largest = max((source.largest for source in sources), default=0.0)
            self.smallest = min((source.smallest for source in sources), default=math.inf)


def label(element: int) -> str:
    return tensors.dtype_of(element).name
