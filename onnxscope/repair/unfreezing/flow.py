"""What is known of each value's sizes, as ordered products, in one pass over the export's run."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from onnxscope.model import passing
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

Roots = frozenset[str]  # the names of the dimensions that are being freed
Where = Literal["axis", "item", "number"]  # a number is the one that fills a whole operand
RESULT = -1  # the slot of a Spot that only tells one sum of constants from another
_MOST_ITEMS = 16
_PASSING = passing.RESHAPING - {"Flatten"} | {"Cast"}
_ARITHMETIC = {"Abs", "Add", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sub"}


@dataclass(frozen=True)
class Reading:
    """A number that the model can read while it runs: an axis of a value, or an item of a small one."""

    value: str
    where: Where
    at: int
    roots: Roots  # empty if it varies, but not with a dimension that is being freed


@dataclass(frozen=True)
class Spot:
    """A constant number that may prove to be a frozen size: an axis or an item of one node's operand."""

    node: int
    slot: int
    where: Where
    at: int


@dataclass(frozen=True)
class Factor:
    exported: int  # its value in the run at the export's size
    source: Reading | Spot | None = None
    divisor: int = 1  # of the source


Size = tuple[Factor, ...]  # outermost first


def fixed(number: int) -> Size:
    return (Factor(number),)


def exported(size: Size) -> int:
    return math.prod(factor.exported for factor in size)


def roots_of(sizes: Iterable[Size]) -> Roots:
    sources = (factor.source for size in sizes for factor in size)
    return frozenset(root for source in sources if isinstance(source, Reading) for root in source.roots)


def moves(size: Size) -> bool:
    """Whether it follows a dimension that is being freed."""
    return bool(roots_of([size]))


def varies(size: Size) -> bool:
    return any(isinstance(factor.source, Reading) for factor in size)


def is_one_row(size: Size) -> bool:
    """Whether all that moves in it was 1 in the export."""
    return moves(size) and all(factor.exported == 1 for factor in size if moves((factor,)))


def spot_of(size: Size) -> Spot | None:
    """The constant that alone makes this size, if there is one."""
    source = size[0].source if len(size) == 1 else None
    return source if isinstance(source, Spot) and source.slot != RESULT else None


def most_telling(sizes: Iterable[Size]) -> Size:
    """Of sizes that are equal, the one that says most about how they change."""
    return max(sizes, key=lambda size: (len(roots_of([size])), varies(size), spot_of(size) is not None))


def is_list_of_sizes(value: Value | None) -> bool:
    if value is None or not value.is_tensor or len(value.shape) > 1:
        return False
    return value.dtype.kind in "iu" and sum(value.shape) <= _MOST_ITEMS


@dataclass
class Flow:
    trace: Trace
    picks: Mapping[Hashable, int]  # where several readings are possible, those other than the likeliest
    tied: dict[Spot, Size]  # constants that must equal a moving size; kept from pass to pass
    guessed: Collection[Spot] = ()  # constants that a formula of a size replaces
    shifts: dict[Spot, tuple[int, int]] = field(default_factory=dict)  # items that are a * size + b
    sums: dict[Size, tuple[Size, ...]] = field(default_factory=dict)  # the parts that a Concat has joined
    repeats: dict[Spot, Size] = field(default_factory=dict)  # results of constants, made for one row
    loose: dict[Spot, Size] = field(default_factory=dict)  # what a constant may follow if nothing ties it
    patches: dict[Spot, Size] = field(default_factory=dict)  # constants that a rule has worked out
    countings: dict[int, list[Size]] = field(default_factory=dict)  # by Gather: indices that count up
    choices: dict[Hashable, int] = field(default_factory=dict)  # how many readings were possible
    axes: dict[str, list[Size]] = field(default_factory=dict)
    items: dict[str, list[Size]] = field(default_factory=dict)
    computed: dict[str, Roots] = field(default_factory=dict)  # the values whose numbers are not constant

    def axes_of(self, step: Step, slot: int) -> list[Size]:
        value = step.operands[slot]
        if value is None or not value.is_tensor:
            return []
        if value.name in self.axes:
            return self.axes[value.name]
        return [self.suspect(step, slot, "axis", at, size) for at, size in enumerate(value.shape)]

    def items_of(self, value: Value) -> list[Size]:
        if value.name in self.items:
            return self.items[value.name]
        numbers = self.numbers(value)
        if value.name not in self.computed:
            return [fixed(number) for number in numbers]
        roots = self.computed[value.name]
        return [(Factor(n, Reading(value.name, "item", at, roots)),) for at, n in enumerate(numbers)]

    def suspects_in(self, step: Step, slot: int) -> list[Size]:
        """The items of an operand that gives sizes, each constant as one that may be frozen."""
        value = step.operands[slot]
        assert value
        return [
            size if varies(size) else self.suspect(step, slot, "item", at, exported(size))
            for at, size in enumerate(self.items_of(value))
        ]

    def numbers(self, value: Value) -> list[int]:
        return [int(number) for number in np.ravel(self.trace.read(value))]

    def new_axis(self, result: Value, at: int, deciding: Sequence[Size]) -> Size:
        """An axis that has no formula here. The repaired model reads it off the result."""
        if not any(map(varies, deciding)):
            return fixed(result.shape[at])
        return (Factor(result.shape[at], Reading(result.name, "axis", at, roots_of(deciding))),)

    def equal(self, sizes: Iterable[Size]) -> Size:
        """Note that a node needs these sizes equal, and give the one that stands for all."""
        sizes = list(sizes)
        best = most_telling(sizes)
        for size in sizes if moves(best) else ():
            if exported(size) == exported(best):
                self._tie(size, best)
        return best

    def _tie(self, size: Size, moving: Size) -> None:
        """Two sums or two products of the same numbers are equal part by part."""
        if spot := spot_of(size):
            self.tied.setdefault(spot, moving)
            return
        ours, theirs = (self.sums.get(each) or tuple((factor,) for factor in each) for each in (size, moving))
        are_alike = (size in self.sums) == (moving in self.sums)
        if are_alike and ours[1:] and list(map(exported, ours)) == list(map(exported, theirs)):
            for part, other in zip(ours, theirs, strict=True):
                if moves(other):
                    self._tie(part, other)

    def joined(self, step: Step, result: Value, at: int, parts: Sequence[Size]) -> Size:
        """The sum of these sizes."""
        if len(parts) == 1:
            return parts[0]
        size = self.new_axis(result, at, parts)
        if not varies(size):
            size = (Factor(result.shape[at], Spot(step.spec.id, RESULT, "axis", at)),)
        self.sums[size] = tuple(parts)
        return size

    def follow(self, step: Step, slot: int, at: int, asked: Size, wanted: Size) -> Size:
        """Make an item of an operand the wanted size, unless it follows the same dimensions already."""
        if roots_of([wanted]) <= roots_of([asked]):
            return asked if varies(asked) else wanted
        self.patches[Spot(step.spec.id, slot, "item", at)] = wanted
        return wanted

    def choose(self, kind: Hashable, options: list[int]) -> int:
        """Like nodes share a `kind`, so that all layers of a model are read the same way."""
        if len(options) > 1:
            self.choices[kind] = len(options)
        return options[min(self.picks.get(kind, 0), len(options) - 1)]

    def suspect(self, step: Step, slot: int, where: Where, at: int, size: int) -> Size:
        spot = Spot(step.spec.id, slot, where, at)
        return self.tied.get(spot, (Factor(size, spot),))


