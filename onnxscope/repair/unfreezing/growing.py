"""Build a constant tensor anew for any size, where its numbers follow a plain pattern."""

from collections.abc import Mapping

import numpy as np

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.repair.unfreezing.building import SizeAdditions
from onnxscope.repair.unfreezing.factors import Size, fixed

Sizes = Mapping[int, Size]  # by axis


def grown(builder: SizeAdditions, array: Array, sizes: Sizes, is_grid: bool) -> str | None:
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
        made: str | None = builder.constant(array, tensors.element_for(array.dtype))
    else:
        made = _band(builder, array, changing) or _progression(builder, array, changing)
    if made is None or len(changing) == len(sizes):
        return made
    return builder.node(
        "Expand", [made, builder.shape([sizes.get(at, fixed(1)) for at in range(array.ndim)])]
    )


def _first(array: Array, axis: int) -> Array:
    return array.take([0], axis)


def _along(axis: int, rank: int) -> list[int]:
    return [-1 if at == axis else 1 for at in range(rank)]


def _positions(builder: SizeAdditions, size: Size, axis: int, rank: int) -> str:
    return builder.reshaped(builder.counting(size), _along(axis, rank))


def _band(builder: SizeAdditions, array: Array, sizes: Sizes) -> str | None:
    """A causal or a sliding mask: one number on some diagonals around the main one, and another outside."""
    if len(sizes) != 2 or np.prod([array.shape[axis] for axis in sizes]) != array.size:
        return None
    square = np.squeeze(array)
    offsets = np.arange(square.shape[1]) - np.arange(square.shape[0])[:, None]
    inside = square[0, 0]
    others, found = np.unique(square[square != inside]), offsets[square == inside]
    low, high = int(found.min()), int(found.max())
    if len(others) != 1 or not np.array_equal(square == inside, (offsets >= low) & (offsets <= high)):
        return None
    is_open_below, is_open_above = low == offsets.min(), high == offsets.max()
    if (is_open_below and high) or (is_open_above and low):
        return None  # the band may have another edge, beyond what the export shows
    rows, columns = (_positions(builder, sizes[axis], axis, array.ndim) for axis in sorted(sizes))
    offset = builder.node("Sub", [columns, rows])
    edges = [] if is_open_below else [builder.node("Greater", [offset, builder.constant(low - 1)])]
    edges += [] if is_open_above else [builder.node("Less", [offset, builder.constant(high + 1)])]
    is_inside = builder.node("And", edges) if edges[1:] else edges[0]
    if array.dtype == bool:
        return is_inside if inside else builder.node("Not", [is_inside])
    return builder.node(
        "Where",
        [is_inside, *(builder.constant(n, tensors.element_for(array.dtype)) for n in (inside, others[0]))],
    )


def _progression(builder: SizeAdditions, array: Array, sizes: Sizes) -> str | None:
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
        made = builder.node("Add", [made, builder.node("Mul", [positions, builder.constant(stride)])])
    return builder.cast(made, array.dtype)


def _stride(numbers: Array, axis: int, corner: tuple[slice, ...]) -> Array:
    if numbers.shape[axis] == 1:  # only a grid gets here
        return np.array([1] + [0] * (numbers.shape[-1] - 1))
    return np.diff(numbers, axis=axis)[corner]
