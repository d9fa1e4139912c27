"""Build a constant again at any size, from a formula of the position that gives all its stored numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure
from onnxscope.model.graph import Model
from onnxscope.repair.unfreezing.building import SizeAdditions, along
from onnxscope.repair.unfreezing.flow import Size, exported, fixed, varies

Sizes = Mapping[int, Size]  # by axis
_FEWEST = 4  # places. Two numbers lie on a line, and three on a wave, whatever they are
_MOST_BENDS = 5  # a slope to both sides of the diagonal, inside a window
MOST_FITTED = 2**22  # floats. A larger table is a weight, on which the search would take minutes
_ROUNDINGS = 4
_VISIBLE = 1e-3  # by how much a cosine must have fallen to tell its frequency


class Made(NamedTuple):
    value: str
    formula: str = ""  # in words; empty for one that is plain to see and exact


@dataclass(frozen=True)
class Table:
    array: Array
    sizes: Sizes
    is_grid: bool = False  # the indices of a GatherND, whose first coordinate counts along its first axis
    siblings: Sequence[Array] = ()  # the other tables of its shape

    @property
    def is_long(self) -> bool:
        return all(self.array.shape[axis] >= _FEWEST for axis in self.sizes)

    @property
    def can_be_fitted(self) -> bool:
        is_fit = self.is_long and self.array.size <= MOST_FITTED and measure.is_float(self.array)
        return is_fit and bool(np.isfinite(self.numbers).all())

    @cached_property
    def numbers(self) -> Array:
        return tensors.as_numbers(self.array).astype(np.float64)

    @property
    def working(self) -> Any:
        """The type in which it is computed."""
        if not measure.is_float(self.array):
            return np.int64
        return np.float64 if self.array.dtype == np.float64 else np.float32

    def rounding(self, numbers: Array) -> Array:
        """How far off these numbers may be, if they were computed in float32 or in the table's type."""
        largest = np.abs(numbers).max(tuple(self.sizes), keepdims=True)
        return np.asarray(_ROUNDINGS * measure.epsilon(self.array.dtype) * largest)

    def repeats_along(self, axis: int) -> bool:
        return bool((self.array == self.array.take([0], axis)).all())

    def cut(self, axis: int) -> "Table":
        sizes = {at: size for at, size in self.sizes.items() if at != axis}
        siblings = [sibling.take([0], axis) for sibling in self.siblings]
        return Table(self.array.take([0], axis), sizes, self.is_grid, siblings)


def grown(builder: SizeAdditions, table: Table) -> Made | None:
    """None if the numbers follow no pattern that is known to go on."""
    made = _by_axes(builder, table)
    return (
        made if made or all(len(size) == 1 for size in table.sizes.values()) else _by_factors(builder, table)
    )


def is_formula(array: Array, axis: int, model: Model) -> bool:
    return _by_axes(SizeAdditions(model), Table(array, {axis: fixed(array.shape[axis])})) is not None


def _by_factors(builder: SizeAdditions, table: Table) -> Made | None:
    """An axis such as batch × heads, or height × width, is taken apart."""
    whole = [table.sizes.get(at, fixed(length)) for at, length in enumerate(table.array.shape)]
    parts = [(factor,) for size in whole for factor in size]
    shape = [exported(part) for part in parts]
    sizes = {at: part for at, part in enumerate(parts) if varies(part)}
    siblings = [sibling.reshape(shape) for sibling in table.siblings]
    made = _by_axes(builder, Table(table.array.reshape(shape), sizes, siblings=siblings))
    return made and made._replace(value=builder.node("Reshape", [made.value, builder.shape(whole)]))


def _by_axes(builder: SizeAdditions, whole: Table) -> Made | None:
    """It is repeated along the axes along which it does not change."""
    table, counts_rows = whole, whole.is_grid and len(whole.array) == 1
    for axis in whole.sizes:
        if table.repeats_along(axis) and not (counts_rows and axis == 0):
            table = table.cut(axis)
    made: Made | None
    if not table.sizes:
        made = Made(builder.array(table.array, table.array.dtype))
    elif table.array.dtype == object:
        return None
    else:
        formulas = (_band, _progression, _ramp, _by_distance, _waves)
        made = next(filter(None, (formula(builder, table) for formula in formulas)), None)
    if made is None or len(table.sizes) == len(whole.sizes):
        return made
    shape = builder.shape([whole.sizes.get(at, fixed(1)) for at in range(table.array.ndim)])
    return made._replace(value=builder.node("Expand", [made.value, shape]))


