"""Which factors of a tensor's axes go into which axis of its new shape.

A Reshape keeps the order of the elements. So each factor covers a stretch of the running product of the
sizes, and belongs to the new axis that covers the same stretch. No size is ever matched by its value.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxscope.repair.unfreezing.factors import Factor, Reading, Size, Spot, exported, fixed, varies

Choose = Callable[[list[int]], int]  # picks one of some axes, the likeliest first


class Regrouping:
    """`asked` is what the model's own target says of each new axis, with -1 for the one that is inferred."""

    def __init__(self, shape: Sequence[int], asked: Sequence[Size], choose: Choose) -> None:
        self._shape, self._asked, self._choose = shape, asked, choose
        self._starts = [1, *itertools.accumulate(shape, operator.mul)]
        self._placed: list[list[tuple[int, Factor]]] = [[] for _ in shape]

    def of(self, axes: Sequence[Size]) -> list[Size] | None:
        """The new axes; None if a factor that varies is cut where it does not divide."""
        if 0 in self._shape or not self._shape:
            return None
        start, ones = 1, 0
        for factor in itertools.chain.from_iterable(axes):
            if factor.exported > 1 and factor.source and not self._place(factor, start):
                return None
            if factor.exported == 1 and isinstance(factor.source, Reading):
                self._placed[self._axis_for_one(factor, start, ones)].append((start, factor))
            start *= factor.exported
            ones = ones + 1 if factor.exported == 1 else 0
        return [self._filled(axis) for axis in range(len(self._shape))]

    def _place(self, factor: Factor, start: int) -> bool:
        end = start * factor.exported
        parts = {
            axis: (max(start, low), min(end, high))
            for axis, (low, high) in enumerate(itertools.pairwise(self._starts))
            if max(start, low) < min(end, high)
        }
        divides = all(
            low % self._starts[axis] == high % low == self._starts[axis + 1] % high == 0
            for axis, (low, high) in parts.items()
        )
        if isinstance(factor.source, Spot) and (len(parts) > 1 or not divides):
            return True  # it is no longer followed
        if divides:
            axis = self._choose(self._open(list(parts)) or list(parts))
            low, high = parts[axis]
            divisor = factor.divisor * factor.exported * low // high
            self._placed[axis].append((low, replace(factor, exported=high // low, divisor=divisor)))
        return divides

    def _open(self, axes: list[int]) -> list[int]:
        """Those that the model computes, or else the one that it leaves to be inferred."""
        computed = [axis for axis in axes if varies(self._asked[axis])]
        return computed or [axis for axis in axes if exported(self._asked[axis]) == -1]

    def _axis_for_one(self, factor: Factor, start: int, ones_before: int) -> int:
        """A factor of 1 covers nothing, so it fits every axis that touches its place."""
        touching = [
            axis for axis in range(len(self._shape)) if self._starts[axis] <= start <= self._starts[axis + 1]
        ]
        for axis in touching:
            if any(part.source == factor.source for part in self._asked[axis]):
                return axis
        ones = [axis for axis in touching if self._shape[axis] == 1]
        same_place = ones[ones_before : ones_before + 1]
        # The last axis is seldom a batch. Elsewhere a batch leads the axis after it, as in batch × heads.
        others = sorted(touching, key=lambda axis: (axis == len(self._shape) - 1, -axis))
        return self._choose(list(dict.fromkeys([*self._open(ones), *same_place, *ones, *others])))

    def _filled(self, axis: int) -> Size:
        """The placed factors, with fixed ones for the stretches between them."""
        size: Size = ()
        reached = self._starts[axis]
        for start, factor in self._placed[axis]:
            size += (*fixed(start // reached), factor) if start > reached else (factor,)
            reached = start * factor.exported
        rest = self._starts[axis + 1] // reached
        return size + fixed(rest) if rest > 1 or not size else size
