"""How far two tensors are apart, and how much of that rounding explains."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

SMALLEST_SCALE = 1e-3  # below it, a tensor may be nothing but the rounding of larger numbers
MASKED = -1e9  # a mask, which float16 and some optimizers turn into -10000 or less
_MASKED_IN_FILE = -9e3
_EPSILONS = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_NARROW = {int(TensorProto.FLOAT16): "float16", int(TensorProto.BFLOAT16): "bfloat16"}


@dataclass(frozen=True)
class Tolerance:
    """Bounds on `error`."""

    precision: str  # the narrowest float type on either side
    depth: int  # the longest chain of steps

    @staticmethod
    def of(trace: Trace, their_precision: str = "float32") -> "Tolerance":
        depths: dict[Value, int] = {}
        precisions = {"float32", their_precision}
        for step in trace.steps:
            operands = [source for value in step.inputs for source in (value, *value.sources)]
            depth = 1 + max((depths.get(value, 0) for value in (*operands, *step.related)), default=0)
            for value in step.outputs:
                depths[value] = max([depth, *(depths.get(source, 0) for source in value.sources)])
                precisions.add(_NARROW.get(value.content.element, "float32"))
        return Tolerance(max(precisions, key=_EPSILONS.__getitem__), max(depths.values(), default=1))

    @property
    def local(self) -> float:
        """For one operation on the same operands."""
        return max(1e-4, 10 * _EPSILONS[self.precision])

    @property
    def whole(self) -> float:
        """For an output. Independent roundings add up as the root of their number."""
        roundings = 64 if self.precision == "float32" else 2
        return max(self.local, roundings * _EPSILONS[self.precision] * math.sqrt(self.depth))


def is_float(array: Array) -> bool:
    return tensors.is_float(tensors.element_for(array.dtype))


def error(ours: Array, theirs: Array) -> float:
    """The difference as a share of the tensor's size: of its largest or its typical number, if that is more.

    Integers and texts are 0 apart if they are equal. What cannot be told in numbers is infinite.
    """
    if ours.shape != theirs.shape:
        return math.inf
    if not ours.size:
        return 0.0
    if "O" in (ours.dtype.kind, theirs.dtype.kind) or not (is_float(ours) or is_float(theirs)):
        return 0.0 if np.array_equal(ours, theirs) else math.inf
    difference, sizes = _distances(ours, theirs)
    largest = float(difference.max())
    if largest == 0 or not math.isfinite(largest):
        return largest
    scale = max(float(sizes.max()), SMALLEST_SCALE)
    typical = max(_root_mean_square(sizes / scale) * scale, SMALLEST_SCALE)
    return max(largest / scale, _root_mean_square(difference / largest) * largest / typical)


def farthest(ours: Array, theirs: Array) -> int:
    """The flat position of the largest difference, in tensors of one shape that are not empty."""
    if "O" in (ours.dtype.kind, theirs.dtype.kind) or not (is_float(ours) or is_float(theirs)):
        return int(np.argmax(ours != theirs))
    return int(_distances(ours, theirs)[0].argmax())


def _root_mean_square(array: Array) -> float:
    flat = array.ravel()
    return math.sqrt(float(flat @ flat) / flat.size)


def _distances(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """The absolute differences, and the sizes of their numbers. Like masks, NaN and Inf count as 0."""
    ours, theirs = (np.atleast_1d(tensors.as_numbers(array)) for array in (ours, theirs))
    with np.errstate(invalid="ignore", over="ignore"):
        difference, sizes = (
            np.abs(np.subtract(ours, theirs, dtype=np.result_type(ours, theirs, "f"))),
            abs(theirs),
        )
    if sizes.max() < -MASKED and np.isfinite(difference.max()):
        return difference, sizes
    masked = (theirs <= MASKED) & (ours <= _MASKED_IN_FILE)
    alike = masked | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    difference = np.where(alike, 0, np.nan_to_num(difference, nan=np.inf, posinf=np.inf))
    return difference, np.where(masked | ~np.isfinite(sizes), 0, sizes)


def difference(ours: Any, theirs: Any, bound: float, who: str) -> str:
    """How two outputs differ by more than `bound`, going on from their name; empty if they do not."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return next(
            filter(None, (difference(a, b, bound, who) for a, b in zip(ours, theirs, strict=True))), ""
        )
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return in_words(ours, theirs, bound, who) if error(ours, theirs) > bound else ""
    return "" if isinstance(ours, dict) and ours == theirs else f"is not what it is in {who}"


def in_words(ours: Array, theirs: Array, tolerance: float, who: str) -> str:
    """How much two tensors differ, and where. It goes on from the tensor's name."""
    if ours.shape != theirs.shape:
        return f"has the shape {words.brackets(ours.shape)}, and in {who} {words.brackets(theirs.shape)}"
    if "O" in (ours.dtype.kind, theirs.dtype.kind) or not (is_float(ours) or is_float(theirs)):
        difference = differs = np.atleast_1d(ours != theirs)
    else:
        difference, sizes = _distances(ours, theirs)
        differs = difference > min(tolerance * max(sizes.max(), SMALLEST_SCALE), difference.max() / 2)
    at = int(difference.argmax())
    place = f" at {words.brackets(np.unravel_index(at, ours.shape))}" if ours.size > 1 else ""
    worst = f"is {_shown(ours.item(at))}{place}, where {who} has {_shown(theirs.item(at))}"
    if ours.size == 1:
        return worst
    return f"{worst}; {int(differs.sum()):,} of its {ours.size:,} values differ{_region(differs)}"


def _shown(item: object) -> str:
    if isinstance(item, float):
        return f"{item:.5g}"
    return words.shorten(repr(item), 40) if isinstance(item, str | bytes) else str(item)


def _region(differs: Array) -> str:
    """The box around the differences, if it leaves out a good part of the tensor."""
    bounds, share = [], 1.0
    for axis, size in enumerate(differs.shape):
        hit = np.flatnonzero(differs.any(tuple(other for other in range(differs.ndim) if other != axis)))
        start, end = (int(hit[0]), int(hit[-1]) + 1) if hit.size else (0, size)
        share *= (end - start) / size
        bounds.append(":" if end - start == size else f"{start}:{end}" if end - start > 1 else str(start))
    return f", all within {words.brackets(bounds)}" if share < 0.8 and differs.sum() > 1 else ""