# Straight lines


@dataclass(frozen=True)
class _Line:
    """Numbers that grow by the same amount with each step along an axis."""

    origin: Array
    strides: dict[int, Array]
    from_end: frozenset[int] = frozenset()  # the axes along which the last place is the origin

    @staticmethod
    def through(numbers: Array, axes: Sizes) -> "_Line":
        from_end = frozenset(axis for axis in axes if not numbers.take([-1], axis).any())
        turned = np.flip(numbers, tuple(from_end))
        corner = tuple(slice(0, 1) if axis in axes else slice(None) for axis in range(numbers.ndim))
        strides = {}
        for axis in axes:
            steps = max(numbers.shape[axis] - 1, 1)
            strides[axis] = (turned.take([-1], axis) - turned.take([0], axis))[corner] / steps
        return _Line(turned[corner], strides, from_end)

    def numbers(self, shape: Sequence[int]) -> Array:
        found = self.origin
        for axis, stride in self.strides.items():
            places = np.arange(shape[axis])[:: -1 if axis in self.from_end else 1]
            found = found + places.reshape(along(axis, len(shape))) * stride
        return found

    def built(self, builder: SizeAdditions, sizes: Sizes, dtype: Any) -> str:
        made = builder.array(self.origin, dtype)
        for axis, stride in self.strides.items():
            places = builder.positions(sizes[axis], axis, self.origin.ndim)
            if axis in self.from_end:
                places = builder.node("Sub", [builder.linear(sizes[axis], 1, -1), places])
            steps = builder.node("Mul", [builder.cast(places, dtype), builder.array(stride, dtype)])
            made = builder.node("Add", [made, steps])
        return made


def _progression(builder: SizeAdditions, table: Table) -> Made | None:
    """Positions, in whole numbers. A few are enough if they count, or are offsets from 0."""
    array = table.array
    if array.dtype.kind not in "iuf" or not -(2**31) < float(array.min()) <= float(array.max()) < 2**31:
        return None
    if (array % 1).any():
        return None
    line = _Line.through(table.numbers, table.sizes)
    if table.is_grid and 0 in table.sizes and len(array) == 1:
        counting = np.eye(1, array.shape[-1])[0]
        line = replace(line, strides=line.strides | {0: counting}, from_end=line.from_end - {0})
    counts = all(np.abs(stride).max() <= 1 for stride in line.strides.values())
    if not (table.is_long or counts or (array.dtype.kind != "f" and not line.origin.any())):
        return None
    if not np.array_equal(line.numbers(array.shape), table.numbers):
        return None
    return Made(builder.cast(line.built(builder, table.sizes, np.int64), array.dtype))


def _ramp(builder: SizeAdditions, table: Table) -> Made | None:
    """Rotary angles, ALiBi along the keys, and coordinates that are spread evenly up to 1."""
    if not table.can_be_fitted:
        return None
    numbers, dtype = table.numbers, table.working
    line = _Line.through(numbers, table.sizes)
    if (np.abs(line.numbers(numbers.shape) - numbers) > table.rounding(numbers)).any():
        return None
    if numbers.max() == 1 and numbers.min() in (0, -1) and all(map(_spans_all, _ends(table, line))):
        made = Made(_spread(builder, table, line), "even steps up to 1")
    else:
        made = Made(line.built(builder, table.sizes, dtype), "equal steps")
    return made._replace(value=builder.cast(made.value, table.array.dtype, dtype))


def _ends(table: Table, line: _Line) -> list[Array]:
    return [stride * (table.array.shape[axis] - 1) for axis, stride in line.strides.items()]


def _spans_all(spans: Array) -> bool:
    return bool(np.isin(np.abs(spans).round(5), (0, 1, 2)).all())


