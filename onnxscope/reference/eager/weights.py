"""Hold a module's weights against the constants that the file reads in their place."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from onnxscope import tensors
from onnxscope.reference import closeness
from onnxscope.reference.eager.arrays import as_array
from onnxscope.reference.eager.operations import Operation
from onnxscope.reference.matching import Match, Matcher, is_uniform
from onnxscope.tensors import Array
from onnxscope.trace.steps import Value

_CLIPPED_AT = (1e4, 65504.0)  # the converters' limits for float16


@dataclass(frozen=True)
class OtherWeight:
    operation: Operation
    name: str
    constant: Value
    ours: Array  # laid out as PyTorch's
    theirs: Array
    tolerance: float

    @property
    def clipped_at(self) -> float | None:
        limits = _CLIPPED_AT if self.ours.dtype == np.float16 else ()
        clipped = {limit: self.theirs.clip(-limit, limit) for limit in limits}
        return next(
            (at for at, array in clipped.items() if closeness.error(self.ours, array) <= self.tolerance), None
        )


class Weights:
    """The constants are those that the file reads between the last agreement and the difference."""

    def __init__(self, matcher: Matcher, module: torch.nn.Module, values: Iterable[Value]) -> None:
        self._matcher, self._module = matcher, module
        self.constants = [v for v in values if v.is_literal and tensors.is_float(v.content.element)]

    def others(self, operations: Iterable[Operation]) -> Iterator[OtherWeight]:
        """The weights for which the file has a constant of that size with other numbers."""
        operations = list(operations)
        read = {name: as_array(tensor) for each in operations for name, tensor in each.weights.items()}
        spare = [v for v in self.constants if not any(self._holds(v, array) for array in read.values())]
        for operation in operations:
            for name in operation.weights:
                theirs = read[name]
                if not closeness.is_float(theirs) or any(self._holds(v, theirs) for v in self.constants):
                    continue
                layouts = [self._nearest(value, theirs) for value in spare if _has_shape_of(value, theirs)]
                if layouts:
                    match = min(layouts, key=lambda match: match.error)
                    ours = self._matcher.laid_out(match, theirs.shape)
                    spare.remove(match.value)
                    yield OtherWeight(operation, name, match.value, ours, theirs, self._matcher.tolerance)

    def owners(self) -> list[str]:
        """The paths of the modules whose weights those constants are."""
        return [
            path
            for path, part in self._module.named_modules()
            if any(self._is_read(as_array(weight)) for weight in part.parameters(recurse=False))
        ]

    def is_in_file(self, weight: torch.Tensor) -> bool:
        array = as_array(weight)
        return any(v.is_literal and self._holds(v, array) for v in self._matcher.with_count(array.size))

    def _is_read(self, array: Array) -> bool:
        return any(self._holds(value, array) for value in self.constants) and not is_uniform(array)

    def _holds(self, value: Value, array: Array) -> bool:
        return (
            value.content.count == array.size and self._nearest(value, array).error <= self._matcher.tolerance
        )

    def _nearest(self, value: Value, array: Array) -> Match:
        """An export transposes a matrix, also a square one."""
        best = self._matcher.nearest_layout(value, array)
        if len(value.shape) == 2 == array.ndim and value.shape[0] == value.shape[1] > 1:
            error = closeness.error(self._matcher.read(value).T, array)
            return Match(value, (1, 0), error) if error < best.error else best
        return best


def _has_shape_of(value: Value, array: Array) -> bool:
    return sorted(n for n in value.shape if n != 1) == sorted(n for n in array.shape if n != 1)


def is_rescaled(weight: OtherWeight) -> bool:
    """Whether each output channel is only multiplied by a number, as folding a BatchNorm does."""
    if weight.theirs.ndim < 2:
        return False
    for axis in (0, 1):  # a ConvTranspose has its output channels second
        ours, theirs = (
            np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1).astype(float)
            for a in (weight.ours, weight.theirs)
        )
        scales = (ours * theirs).sum(1, keepdims=True) / (theirs * theirs).sum(1, keepdims=True).clip(1e-30)
        if closeness.error(ours, theirs * scales) <= weight.tolerance:
            return True
    return False
