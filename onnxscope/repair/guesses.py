"""Sizes and values that might work, by a fault's formulas or by rules of thumb."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from onnxscope.diagnosis.symptoms.silent import broadcast_axes
from onnxscope.inputs.resizing import size_of
from onnxscope.provenance.solve import Formula
from onnxscope.provenance.terms import Term
from onnxscope.repair.candidates import Candidate, sized, swapped, turn
from onnxscope.repair.fault import Fault

Demand = tuple[list[Term], Callable[..., bool]]  # some numbers, and what they must satisfy

_MOST_PAIRS = 6
_STRIDES = (2, 4, 8, 16, 32, 64)
_FACTORS = (2.0, 0.5, 4.0, 0.25, 16.0, -1.0)


def calculated(fault: Fault) -> Iterator[Candidate]:
    """The nearest numbers that get past the failing node, by the formulas of this run."""
    for terms, accept in _demands(fault):
        for formula in Formula.all_of(fault.provenance, terms):
            numbers = [formula.nearest(accept, direction) for direction in (1, -1)]
            found = sorted((n for n in numbers if n is not None), key=lambda n: abs(n - formula.given))
            for knob in fault.all_knobs.turning(formula.leaves[0])[:3]:
                yield from filter(None, (turn(knob, fault.feeds, number) for number in found))


def _demands(fault: Fault) -> Iterator[Demand]:
    conflict = fault.conflict
    if conflict and conflict.right and conflict.kind == "mismatch":
        yield from _demanding(conflict.left, conflict.right, conflict.holds)
    elif conflict and conflict.right and conflict.kind == "index":
        yield [conflict.left, conflict.right], lambda index, rows: -rows <= index < rows
    elif conflict and conflict.kind != "rank":
        yield [conflict.left, Term(0)], operator.gt
    for root in fault.finding.roots[:1] if fault.finding.births or fault.finding.kind == "non-finite" else ():
        yield [fault.provenance.link(root), Term(0)], operator.gt
    if fault.step and not fault.step.failure and fault.finding.kind == "shape-mismatch":
        for axis, size in broadcast_axes(fault.step):
            yield from _demanding(Term(1, ref=axis), Term(size), operator.eq)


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
    arrays = {name: a for name, a in fault.feeds.items() if isinstance(a, np.ndarray)}
    pairs = [
        (one, other)
        for (one, a), (other, b) in combinations(list(arrays.items())[:16], 2)
        if (a.dtype, a.ndim) == (b.dtype, b.ndim) and a.shape != b.shape
        if {one, other} & set(fault.finding.inputs)
    ]
    yield from (swapped(fault.feeds, *pair) for pair in pairs[:_MOST_PAIRS])


def rounded(fault: Fault) -> Iterator[Candidate]:
    """Round every side of an image up to a usual stride, since each may be wrong in its own way."""
    sides = [axis for axis in fault.all_knobs.free if axis.at and axis.feed in fault.finding.inputs]
    for stride in _STRIDES if len(sides) > 1 else ():
        sides_and_kin = [axis for side in sides for axis in fault.all_knobs.sizing(side)[0].axes]
        sizes = {axis: -(-size_of(fault.feeds, axis) // stride) * stride for axis in sides_and_kin}
        for candidate in sized(fault.feeds, sizes):
            yield replace(candidate, remark=f"which are multiples of {stride}")


def scaled(fault: Fault) -> Iterator[Candidate]:
    """Other data, so that something passes a threshold."""
    names = dict.fromkeys(ref.value.name for ref in fault.deciding if ref.kind != "axis")
    for factor in _FACTORS:
        for name in filter(fault.is_float, names):
            with np.errstate(over="ignore"):
                scaled = np.asarray(fault.feeds[name] * factor, fault.feeds[name].dtype)
            yield Candidate(fault.feeds | {name: scaled}, (f"multiply {name} by {factor:g}",))


def _demanding(left: Term, right: Term, holds: Callable[..., bool]) -> Iterator[Demand]:
    """Far away, leaps miss the few numbers where two sides are equal, and find where one overtakes."""
    yield [left, right], holds
    if holds is operator.eq:
        yield [left, right], operator.ge if left.number < right.number else operator.le


def _like(given: int, have: int, want: int) -> list[int]:
    """What a number would have to be to turn `have` into `want`, if `have` follows it simply."""
    by_ratio = [given * want // have] if have and given * want % have == 0 else []
    return [want, given + want - have, *by_ratio]