def _spread(builder: SizeAdditions, table: Table, line: _Line) -> str:
    dtype, rank = table.working, table.array.ndim
    made = builder.array(table.numbers[tuple(slice(length) for length in line.origin.shape)], dtype)
    for axis, span in zip(line.strides, _ends(table, line), strict=True):
        places = builder.cast(builder.positions(table.sizes[axis], axis, rank), dtype)
        steps = builder.cast(builder.linear(table.sizes[axis], 1, -1), dtype)
        shares = builder.node("Div", [places, builder.node("Max", [steps, builder.array([1], dtype)])])
        span = span.round() * (-1 if axis in line.from_end else 1)
        made = builder.node("Add", [made, builder.node("Mul", [shares, builder.array(span, dtype)])])
    return made


# Functions of the distance between two positions


def _band(builder: SizeAdditions, table: Table) -> Made | None:
    """A causal or a sliding mask: one number on some diagonals around the main one, and another outside."""
    array, sizes = table.array, table.sizes
    if len(sizes) != 2 or np.squeeze(array).shape != tuple(array.shape[axis] for axis in sorted(sizes)):
        return None
    square = np.squeeze(array)
    offsets = np.arange(square.shape[1]) - np.arange(square.shape[0])[:, None]
    inside = square[0, 0]
    others, found = np.unique(square[square != inside]), offsets[square == inside]
    if len(others) != 1:
        return None
    low, high = int(found.min()), int(found.max())
    is_open_below, is_open_above = low == offsets.min(), high == offsets.max()
    is_askew = bool((is_open_below and high) or (is_open_above and low))
    if not np.array_equal(square == inside, (offsets >= low) & (offsets <= high)):
        return None
    if is_askew and not table.is_long:
        return None
    rows, columns = (builder.positions(sizes[axis], axis, array.ndim) for axis in sorted(sizes))
    offset = builder.node("Sub", [columns, rows])
    edges = [] if is_open_below else [builder.node("Greater", [offset, builder.constant(low - 1)])]
    edges += [] if is_open_above else [builder.node("Less", [offset, builder.constant(high + 1)])]
    made = builder.node("And", edges) if edges[1:] else edges[0]
    if array.dtype != bool:
        made = builder.node("Where", [made, *(builder.array(n, array.dtype) for n in (inside, others[0]))])
    elif not inside:
        made = builder.node("Not", [made])
    return Made(made, "a band with one edge" * is_askew)


def _by_distance(builder: SizeAdditions, table: Table) -> Made | None:
    """ALiBi and clamped relative positions: a few straight pieces, of which the outer ones go on."""
    if len(table.sizes) != 2 or not table.is_long:
        return None
    axes = sorted(table.sizes)
    numbers = np.moveaxis(table.array, axes, (-2, -1))
    if not np.array_equal(numbers[..., 1:, 1:], numbers[..., :-1, :-1]):
        return None
    profile = np.concatenate([numbers[..., :0:-1, 0], numbers[..., 0, :]], -1)
    profile = tensors.as_numbers(profile).astype(np.float64)
    if (slopes := _outer_slopes(profile, table)) is None:
        return None
    dtype, last = table.working, profile.shape[-1] - 1
    rows, columns = (builder.positions(table.sizes[axis], at, 2) for at, axis in enumerate(axes))
    place = builder.node(
        "Add", [builder.node("Sub", [columns, rows]), builder.constant(numbers.shape[-2] - 1)]
    )
    stored, beyond = place, []
    for op, end, slope in zip(("Less", "Greater"), map(builder.constant, (0, last)), slopes, strict=True):
        is_beyond = builder.node(op, [place, end])
        stored = builder.node("Where", [is_beyond, end, stored])
        steps = builder.node("Where", [is_beyond, builder.node("Sub", [place, end]), builder.constant(0)])
        factor = builder.array(slope[..., None, None], dtype)
        beyond.append(builder.node("Mul", [builder.cast(steps, dtype), factor]))
    made = builder.node("Gather", [builder.array(profile, dtype), stored], axis=profile.ndim - 1)
    made = builder.node("Add", [made, builder.node("Add", beyond)])
    order = [*(at for at in range(numbers.ndim) if at not in axes), *axes]
    made = builder.node("Transpose", [made], perm=np.argsort(order).tolist())
    return Made(builder.cast(made, table.array.dtype, dtype), "a function of the distance")


