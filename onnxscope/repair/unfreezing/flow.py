"""What is known of each value's sizes during one pass over the run at the export's size."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxscope.repair.unfreezing.factors import (
    Factor,
    Reading,
    Roots,
    Size,
    Spot,
    Where,
    exported,
    fixed,
    most_telling,
    moves,
    roots_of,
    spot_of,
    varies,
)
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_MOST_ITEMS = 16


def is_list_of_sizes(value: Value | None) -> bool:
    if value is None or not value.is_tensor or len(value.shape) > 1:
        return False
    return value.dtype.kind in "iu" and sum(value.shape) <= _MOST_ITEMS


@dataclass
class Flow:
    trace: Trace
    picks: Mapping[Hashable, int]  # where several readings are possible, those other than the likeliest
    tied: dict[Spot, Size]  # constants that must equal a moving size; kept from pass to pass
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
        return [self._suspect(step, slot, "axis", at, size) for at, size in enumerate(value.shape)]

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
            size if varies(size) else self._suspect(step, slot, "item", at, exported(size))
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
        for size in sizes:
            if (spot := spot_of(size)) and moves(best) and exported(size) == exported(best):
                self.tied.setdefault(spot, best)
        return best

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

    def _suspect(self, step: Step, slot: int, where: Where, at: int, size: int) -> Size:
        spot = Spot(step.spec.id, slot, where, at)
        return self.tied.get(spot, (Factor(size, spot),))
