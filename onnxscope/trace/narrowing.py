"""The int32 what-if: change int64 operands as a converter for a runtime without int64 does.

onnx-tensorflow adds the axis length to a negative Slice bound and caps a positive one, both still in int64.
TensorFlow.js then keeps the low 32 bits of every value.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from onnxscope.base.tensors import Array
from onnxscope.model import passing
from onnxscope.model.graph import Node
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Value

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
Operands = Sequence[Value | None]
# The converter folds these before it narrows, so a large number passes through them whole.
_FOLDED = passing.RESHAPING - {"Flatten"} | {"Cast", "Concat", "Gather"}


def wrap(number: int) -> int:
    return (number - INT32_MIN) % 2**32 + INT32_MIN


def narrow_bound(bound: int, length: int) -> int:
    if INT32_MIN <= bound <= INT32_MAX:
        return bound
    return wrap(bound + length) if bound < 0 else length


def narrow(node: Node, operands: Operands, read: Callable[[Value], Array]) -> Operands:
    if node.op in _FOLDED:
        return operands
    narrowed = list(operands)
    for slot, value in enumerate(operands):
        if value and value.content.element == TensorProto.INT64:
            array = read(value)
            made = array.astype(np.int32).astype(np.int64)
            if np.array_equal(made, array):
                continue
            if node.op == "Slice" and slot in (1, 2) and (data := operands[0]) and data.shape:
                axes = read(given).flat if len(operands) > 3 and (given := operands[3]) else range(array.size)
                for at, axis in zip(range(array.size), axes, strict=False):
                    made.flat[at] = narrow_bound(int(array.flat[at]), data.shape[int(axis) % len(data.shape)])
            content = Content.of(made)
            narrowed[slot] = replace(value, content=content, role="narrowed", step=None, sources=(value,))
    return narrowed
