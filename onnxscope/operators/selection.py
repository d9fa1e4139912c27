"""Operators whose result is as long as the data makes it. They say what was selected, and by what test."""

import numpy as np

from onnxscope.base import words
from onnxscope.base.tensors import as_numbers
from onnxscope.model import passing
from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.names import known_name
from onnxscope.operators.terms import Term, product
from onnxscope.trace.steps import Value

_PASSING = passing.REARRANGING | {"Cast", "Expand"}
TESTS = {
    "Greater": "above",
    "GreaterOrEqual": "at least",
    "Less": "below",
    "LessOrEqual": "at most",
    "Equal": "equal to",
}
MIRRORED = {"above": "below", "below": "above", "at least": "at most", "at most": "at least"}
_NEGATED = {"above": "at most", "at least": "below", "below": "at least", "at most": "above"}


def _maker(value: Value) -> Value:
    """Look through borders and through nodes that only rearrange a mask."""
    while True:
        if value.role == "alias":
            value = value.sources[0]
        elif value.step and value.step.spec.kind in _PASSING and value.step.inputs[0].dtype == bool:
            value = value.step.inputs[0]
        else:
            return value


def _none_passes(call: Call, mask: Value, depth: int = 0) -> str:
    """Why a mask has no true element."""
    mask = _maker(mask)
    step, op = mask.step, mask.step.spec.kind if mask.step else ""
    if step and op == "And" and depth < 8:
        if never := next((side for side in step.inputs if not call.read(side).any()), None):
            return _none_passes(call, never, depth + 1)
        return f"no element passes both tests of {step.title}"
    negated = False
    if step and op == "Not" and (inner := _maker(step.inputs[0]).step) and inner.spec.kind in TESTS:
        step, op, negated = inner, inner.op, True
    if not step or op not in TESTS or any(value.dtype == object for value in step.inputs):
        return f"every element of {mask.name} is {'false' if mask.dtype == bool else '0'}"
    test, (tested, bound) = TESTS[op], step.inputs
    if call.read(tested).size == 1 and (call.read(bound).size > 1 or tested.is_literal):
        tested, bound, test = bound, tested, MIRRORED.get(test, test)
    numbers, limits = as_numbers(call.read(tested)), as_numbers(call.read(bound))
    limit = words.number(limits.item()) if limits.size == 1 else bound.name
    if negated and op == "Equal":
        return f"every element of {known_name(tested)} is {limit}"
    test = _NEGATED[test] if negated else test
    numbers = numbers[~np.isnan(numbers)]
    if not numbers.size:
        return f"every element of {known_name(tested)} is NaN"
    low, high = words.number(numbers.min().item()), words.number(numbers.max().item())
    nearest = f"the largest is {high}" if test in ("above", "at least") else f"the smallest is {low}"
    if op == "Equal":
        nearest = f"they run from {low} to {high}"
    return f"no element of {known_name(tested)} is {test} {limit}; {nearest}"


def _selected(call: Call, slot: int, number: int) -> Term:
    mask = call.value(slot)
    if mask.is_empty:
        note = "there is nothing to select from"
    elif number:
        note = f"it selects {number:,} of the {call.array(slot).size:,} elements"
    else:
        note = _none_passes(call, mask)
    return call.decided_by_data(number, note, slot)


@shape_of("NonZero")
def non_zero(call: Call) -> Dims:
    rank = (call.recorded() or [len(call.shape(0))])[0]  # for a scalar, runtimes differ
    count = _selected(call, 0, int(np.count_nonzero(call.array(0))))
    return [Term(rank, note="it has one row for each axis"), count]


def _optional_axis(call: Call) -> int | None:
    axis = call.attribute("axis")
    return None if axis is None else call.axis(axis, len(call.shape(0)))


@shape_of("Compress")
def compress(call: Call) -> Dims:
    dims, axis = call.shape(0), _optional_axis(call)
    call.expect(call.shape(1), "a condition with an axis")
    length = call.array(0).size if axis is None else dims[axis].number
    kept = _selected(call, 1, int(np.count_nonzero(call.array(1)[:length])))
    if not length:
        kept = call.decided_by_data(0, "there is nothing to select from", 0)
    if axis is None:
        return [kept]
    dims[axis] = kept
    return dims


@shape_of("NonMaxSuppression")
def non_max_suppression(call: Call) -> Dims:
    call.agree(call.size(0, 1), call.size(1, 2), "got {0} boxes and {1} scores")
    kept, most = (call.recorded() or [0])[0], call.numbers(2)
    if kept or call.value(1).is_empty:
        note = f"it keeps {kept:,} of {call.value(0).shape[1]:,} boxes"
    elif not most or most[0].number <= 0:
        made = call.decided_by_data(0, "max_output_boxes_per_class is 0", 1)
        return [made.but(named=tuple(("max_output_boxes_per_class", m) for m in most)), Term(3)]
    else:
        threshold = words.number(call.element(4).number) if call.has(4) else "-inf"
        note = f"no score is above {threshold}; the largest is {words.number(call.array(1).max().item())}"
    return [call.decided_by_data(kept, note, *call.slots), Term(3)]


@shape_of("Unique")
def unique(call: Call) -> tuple[Dims, ...]:
    dims, axis = call.shape(0), _optional_axis(call)
    data = call.array(0)
    entries = (
        data.flat if axis is None else (tuple(part.flat) for part in np.moveaxis(data, axis, 0)[:, None])
    )
    number = len(set(entries))
    note = f"its input has {words.count(number, 'distinct entry', 'distinct entries')}"
    distinct = call.decided_by_data(number, note, 0)
    if axis is None:
        return [distinct], [distinct], [product(dims)], [distinct]
    length, dims[axis] = dims[axis], distinct
    return dims, [distinct], [length], [distinct]


@shape_of("StringNormalizer StringSplit TfIdfVectorizer ImageDecoder com.microsoft::Tokenizer")
def from_text(call: Call) -> tuple[Dims, ...]:
    """The leading axes are kept, and the content decides the rest."""
    dims, recorded = call.shape(0), call.recorded() or ()
    kept = {"StringSplit": dims, "Tokenizer": dims, "ImageDecoder": []}.get(call.op, dims[:-1])
    note = "the content of its input decides"
    rest = [call.decided_by_data(size, note, 0) for size in recorded[len(kept) :]]
    return kept + rest, dims
