"""Operators that cut a stretch out of an axis, or add one."""

import operator
from typing import NamedTuple

from onnxscope.base import words
from onnxscope.operators.call import Call, Dims, element_at, element_of, shape_of
from onnxscope.operators.terms import Effect, Term, divided, exactly, greatest, least, multiple, total

_OPEN_END = 2**31 - 1  # exporters write "to the end" as a number at least this large


class _Placed(NamedTuple):
    position: Term
    clamped: bool  # whether it had to be moved onto the axis
    notes: list[str]


def _bounds(call: Call) -> dict[int, tuple[Term, Term, Term]]:
    starts, ends = call.numbers(1, "starts"), call.numbers(2, "ends")
    rank = len(call.shape(0))
    axes = call.axes(3, rank) or [call.axis(axis, rank) for axis in range(len(starts))]
    steps = call.numbers(4) or [Term(1)] * len(starts)
    for slot in (2, 3, 4):
        if call.has(slot):
            call.agree(call.size(slot, 0), call.size(1, 0), "got {0} ends, axes or steps for {1} starts")
    call.expect(len(starts) == len(ends) == len(axes) == len(steps), "as many ends, axes and steps as starts")
    return dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))


def _place(call: Call, word: str, bound: Term, size: Term, low: int, high: Term) -> _Placed:
    """Where a start or an end falls on the axis."""
    if call.branch("open-end", bound, ">=", _OPEN_END):
        return _Placed(high, False, [])
    if call.branch("open-end", bound, "<=", -_OPEN_END):
        return _Placed(Term(low), False, [])
    placed, notes = bound, []
    if call.branch("from-end", bound, "<", 0):
        placed = bound + size
        notes.append(f"{word} {bound.number} counts from the end, so it is {placed.number}")
    if call.branch("clamped", placed, ">", high):
        notes.append(f"{word} {placed.number} is past the end of the axis, so it is cut to {high.number}")
        return _Placed(least(placed, high), True, notes)
    if notes and call.branch("clamped", placed, "<", low):
        return _Placed(greatest(placed, low), True, [f"{notes[0]}, before the axis begins"])
    return _Placed(placed, False, notes)


def _span(call: Call, first: Term, last: Term, forward: bool) -> Term:
    """The distance from the first position to the last, without terms that add nothing."""
    if forward:
        return last if call.branch("zero", first, "==", 0, binding=first.number == 0) else last - first
    return first + 1 if call.branch("clamped", last, "<", 0) else first - last


def _slice_note(size: Term, start: Term, step: Term, first: _Placed, last: _Placed, length: int) -> str:
    begin, stop, forward = first.position.number, last.position.number, step.number > 0
    if length:
        result = f"it keeps {begin} to {stop}" + (f" in steps of {step.number}" if step.number != 1 else "")
    elif forward and begin == size.number:
        where = "past" if first.clamped else "at"
        return f"start {start.number} is {where} the end of the axis, so nothing is left"
    elif begin == stop:
        result = f"start and end are both {begin}, which selects nothing"
    else:
        result = f"from {begin} {'up' if forward else 'down'} to {stop} selects nothing"
    return "; ".join([*first.notes, *last.notes, result])


def _sliced(call: Call, size: Term, start: Term, end: Term, step: Term) -> tuple[Term, Term]:
    """The new length, and the first position that is taken."""
    forward = call.branch("direction", step, ">", 0)
    if not forward and call.branch("open-end", end, ">=", _OPEN_END):
        end = Term(-end.number)  # ONNX Runtime reads this, too, as "to the far end"
    if call.branch("zero", size, "==", 0):
        return size, Term(0)
    high = size if forward else size - 1
    first = _place(call, "start", start, size, 0, high)
    last = _place(call, "end", end, size, 0 if forward else -1, high)
    span = call.not_negative(_span(call, first.position, last.position, forward))
    length = divided(span, step if step.number > 1 else abs(call.pin(step)), "ceil")
    clamped = first.clamped or last.clamped
    if length.number == size.number and not clamped and abs(end.number) >= _OPEN_END:
        call.branch("pinned", length, "==", size)
        return size.but(also=tuple(start.operands)), first.position
    bounds = (("start", start), ("end", end))
    named = tuple((word, bound) for word, bound in bounds if abs(bound.number) < _OPEN_END)
    effect: Effect = "rounded" if size.number % step.number else "changed"
    note = _slice_note(size, start, step, first, last, length.number)
    made = length.but(
        how="computed", note=note, effect="clamped" if clamped else effect, before=size, named=named
    )
    return made, first.position


@shape_of("Slice")
def slice_shape(call: Call) -> Dims:
    dims = call.shape(0)
    for axis, (start, end, step) in _bounds(call).items():
        if call.violates(step, "!=", 0):
            call.add_conflict("size", "got 0 as its step", step)
        with call.for_axis(axis):
            dims[axis] = _sliced(call, dims[axis], start, end, step)[0]
    return dims


@element_of("Slice")
def slice_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    source, also = list(position), []
    for axis, (start, end, step) in _bounds(call).items():
        first = _sliced(call, call.size(0, axis), start, end, step)[1]
        source[axis] = call.pin(first + step * position[axis])
        also += start.operands
    return element_at(call, 0, source).but(also=tuple(also))


def add_up(call: Call, axis: int, sizes: Dims) -> None:
    """Require the lengths of the parts to make up the axis that is split."""
    parts = total(call.at_least(size, 0, "the length of a part") for size in sizes)
    text = f"splits axis {axis}, which has {{0}}, into parts that add up to {{1}}"
    call.agree(call.size(0, axis), parts, text)


