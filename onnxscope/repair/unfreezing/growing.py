"""Build a constant tensor anew for any size, where its numbers follow a plain pattern."""

from collections.abc import Mapping

import numpy as np

from onnxscope.repair.unfreezing.building import Builder
from onnxscope.repair.unfreezing.factors import Size, fixed
from onnxscope.tensors import Array

Sizes = Mapping[int, Size]  # by axis


def grown(builder: Builder, array: Array, sizes: Sizes, is_grid: bool) -> str | None:
    """The new value's name; None if the numbers follow no pattern that is known to go on.

    A grid holds the indices of a GatherND, whose first coordinate counts along its first axis.
    """
    counts_rows = is_grid and 0 in sizes and len(array) == 1
    changing = {}
    for axis, size in sizes.items():
        if (array == _first(array, axis)).all() and not (counts_rows and axis == 0):
            array = _first(array, axis)
        else:
            changing[axis] = size
    if not changing:
        made: str | None = builder.constant(array, array.dtype)
    else:
        made = _triangle(builder, array, changing) or _progression(builder, array, changing)
    if made is None or len(changing) == len(sizes):
        return made
    return builder.node("Expand", made, builder.shape([sizes.get(at, fixed(1)) for at in range(array.ndim)]))


def _first(array: Array, axis: int) -> Array:
    return array.take([0], axis)


def _along(axis: int, rank: int) -> list[int]:
    return [-1 if at == axis else 1 for at in range(rank)]


def _positions(builder: Builder, size: Size, axis: int, rank: int) -> str:
    return builder.reshaped(builder.counting(size), _along(axis, rank))


def _triangle(builder: Builder, array: Array, sizes: Sizes) -> str | None:
    """A causal mask: one number below the diagonal, and another above it."""
    if len(sizes) != 2 or np.prod([array.shape[axis] for axis in sizes]) != array.size:
        return None
    square = np.squeeze(array)
    below, above = square[-1, 0], square[0, -1]
    for offset in (0, -1):
        if np.array_equal(square, np.where(np.tril(np.ones(square.shape, bool), offset), below, above)):
            rows, columns = (_positions(builder, sizes[axis], axis, array.ndim) for axis in sorted(sizes))
            is_below = builder.node("Less", columns, builder.node("Add", rows, builder.constant(offset + 1)))
            if array.dtype == bool:
                return is_below if below else builder.node("Not", is_below)
            return builder.node(
                "Where", is_below, *(builder.constant(n, array.dtype) for n in (below, above))
            )
    return None


def _progression(builder: Builder, array: Array, sizes: Sizes) -> str | None:
    """Positions: whole numbers that grow by the same amount with each step along an axis."""
    if array.dtype.kind not in "iuf" or not (np.abs(array) < 2**31).all() or (array % 1).any():
        return None
    numbers = array.astype(np.int64)
    corner = tuple(slice(0, 1) if axis in sizes else slice(None) for axis in range(array.ndim))
    strides = {axis: _stride(numbers, axis, corner) for axis in sizes}
    rebuilt = numbers[corner]
    for axis, stride in strides.items():
        rebuilt = rebuilt + np.arange(array.shape[axis]).reshape(_along(axis, array.ndim)) * stride
    if not np.array_equal(rebuilt, numbers):
        return None
    made = builder.constant(numbers[corner])
    for axis, stride in strides.items():
        positions = _positions(builder, sizes[axis], axis, array.ndim)
        made = builder.node("Add", made, builder.node("Mul", positions, builder.constant(stride)))
    return builder.cast(made, array.dtype)


def _stride(numbers: Array, axis: int, corner: tuple[slice, ...]) -> Array:
    if numbers.shape[axis] == 1:  # only a grid gets here
        return np.array([1] + [0] * (numbers.shape[-1] - 1))
    return np.diff(numbers, axis=axis)[corner]
