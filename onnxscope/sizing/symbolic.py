"""What is known of a tensor without computing it: its shape, and perhaps its numbers or their range."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import SparseTensorProto, TensorProto

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.model.graph import Model, Node
from onnxscope.model.weights import UnreadableError
from onnxscope.sizing import expressions
from onnxscope.sizing.expressions import Expr, Size

Dims = tuple[Size, ...]
MOST_ITEMS = 256  # a longer tensor is data, and no list of sizes
_MOST_FLOATS = 16  # scales are few, and a longer list of floats is a weight
_MOST_READ = 2**22  # elements


class Bounds(NamedTuple):
    """The range of a tensor's numbers. If `exact`, both ends occur in it."""

    low: Size
    high: Size
    exact: bool

    @property
    def is_uniform(self) -> bool:
        return bool(self.low == self.high)

    @property
    def loosened(self) -> "Bounds":
        """The bounds of some of these numbers."""
        return self._replace(exact=self.is_uniform)


@dataclass(eq=False, slots=True)
class Symbolic:
    dims: Dims | None  # None if not even the rank is known
    element: int = TensorProto.FLOAT
    items: Array | None = None  # of a short tensor of fixed shape: an array of Size
    bounds: Bounds | None = None
    columns: tuple[Bounds | None, ...] = ()  # the bounds of each entry of the last axis, for index tuples
    parts: "tuple[Symbolic, ...] | None" = None  # of a sequence
    is_literal: bool = False
    members: Array | None = None  # of a feed of integers: the only numbers that it may hold

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """Its shape, if that is fixed and small enough for `items`."""
        shape = tuple(size for size in self.dims or () if isinstance(size, int))
        is_fixed = self.dims is not None and len(shape) == len(self.dims)
        is_small = 0 <= math.prod(shape) <= MOST_ITEMS and min(shape, default=0) >= 0
        return shape if is_fixed and is_small else None

    @property
    def is_float(self) -> bool:
        return tensors.is_float(self.element)

    def range(self) -> Bounds | None:
        if self.items is None or not self.items.size:
            return self.bounds
        numbers = self.items.ravel().tolist()
        return Bounds(expressions.least(*numbers), expressions.greatest(*numbers), exact=True)

    def numbers(self) -> list[Size] | None:
        """Its elements, as unknowns where the data decides them; None if their count is not fixed."""
        if self.items is None and (shape := self.fixed_shape) is not None:
            made = [self._some_number() for _ in range(math.prod(shape))]
            self.items = as_items(made).reshape(shape)  # so that every reader gets the same unknowns
        return None if self.items is None else list(self.items.ravel().tolist())

    def _some_number(self) -> Size:
        if self.bounds is None:
            return expressions.unknown(is_float=self.is_float)
        low, high = self.bounds.low, self.bounds.high
        if self.bounds.is_uniform:
            return low
        return expressions.unknown(expressions.low_of(low), expressions.high_of(high), self.is_float)


def as_items(numbers: Any) -> Array:
    return np.array(numbers, object)


def uniform(number: Size) -> Bounds:
    return Bounds(number, number, exact=True)


def is_tracked(element: int, count: int) -> bool:
    """Whether the numbers of such a tensor may decide a size or an index."""
    if element in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16):
        return count <= _MOST_FLOATS
    return element in (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)


def bounds_of(array: Array) -> Bounds | None:
    if not array.size or array.dtype.kind not in "iubf" or not np.isfinite(array).all():
        return None
    number = float if array.dtype.kind == "f" else int
    return Bounds(number(array.min()), number(array.max()), exact=True)


def of_array(array: Array, is_literal: bool = True) -> Symbolic:
    element = tensors.element_for(array.dtype)
    made = Symbolic(array.shape, element, is_literal=is_literal)
    if not is_tracked(element, array.size) or (made.is_float and np.isnan(array).any()):
        return made
    if array.size <= MOST_ITEMS:
        made.items = (array.astype(np.int64) if array.dtype == bool else array).astype(object)
    else:
        made.bounds = bounds_of(array)
    return made


def constant(size: Size) -> int | None:
    return None if isinstance(size, Expr) else int(size)


class Literals:
    """Each is read once, for all walks."""

    def __init__(self, model: Model) -> None:
        self._weights = model.weights
        self._read: dict[object, Symbolic] = {}

    def of_weight(self, key: object, tensor: TensorProto | SparseTensorProto) -> Symbolic:
        if key not in self._read:
            self._read[key] = self._tensor(tensor)
        return self._read[key]

    def of_constant(self, node: Node) -> Symbolic:
        if node not in self._read:
            self._read[node] = self._constant(node)
        return self._read[node]

    def _constant(self, node: Node) -> Symbolic:
        attribute = next(iter(node.proto.attribute), None)
        if attribute is None:
            return Symbolic(None)
        if attribute.HasField("t") or attribute.HasField("sparse_tensor"):
            return self._tensor(attribute.t if attribute.HasField("t") else attribute.sparse_tensor)
        array = np.array(node.attribute(attribute.name))
        if array.dtype.kind not in "if":
            return Symbolic(array.shape, TensorProto.STRING, is_literal=True)
        return of_array(array.astype(np.float32 if "float" in attribute.name else np.int64))

    def _tensor(self, tensor: TensorProto | SparseTensorProto) -> Symbolic:
        dims = tuple(tensor.dims)
        if isinstance(tensor, SparseTensorProto):
            return Symbolic(dims, tensor.values.data_type, is_literal=True)
        if is_tracked(tensor.data_type, math.prod(dims)) and math.prod(dims) <= _MOST_READ:
            try:
                return of_array(self._weights.array(tensor))
            except UnreadableError:
                pass  # the confirming run says so
        return Symbolic(dims, tensor.data_type, is_literal=True)
