"""Say in words what a number means that was counted or searched for in data."""

import math
from dataclasses import dataclass

import numpy as np

from onnxscope.base import words
from onnxscope.model import passing
from onnxscope.operators.arithmetic import reduced_axes
from onnxscope.operators.names import known_name
from onnxscope.operators.selection import MIRRORED, TESTS
from onnxscope.operators.terms import Ref
from onnxscope.provenance.links import Provenance
from onnxscope.trace.steps import Step, Value

_KEEPING_ORDER = passing.CASTING | {"Identity"}
_SUMS = ("CumSum", "ReduceSum")
_EXTREMES = {"ArgMax": "largest", "ArgMin": "smallest", "ReduceMax": "largest", "ReduceMin": "smallest"}


@dataclass(frozen=True)
class Meaning:
    name: str  # such as "the number of elements of scores above 0.5"
    fact: str  # a clause that gives its number, such as "no element of scores is above 0.5"
    is_about_test: bool = True  # or else about the numbers themselves


@dataclass(frozen=True)
class _Test:
    """A comparison of each element of a tensor."""

    tested: Value
    condition: str  # such as "above 0.5"

    def holds_for(self, count: int, subject: str) -> str:
        if count > 1:
            return f"{count:,} elements of {subject} are {self.condition}"
        verb = f"is {self.condition}".replace("is equal to", "equals", 1)
        return f"{'one' if count else 'no'} element of {subject} {verb}"


def of(provenance: Provenance, ref: Ref) -> Meaning | None:
    """For a number where it was computed. None if there are no better words than its formula."""
    step = ref.value.step
    if step is None or ref.value.role != "result" or not step.inputs or step.inputs[0].is_empty:
        return None
    kind = step.spec.kind
    if ref.kind == "axis" and kind == "NonZero" and ref.at == 1:
        test = _test_behind(provenance, step.inputs[0])
        return _count(test, known_name(test.tested), ref.value.shape[1]) if test else None
    if ref.kind == "element" and kind in (*_SUMS, *_EXTREMES):
        return _reduced(provenance, step, ref)
    return None


def _count(test: _Test, subject: str, count: int) -> Meaning:
    condition = f"that are {test.condition}" if test.condition.startswith(("not", "at ")) else test.condition
    return Meaning(f"the number of elements of {subject} {condition}", test.holds_for(count, subject))


def _reduced(provenance: Provenance, step: Step, ref: Ref) -> Meaning | None:
    operand, number = step.inputs[0], provenance.link(ref).number
    index = _reduced_part(provenance, step, ref)
    if index is None:
        return None
    test = _test_behind(provenance, operand)
    if test and (subject := _subject(test.tested, operand, index)):
        passing = int(np.count_nonzero(provenance.read(operand)[index]))
        if step.op in _SUMS and passing == number:
            return _count(test, subject, passing)
        if step.op == "ArgMax":
            return _search(step, test, subject, number if passing else None)
        if step.op == "ReduceMax":
            name = f"whether any element of {subject} is {test.condition}"
            return Meaning(name, test.holds_for(passing, subject))
    subject = _subject(_before_casts(operand), operand, index)
    if not subject or provenance.link(ref).kind != "data":  # a few sizes read better as a formula
        return None
    name = f"the sum of {subject}"
    if step.op in _EXTREMES:
        extreme = f"the {_EXTREMES[step.op]} element of {subject}"
        name = f"the position of {extreme}" if step.op.startswith("Arg") else extreme
    return Meaning(name, f"{name} is {words.number(number)}", is_about_test=False)


def _search(step: Step, test: _Test, subject: str, position: int | None) -> Meaning:
    which = "last" if step.spec.attribute("select_last_index", 0) else "first"
    name = f"the position of the {which} element of {subject} that is {test.condition}"
    if position is None:
        return Meaning(name, f"{test.holds_for(0, subject)}, so ArgMax falls back on the {which} position")
    return Meaning(name, f"the {which} element of {subject} that is {test.condition} is at {position}")


def _reduced_part(provenance: Provenance, step: Step, ref: Ref) -> tuple[int | slice, ...] | None:
    """The index of the operand's elements that went into one element of the result."""
    position = [int(at) for at in np.unravel_index(ref.at, ref.value.shape)] if ref.value.shape else []
    if step.op == "CumSum":
        if step.spec.attribute("exclusive", 0) or step.spec.attribute("reverse", 0) or not position:
            return None
        summed = provenance.read(step.inputs[1]).item() % len(position)
        return tuple(slice(at + 1) if axis == summed else at for axis, at in enumerate(position))
    if provenance.predict(step).outcome != "answered":
        return None
    axes = reduced_axes(provenance.call(step))
    if not axes:
        return None
    if not step.spec.attribute("keepdims", 1):
        for axis in sorted(axes):
            position.insert(axis, 0)
    return tuple(slice(None) if axis in axes else at for axis, at in enumerate(position))


def _subject(source: Value, operand: Value, index: tuple[int | slice, ...]) -> str:
    """Such as `ids` or `ids[1,:]`. Empty where the operand's index means nothing in the source."""
    taken = [
        1 if isinstance(at, int) else at.stop or size for size, at in zip(operand.shape, index, strict=True)
    ]
    if math.prod(taken) == operand.content.count:
        return known_name(source)
    if source.shape != operand.shape or not _lines_up(source, operand):
        return ""
    return source.name + words.brackets(at if isinstance(at, int) else f":{at.stop or ''}" for at in index)


def _lines_up(source: Value, value: Value) -> bool:
    """Whether a value is made from the source element by element, with nothing rearranged."""
    if value is source:
        return True
    step = value.step
    if step is None or step.spec.kind not in (*_KEEPING_ORDER, *TESTS, "Not"):
        return False
    return any(_lines_up(source, operand) for operand in step.inputs)


def _before_casts(value: Value) -> Value:
    """Look through the casts that change no number."""
    while value.step and value.role == "result" and value.step.spec.kind in _KEEPING_ORDER:
        if not np.can_cast(value.step.inputs[0].dtype, value.dtype):
            break
        value = value.step.inputs[0]
    return value


def _test_behind(provenance: Provenance, mask: Value) -> _Test | None:
    """The comparison with one number that a mask holds the results of."""
    negated = False
    while True:
        if mask.role == "alias":
            mask = mask.sources[0]
        elif mask.step and mask.step.spec.kind in (*passing.REARRANGING, *_KEEPING_ORDER, "Not"):
            negated ^= mask.step.op == "Not"
            mask = mask.step.inputs[0]
        else:
            break
    if mask.step is None or mask.step.spec.kind not in TESTS:
        return None
    relation, (tested, bound) = TESTS[mask.step.op], mask.step.inputs
    if bound.content.count > 1 or tested.is_literal:
        tested, bound, relation = bound, tested, MIRRORED.get(relation, relation)
    if bound.content.count != 1 or bound.dtype == object:
        return None
    limit = words.number(provenance.read(bound).item())
    return _Test(_before_casts(tested), f"{'not ' * negated}{relation} {limit}")
