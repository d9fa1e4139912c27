"""Hold a module's weights against the constants that the file reads in their place."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.eager.operations import Operation, as_array
from onnxscope.comparing.matching import Match, Matcher, is_uniform
from onnxscope.trace.steps import Value

_CLIPPED_AT = (1e4, 65504.0)  # the converters' limits for float16


@dataclass(frozen=True)
class Weight:
    """One of PyTorch's, and the nearest constant of its shape."""

    operation: Operation
    name: str
    theirs: Array
    # An export may move the numbers about, as it does an LSTM's gates, or fold a scale into each channel.
    state: Literal["same", "rescaled", "other", "absent"]
    ours: Array | None = None  # laid out as PyTorch's

    def clipped_at(self, tolerance: float) -> float | None:
        if self.ours is not None and self.ours.dtype == np.float16:
            for limit in _CLIPPED_AT:
                if closeness.error(self.ours, self.theirs.clip(-limit, limit)) <= tolerance:
                    return limit
        return None


class Constants:
    """The float constants among some values of the file."""

    def __init__(self, matcher: Matcher, values: Iterable[Value]) -> None:
        self._matcher = matcher
        values = list(values)
        self._multiplied = {v.step.inputs[-1] for v in values if v.step and v.step.op == "MatMul"}
        self._values = [v for v in values if v.is_literal and tensors.is_float(v.content.element)]

    def weights_of(self, operations: Iterable[Operation]) -> list[Weight]:
        """A constant that holds one weight is not taken for another."""
        read = [(op, name, as_array(tensor)) for op in operations for name, tensor in op.weights.items()]
        holders = [self._holders(array) for *_, array in read]
        spare = [value for value in self._values if not any(value in found for found in holders)]
        weights = []
        for (operation, name, array), found in zip(read, holders, strict=True):
            if found:
                weights.append(Weight(operation, name, array, "same"))
            elif closeness.is_float(array):
                weights.append(self._nearest_weight(Weight(operation, name, array, "absent"), spare))
        return weights

    def owners(self, module: torch.nn.Module) -> list[str]:
        """The paths of the modules whose weights these constants are."""
        parts = module.named_modules()
        return [path for path, part in parts if any(map(self.hold, part.parameters(recurse=False)))]

    def hold(self, weight: torch.Tensor) -> bool:
        if not any(value.content.count == weight.numel() for value in self._values):
            return False
        array = as_array(weight)
        return not is_uniform(array) and bool(self._holders(array))

    def _holders(self, array: Array) -> list[Value]:
        """Those with the same numbers, in any order."""
        alike = [value for value in self._values if value.content.count == array.size > 0]
        ends = np.array([array.min(), array.max()]) if alike else np.array([])
        return [value for value in alike if self._has_range(value, ends) and self._has_numbers(value, array)]

    def _has_range(self, value: Value, ends: Array) -> bool:
        summary = self._matcher.trace.summary(value)
        own = np.array([summary.low or 0.0, summary.high or 0.0])
        return closeness.error(own, ends) <= self._matcher.tolerance

    def _has_numbers(self, value: Value, array: Array) -> bool:
        if self._layout(value, array).error <= self._matcher.tolerance:
            return True
        # Sorted numbers of one distribution are alike anyway, so these must be the very same.
        ours = self._matcher.read(value)
        return np.array_equal(np.sort(ours, None), np.sort(array.astype(ours.dtype), None))

    def _nearest_weight(self, weight: Weight, spare: list[Value]) -> Weight:
        array = weight.theirs
        layouts = [self._layout(value, array) for value in spare if _has_shape_of(value, array)]
        if not layouts:
            return weight
        match = min(layouts, key=lambda match: match.error)
        spare.remove(match.value)
        is_matrix = weight.operation.name == "linear" and array.squeeze().ndim == 2
        if is_matrix and match.value in self._multiplied:
            match = Match(match.value, (1, 0))
        ours = self._matcher.laid_out(match, array.shape)
        is_rescaled = _is_rescaled(ours, array, self._matcher.tolerance)
        return Weight(weight.operation, weight.name, array, "rescaled" if is_rescaled else "other", ours)

    def _layout(self, value: Value, array: Array) -> Match:
        """An export transposes a matrix, also a square one."""
        best = self._matcher.nearest_layout(value, array)
        if len(value.shape) == 2 == array.ndim and value.shape[0] == value.shape[1] > 1:
            error = closeness.error(self._matcher.read(value).T, array)
            return Match(value, (1, 0), error) if error < best.error else best
        return best


def _has_shape_of(value: Value, array: Array) -> bool:
    return sorted(n for n in value.shape if n != 1) == sorted(n for n in array.shape if n != 1)


def _is_rescaled(ours: Array, theirs: Array, tolerance: float) -> bool:
    """Whether each output channel is only multiplied by a number. A ConvTranspose has them second."""
    for axis in (0, 1) if theirs.ndim > 1 else ():
        moved = (np.moveaxis(side, axis, 0) for side in (ours, theirs))
        rows, others = (side.reshape(len(side), -1).astype(float) for side in moved)
        scales = (rows * others).sum(1, keepdims=True) / (others * others).sum(1, keepdims=True).clip(1e-30)
        if closeness.error(rows, others * scales) <= tolerance:
            return True
    return False