def follow_numbers(flow: Flow, step: Step) -> None:
    """Note whether the step's results are constant, and the items of one that lists sizes."""
    results = [result for result in step.results if result]
    if step.spec.kind in ("Shape", "Size"):
        axes = flow.axes.get(step.spec.inputs[0], [])
        sources = [roots_of(axes)] * any(map(varies, axes))
    else:
        sources = [flow.computed[name] for name in step.spec.reads if name in flow.computed]
    if not sources:
        return
    flow.computed |= {result.name: frozenset().union(*sources) for result in results}
    if len(results) == 1 and is_list_of_sizes(results[0]):
        items = _items(flow, step, results[0])
        if items is not None and list(map(exported, items)) == flow.numbers(results[0]):
            flow.items[results[0].name] = items
            if not any(map(varies, items)):
                del flow.computed[results[0].name]


def _items(flow: Flow, step: Step, result: Value) -> list[Size] | None:
    node = step.spec
    operands = [operand for operand in step.operands if operand]
    if node.kind == "Shape":
        axes = flow.axes_of(step, 0)[node.attribute("start", 0) : node.attribute("end")]
        return [size if varies(size) else fixed(exported(size)) for size in axes]
    if node.kind == "Where" and all(map(is_list_of_sizes, operands[1:])):
        holds = np.broadcast_to(flow.trace.read(operands[0]), result.shape).ravel()
        yes, no = (flow.items_of(operand) for operand in operands[1:])
        return [yes[at % len(yes)] if taken else no[at % len(no)] for at, taken in enumerate(holds)]
    if not (operands and all(map(is_list_of_sizes, operands))):
        return None
    lists = [flow.items_of(operand) for operand in operands]
    if node.kind in _PASSING:
        return lists[0]
    if node.kind == "Concat":
        return [size for sizes in lists for size in sizes]
    if node.kind in _ARITHMETIC:
        return _computed(flow, step, result, lists)
    return _picked(flow, step, lists)


def _picked(flow: Flow, step: Step, lists: list[list[Size]]) -> list[Size] | None:
    if any(varies(size) for sizes in lists[1:] for size in sizes):
        return None
    numbers = [[exported(size) for size in sizes] for sizes in lists[1:]]
    if step.spec.kind == "Gather":
        return [lists[0][at] for at in numbers[0]]
    if step.spec.kind == "Slice" and len(numbers) >= 2:
        return lists[0][numbers[0][0] : numbers[1][0]]
    return None


def _computed(flow: Flow, step: Step, result: Value, lists: list[list[Size]]) -> list[Size]:
    items = []
    for at, number in enumerate(flow.numbers(result)):
        parts = [sizes[at % len(sizes)] for sizes in lists]
        if not any(map(varies, parts)):
            items.append(fixed(number))
        elif step.spec.kind == "Mul" and all(exported(part) > 0 for part in parts):
            items.append(parts[0] + parts[1])
        else:
            items.append((Factor(number, Reading(result.name, "item", at, roots_of(parts))),))
    return items