def _split_sizes(call: Call) -> tuple[int, Dims]:
    dims = call.shape(0)
    axis = call.axis(call.attribute("axis", 0), len(dims))
    whole, parts = dims[axis], len(call.step.spec.outputs)
    if sizes := call.numbers(1, "split"):
        add_up(call, axis, sizes)
        inherits = tuple(whole.operands) if whole.number == 0 else ()
        lengths = [str(size.number) for size in sizes]
        note = f"the parts are given as {words.brackets(words.abridged(lengths, 8, by=lengths))}"
        shared = {"how": "computed", "note": note, "inherits": inherits, "before": whole}
        return axis, [size.but(named=(("length", size),), **shared) for size in sizes]
    return axis, _equal_parts(call, axis, whole, parts)


def _equal_parts(call: Call, axis: int, whole: Term, parts: int) -> Dims:
    """With `num_outputs`, the last part may be shorter. Without it, the parts must be equal."""
    note = f"{whole.number} does not split evenly in {parts}"
    each = divided(whole, parts, "ceil").but(effect="rounded", before=whole, note=note)
    last_note = f"{note}; the last part gets the rest"
    rest = (whole - each * (parts - 1)).but(effect="rounded", before=whole, note=last_note)
    if call.attribute("num_outputs") is None:
        refused = call.violates(whole, "multiple-of", parts)
    else:
        refused = call.violates(rest, ">=", 0)
    if refused:
        text = f"cannot split axis {axis}, which has {whole.number}, in {parts} parts"
        call.add_conflict("mismatch", text, whole, parts, multiple)
    with call.for_axis(axis):
        if call.branch("exact", whole, "multiple-of", parts, binding=whole.number % parts == 0):
            return [exactly(whole, parts)] * parts
    return [each] * (parts - 1) + [rest]


@shape_of("Split")
def split_shape(call: Call) -> tuple[Dims, ...]:
    dims, (axis, sizes) = call.shape(0), _split_sizes(call)
    return tuple([*dims[:axis], size, *dims[axis + 1 :]] for size in sizes)


@element_of("Split")
def split_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    source, (axis, sizes) = list(position), _split_sizes(call)
    source[axis] += call.pin(total(sizes[:slot]))
    return element_at(call, 0, source)


@shape_of("Pad")
def pad(call: Call) -> Dims:
    dims, pads = call.shape(0), call.numbers(1, "pads") or call.numbers(1, "paddings")
    axes = call.axes(3, len(dims)) or list(range(len(dims)))
    if call.has(1):
        text = f"got {{0}} amounts of padding, and {len(axes)} axes need {{1}}"
        call.agree(call.size(1, 0), 2 * len(axes), text)
    call.expect(len(pads) == 2 * len(axes), "two amounts of padding for each axis")
    for axis, front, back in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        with call.for_axis(axis):
            dims[axis] = _padded(call, axis, dims[axis], front, back)
    return dims


def _padded(call: Call, axis: int, size: Term, front: Term, back: Term) -> Term:
    """One axis after padding. An amount of 0 is left out of the formula."""
    named = tuple(
        (word, amount)
        for word, amount in (("padding in front", front), ("padding behind", back))
        if not call.branch("zero", amount, "==", 0, binding=amount.number == 0)
    )
    if not named:
        return size
    note = "negative padding cuts the axis" if min(front.number, back.number) < 0 else ""
    amounts = [amount for _, amount in named]
    made = total([size, *amounts]).but(effect="changed", before=size, note=note, named=named)
    call.at_least(made, 0, f"the new length of axis {axis}")
    mode = call.attribute("mode", "constant")
    if mode != "constant":
        widest = front if call.branch("side", front, ">=", back, binding=False) else back
        empty = call.violates(size, ">", 0)
        narrowest = back if widest is front else front
        is_cut = call.branch("side", narrowest, "<", 0, binding=False)
        kept = size + narrowest if is_cut else size  # the kernel cuts before it mirrors
        mirrors = mode == "reflect" and call.branch("side", widest, ">", 0, binding=False)
        if (mirrors and call.violates(kept, ">", widest)) or empty:
            has = f"keeps {kept.number}" if is_cut else f"has {size.number}"
            text = f"cannot pad axis {axis}, which {has}, by {widest.number} in {mode} mode"
            call.add_conflict("mismatch", text, kept, widest, operator.gt)
    return made


@shape_of("CenterCropPad")
def center_crop_pad(call: Call) -> Dims:
    dims = call.shape(0)
    axes, sizes = call.attribute("axes") or range(len(dims)), call.numbers(1)
    call.expect(len(axes) == len(sizes), "a size for each axis")
    for axis, size in zip(axes, sizes, strict=True):
        dims[call.axis(axis, len(dims))] = size
    return dims


@shape_of("TopK")
def top_k(call: Call) -> Dims:
    dims, given = call.shape(0), call.numbers(1, "k")
    call.expect(len(given) == 1, "one k")
    k, axis = given[0], call.axis(call.attribute("axis", -1), len(dims))
    call.require(dims[axis], ">=", k, f"wants the best {{1}}, and axis {axis} has only {{0}}")
    inherits = tuple(dims[axis].operands) if dims[axis].number == 0 else ()
    note = f"it keeps the best k, and k is {k.number}"
    made = k.but(how="computed", note=note, named=(("k", k),), before=dims[axis], inherits=inherits)
    dims[axis] = call.at_least(made, 0, "k")
    return dims
