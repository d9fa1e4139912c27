"""Find the value of a trace that holds a tensor's numbers. No name is used."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Container, Iterator
from dataclasses import dataclass

import numpy as np

from onnxscope.base import tensors
from onnxscope.base.summary import summarize
from onnxscope.base.tensors import Array, Shape
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.scales import Scales
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

_MOST_READ = 16  # candidates for one tensor, of those with about its range
_MOST_SORTED = 128  # on each side of a step. A long Loop has thousands of values with one range.
_MOST_ORDERS = 6


@dataclass(frozen=True)
class Match:
    """A value, and how to lay it out as the other side's tensor."""

    value: Value
    order: tuple[int, ...] | None = None  # of its axes that are not 1; None if they keep their order
    error: float = 0.0


class Matcher:
    def __init__(self, trace: Trace, tolerance: closeness.Tolerance, memory: int) -> None:
        self.trace, self.tolerance, self.scales = trace, tolerance.local, Scales(trace, tolerance)
        self._by_count: dict[int, list[Value]] = {}
        for value in _numeric_values(trace):
            self._by_count.setdefault(value.content.count, []).append(value)
        self._ranges: dict[int, Array] = {}
        self._read: OrderedDict[Content, Array] = OrderedDict()
        self._room = memory

    def find(
        self, array: Array, after: int = -1, bound: float = 0, among: Container[Value] | None = None
    ) -> Match | None:
        """The nearest value within the tolerance, or within a wider `bound`.

        Of equal ones, it is the first from the step `after` on.
        """
        best, bound = None, max(bound, self.tolerance)
        for value in self._candidates(array, after, bound, among):
            match = self.nearest_layout(value, array)
            if match.error <= bound and (best is None or match.error < best.error):
                best = match
                if not match.error:
                    break
        return best

    def nearest_layout(self, value: Value, array: Array) -> Match:
        layouts = (Match(value, order) for order in orders(value.shape, array.shape))
        errors = [(self.error(match, array), match.order) for match in layouts]
        error, order = min(errors, key=lambda found: found[0])
        return Match(value, order, error)

    def error(self, match: Match, array: Array) -> float:
        ours, theirs = self.read(match.value), self.as_the_value(match, array)
        if np.array_equal(ours, theirs):
            return 0.0
        return closeness.error(ours, theirs, self.scales.of(match.value))

    def laid_out(self, match: Match, shape: Shape) -> Array:
        """A value with another number of elements stays as it is."""
        array = self.read(match.value)
        if array.size != math.prod(shape):
            return array
        return (array if match.order is None else array.squeeze().transpose(match.order)).reshape(shape)

    def as_the_value(self, match: Match, array: Array) -> Array:
        """The reverse of `laid_out`."""
        if array.size != match.value.content.count:
            return array
        if match.order is not None:
            array = array.squeeze().transpose(np.argsort(match.order))
        return array.reshape(match.value.shape)

    def with_count(self, count: int) -> list[Value]:
        return self._by_count.get(count, [])

    def read(self, value: Value) -> Array:
        content = value.content
        if content not in self._read:
            self._read[content] = self.trace.read(value)
            self._room -= content.nbytes
            while self._room < 0 and len(self._read) > 1:
                self._room += self._read.popitem(last=False)[0].nbytes
        self._read.move_to_end(content)
        return self._read[content]

    def _candidates(
        self, array: Array, after: int, bound: float, among: Container[Value] | None
    ) -> list[Value]:
        """The trace knows each value's range, so most need not be read."""
        values = self.with_count(array.size)
        if not (values and array.size):
            return values[:1]
        summary = summarize(array)
        ends = np.array([summary.low or 0, summary.high or 0], float)
        counted = ends > closeness.MASKED if not summary.neginf else np.array([False, True])
        table = self._range_table(array.size)
        room = bound * np.maximum(np.abs(ends[counted]).max(initial=0), table[:, 2])
        distances = np.abs(table[:, :2] - ends)[:, counted].max(1, initial=0)
        places = np.flatnonzero(distances <= room)  # they are in the order of the steps
        first = np.searchsorted(table[places, 3], after)
        near = [values[at] for at in places[max(first - _MOST_SORTED, 0) : first + _MOST_SORTED]]
        near = near if among is None else [value for value in near if value in among]
        near.sort(key=lambda value: (value.at < after, value.shape != array.shape, abs(value.at - after)))
        return near[:_MOST_READ]

    def _range_table(self, count: int) -> Array:
        """The lowest number, the highest, the scale and the step of each value."""
        if count not in self._ranges:
            rows = [(*self.trace.summary(v)[:2], self.scales.whole(v), v.at) for v in self._by_count[count]]
            self._ranges[count] = np.array([[number or 0 for number in row] for row in rows], float)
        return self._ranges[count]


def orders(ours: Shape, theirs: Shape) -> Iterator[tuple[int, ...] | None]:
    """The ways to lay out one shape as the other. Axes are swapped only where the shapes call for it."""
    yield None
    sizes, wanted = ([size for size in shape if size != 1] for shape in (ours, theirs))
    if sizes != wanted and sorted(sizes) == sorted(wanted) and math.factorial(len(sizes)) <= 720:
        every = itertools.permutations(range(len(sizes)))
        yield from itertools.islice((o for o in every if [sizes[at] for at in o] == wanted), _MOST_ORDERS)


def _numeric_values(trace: Trace) -> list[Value]:
    """Each content once, in the order of the steps."""
    values = sorted(itertools.chain(*trace.named.values()), key=lambda value: (value.at, bool(value.sources)))
    found: dict[Content, Value] = {}
    for value in values:
        if value.is_tensor and (tensors.is_float(value.content.element) or value.dtype.kind in "iub"):
            found.setdefault(value.content, value)
    return list(found.values())


def is_uniform(array: Array) -> bool:
    """A tensor of one number agrees with others by chance."""
    return not array.size or bool((array == array.flat[0]).all())