def _outer_slopes(profile: Array, table: Table) -> tuple[Array, Array] | None:
    with np.errstate(invalid="ignore"):
        steps = np.where(profile[..., 1:] == profile[..., :-1], 0, np.diff(profile))
        bends = np.abs(np.diff(steps))
    sizes = np.nan_to_num(np.abs(profile), posinf=0)
    rounding = _ROUNDINGS * measure.epsilon(table.array.dtype) * np.maximum(sizes[..., 2:], sizes[..., :-2])
    found = np.flatnonzero((~(bends <= rounding)).reshape(-1, bends.shape[-1]).any(0))
    if not 0 < len(found) <= _MOST_BENDS:
        return None
    first, last = found[0] + 1, bends.shape[-1] - found[-1]  # the steps of the outer pieces
    if min(first, last) + 1 < _FEWEST:
        return None
    return steps[..., :first].mean(-1), steps[..., -last:].mean(-1)


# Sines and cosines


def _waves(builder: SizeAdditions, table: Table) -> Made | None:
    """A sine and its cosine together give the angle, and that must lie on a straight line."""
    if not table.can_be_fitted:
        return None
    numbers = table.numbers
    for partner in _partners(table):
        heights = np.hypot(numbers, partner).mean(tuple(table.sizes), keepdims=True)
        angles = np.arctan2(partner, numbers)
        for axis in table.sizes:
            angles = np.unwrap(angles, axis=axis)
        line = _Line.through(angles, table.sizes)
        angles = line.numbers(numbers.shape)
        reach = np.abs(angles).max(tuple(table.sizes), keepdims=True) * measure.epsilon(np.dtype("f"))
        rounding = table.rounding(heights) + _ROUNDINGS * reach * heights
        if (
            np.hypot(heights * np.cos(angles) - numbers, heights * np.sin(angles) - partner) <= rounding
        ).all():
            waves = builder.node("Cos", [line.built(builder, table.sizes, np.float32)])
            made = builder.node("Mul", [waves, builder.array(heights, np.float32)])
            return Made(builder.cast(made, table.array.dtype, np.float32), "sines and cosines")
    return None


def _partners(table: Table) -> Iterator[Array]:
    """Where the cosine of each sine may be: in another table, or in this one's other halves or pairs."""
    for sibling in filter(measure.is_float, table.siblings):
        if np.isfinite(numbers := tensors.as_numbers(sibling).astype(np.float64)).all():
            yield numbers
    numbers = table.numbers
    for axis, length in enumerate(numbers.shape):
        blocks = [n for n in dict.fromkeys((length // 2, 1, length // 4)) if n and length % (2 * n) == 0]
        for block in blocks if axis not in table.sizes else ():
            yield numbers.take(np.arange(length).reshape(-1, 2, block)[:, ::-1].ravel(), axis)
    if len(table.sizes) == 1:
        yield from _own_partner(numbers, *table.sizes)


def _own_partner(numbers: Array, axis: int) -> Iterator[Array]:
    """For waves of height 1 that start at the angle 0. The second place tells the frequency roughly."""
    first, second = numbers.take([0], axis), numbers.take([1], axis)
    is_sine, has_fallen = first == 0, numbers.min(axis, keepdims=True) < 1 - _VISIBLE
    if np.abs(numbers).max() > 1 or not (is_sine | ((first == 1) & has_fallen)).all():
        return
    places = np.arange(numbers.shape[axis]).reshape(along(axis, numbers.ndim))
    start, rate = np.where(is_sine, -np.pi / 2, 0), np.where(is_sine, np.arcsin(second), np.arccos(second))
    for _ in range(_FEWEST):  # Gauss-Newton
        angles = start + places * rate
        slopes = -places * np.sin(angles)
        pull = (slopes * (numbers - np.cos(angles))).sum(axis, keepdims=True)
        rate = rate + pull / np.maximum((slopes**2).sum(axis, keepdims=True), np.finfo(float).tiny)
    yield np.sin(start + places * rate)
