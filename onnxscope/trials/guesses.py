"""Sizes and values that might work, by the model's formulas or by rules of thumb."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from onnxscope.inputs.resizing import Axis, size_of
from onnxscope.inputs.swaps import swappable
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.nearest import nearest
from onnxscope.sizing.space import Space
from onnxscope.trials.candidates import Candidate, sized, swapped, turn
from onnxscope.trials.fault import Fault
from onnxscope.trials.knobs import ValueKnob

_MOST_PAIRS = 6
_FACTORS = (2.0, 0.5, 4.0, 0.25, 16.0, -1.0)


def calculated(fault: Fault, checkpoint: Callable[[], None]) -> Iterator[Candidate]:
    """The nearest sizes at which the formulas of the whole model see no fault."""
    if any(isinstance(knob, ValueKnob) for knob in fault.knobs[:1]):
        return  # a setting is easier to change than a size
    dimensions = Dimensions(fault.trace.model, fault.feeds, generated=False)
    point = nearest(Space(dimensions, checkpoint), dimensions.given) if dimensions.axes else None
    sizes = dimensions.sizes_at(point) if point else {}
    changed = {axis: size for axis, size in sizes.items() if size != size_of(fault.feeds, axis)}
    lead = next(iter(changed), None)
    for knob in fault.all_knobs.sizing(lead) if lead else ():  # with a knob, its neighbours are run too
        if lead and {axis: changed[lead] + offset for axis, offset in knob.offsets} == changed:
            yield from filter(None, [turn(knob, fault.feeds, changed[lead])])
            return
    yield from (
        replace(candidate, remark=_common_factor(fault, changed)) for candidate in sized(fault.feeds, changed)
    )


def _common_factor(fault: Fault, sizes: dict[Axis, int]) -> str:
    factor = math.gcd(*sizes.values())
    stride = factor & -factor  # the largest power of 2 in it
    return f"which are multiples of {stride}" if fault.finding.rule == "odd-size" and stride > 1 else ""


def guessed(fault: Fault) -> Iterator[Candidate]:
    """Where no formula holds: take the other side's number, its difference or its ratio."""
    conflict = fault.conflict
    if conflict and conflict.right and conflict.kind in ("mismatch", "index"):
        sides = conflict.left.number, conflict.right.number
        for knob in fault.knobs if all(isinstance(side, int) for side in sides) else ():
            numbers = [number for pair in (sides, sides[::-1]) for number in _like(knob.given, *pair)]
            numbers.sort(key=lambda number: abs(number - knob.given))
            yield from filter(None, (turn(knob, fault.feeds, number) for number in dict.fromkeys(numbers)))
    yield from _swaps(fault)


def _swaps(fault: Fault) -> Iterator[Candidate]:
    """Two feeds of one type and rank, which the declared shapes do not tell apart."""
    arrays = dict([(name, a) for name, a in fault.feeds.items() if isinstance(a, np.ndarray)][:16])
    pairs = [
        (one, other)
        for one, other in swappable(arrays)
        if arrays[one].ndim == arrays[other].ndim and arrays[one].shape != arrays[other].shape
        if {one, other} & set(fault.finding.inputs)
    ]
    yield from (swapped(fault.feeds, *pair) for pair in pairs[:_MOST_PAIRS])


def scaled(fault: Fault) -> Iterator[Candidate]:
    """Other data, so that something passes a threshold."""
    names = dict.fromkeys(ref.value.name for ref in fault.deciding if ref.kind != "axis")
    for factor in _FACTORS:
        for name in filter(fault.is_float, names):
            with np.errstate(over="ignore"):
                scaled = np.asarray(fault.feeds[name] * factor, fault.feeds[name].dtype)
            yield Candidate(fault.feeds | {name: scaled}, (f"multiply {name} by {factor:g}",))


def _like(given: int, have: int, want: int) -> list[int]:
    """What a number would have to be to turn `have` into `want`, if `have` follows it simply."""
    by_ratio = [given * want // have] if have and given * want % have == 0 else []
    return [want, given + want - have, *by_ratio]
