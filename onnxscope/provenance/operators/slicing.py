"""Operators that cut a stretch out of an axis, or add one."""

import operator

from onnxscope import words
from onnxscope.provenance.call import Call, Dims, element_at, element_of, multiple, shape_of
from onnxscope.provenance.terms import Term, divided, exactly, greatest, least, not_negative, total

_OPEN_END = 2**31 - 1  # exporters write "to the end" as a number at least this large


def _bounds(call: Call) -> dict[int, tuple[Term, Term, Term]]:
    starts, ends = call.numbers(1, "starts"), call.numbers(2, "ends")
    axes = call.axes(3, len(call.shape(0))) or list(range(len(starts)))
    steps = call.numbers(4) or [Term(1)] * len(starts)
    for slot in (2, 3, 4):
        if call.has(slot):
            call.agree(call.shape(slot)[0], call.shape(1)[0], "got {0} ends, axes or steps for {1} starts")
    return dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))


def _place(word: str, bound: Term, size: Term, low: int, high: Term, notes: list[str]) -> tuple[Term, bool]:
    """Where a start or an end falls on the axis, and whether it had to be moved onto the axis."""
    if abs(bound.number) >= _OPEN_END:
        return high if bound.number > 0 else Term(low), False
    placed = bound
    if bound.number < 0:
        placed = bound + size
        notes.append(f"{word} {bound.number} counts from the end, so it is {placed.number}")
    if placed.number > high.number:
        notes.append(f"{word} {placed.number} is past the end of the axis, so it is cut to {high.number}")
        return least(placed, high), True
    if placed.number < low:
        notes[-1] += ", before the axis begins"
        return greatest(placed, low), True
    return placed, False


def _sliced(size: Term, start: Term, end: Term, step: Term) -> tuple[Term, int]:
    """The new length, and the first position that is taken."""
    notes: list[str] = []
    forward = step.number > 0
    if abs(end.number) >= _OPEN_END and end.number > 0 and not forward:
        end = end.but(number=-end.number)  # ONNX Runtime reads this, too, as "to the far end"
    first, moved = _place("start", start, size, 0, size if forward else size - 1, notes)
    last, cut = _place("end", end, size, 0 if forward else -1, size if forward else size - 1, notes)
    span = (
        last - (first if first.number else 0) if forward else first + 1 if last.number < 0 else first - last
    )
    if size.number == 0:
        return size, 0
    stride = abs(step.number)
    length = divided(not_negative(span), step if forward and stride > 1 else stride, "ceil")
    if not length.number and forward and first.number == size.number:
        notes = [
            f"start {start.number} is {'past' if moved else 'at'} the end of the axis, so nothing is left"
        ]
    elif not length.number:
        notes.append(
            f"from {first.number} {'up' if forward else 'down'} to {last.number} selects nothing"
            if last.number != first.number
            else f"start and end are both {first.number}, which selects nothing"
        )
    else:
        notes.append(
            f"it keeps {first.number} to {last.number}"
            + (f" in steps of {step.number}" if step.number != 1 else "")
        )
    named = tuple(
        (word, bound) for word, bound in (("start", start), ("end", end)) if abs(bound.number) < _OPEN_END
    )
    if length.number == size.number and not (cut or moved) and abs(end.number) >= _OPEN_END:
        return size.but(also=tuple(start.operands)), first.number
    effect = "clamped" if cut or moved else "rounded" if size.number % stride else "changed"
    note = "; ".join(notes)
    return length.but(how="computed", note=note, effect=effect, before=size, named=named), first.number


@shape_of("Slice")
def slice_shape(call: Call) -> Dims:
    dims = call.shape(0)
    for axis, (start, end, step) in _bounds(call).items():
        if step.number == 0:
            call.object("size", "got 0 as its step", step)
        dims[axis] = _sliced(dims[axis], start, end, step)[0]
    return dims


@element_of("Slice")
def slice_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    source, also = list(position), []
    for axis, (start, end, step) in _bounds(call).items():
        source[axis] = _sliced(call.shape(0)[axis], start, end, step)[1] + position[axis] * step.number
        also += start.operands
    return element_at(call, 0, source).but(also=tuple(also))


def _split_sizes(call: Call) -> tuple[int, Dims]:
    dims = call.shape(0)
    axis = call.axis(call.attribute("axis", 0), len(dims))
    whole, parts = dims[axis], len(call.step.spec.outputs)
    if sizes := call.numbers(1, "split"):
        for size in sizes:
            call.at_least(size, 0, "the length of a part")
        call.agree(
            whole, total(sizes), f"splits axis {axis}, which has {{0}}, into parts that add up to {{1}}"
        )
        inherits = tuple(whole.operands) if whole.number == 0 else ()
        note = f"the parts are given as {words.brackets(size.number for size in sizes[:8])}"
        return axis, [
            s.but(how="computed", note=note, named=(("length", s),), inherits=inherits, before=whole)
            for s in sizes
        ]
    if whole.number % parts == 0:
        return axis, [exactly(whole, parts)] * parts
    note = f"{whole.number} does not split evenly in {parts}"
    each = divided(whole, parts, "ceil").but(effect="rounded", before=whole, note=note)
    rest = (whole - each * (parts - 1)).but(
        effect="rounded", before=whole, note=f"{note}; the last part gets the rest"
    )
    if call.attribute("num_outputs") is None or rest.number < 0:
        call.object(
            "mismatch",
            f"cannot split axis {axis}, which has {whole.number}, in {parts} parts",
            whole,
            parts,
            multiple,
        )
    return axis, [each] * (parts - 1) + [rest]


@shape_of("Split")
def split_shape(call: Call) -> tuple[Dims, ...]:
    dims, (axis, sizes) = call.shape(0), _split_sizes(call)
    return tuple([*dims[:axis], size, *dims[axis + 1 :]] for size in sizes)


@element_of("Split")
def split_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    source, (axis, sizes) = list(position), _split_sizes(call)
    source[axis] += sum(size.number for size in sizes[:slot])
    return element_at(call, 0, source)


@shape_of("Pad")
def pad(call: Call) -> Dims:
    dims, pads = call.shape(0), call.numbers(1, "pads") or call.numbers(1, "paddings")
    axes = call.axes(3, len(dims)) or list(range(len(dims)))
    if call.has(1):
        call.agree(
            call.shape(1)[0], 2 * len(axes), f"got {{0}} amounts of padding, and {len(axes)} axes need {{1}}"
        )
    mode = call.attribute("mode", "constant")
    for axis, front, back in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        size = dims[axis]
        if front.number or back.number:
            cropped = "negative padding cuts the axis" if min(front.number, back.number) < 0 else ""
            named = tuple(
                (word, amount)
                for word, amount in (("padding in front", front), ("padding behind", back))
                if amount.number
            )
            made = total([size, *(amount for _, amount in named)]).but(
                effect="changed", before=size, note=cropped, named=named
            )
            dims[axis] = call.at_least(made, 0, f"the new length of axis {axis}")
            widest = max(front, back, key=lambda amount: amount.number)
            if (
                call.step.error
                and mode != "constant"
                and (not size.number or (mode == "reflect" and widest.number >= size.number))
            ):
                text = f"cannot pad axis {axis}, which has {size.number}, by {widest.number} in {mode} mode"
                call.object("mismatch", text, size, widest, operator.gt)
    return dims


@shape_of("CenterCropPad")
def center_crop_pad(call: Call) -> Dims:
    dims = call.shape(0)
    for axis, size in zip(call.attribute("axes") or range(len(dims)), call.numbers(1), strict=True):
        dims[axis] = size
    return dims


@shape_of("TopK")
def top_k(call: Call) -> Dims:
    dims, (k,) = call.shape(0), call.numbers(1, "k")
    axis = call.axis(call.attribute("axis", -1), len(dims))
    if k.number > dims[axis].number:
        call.object(
            "mismatch",
            f"wants the best {k.number}, and axis {axis} has only {dims[axis].number}",
            dims[axis],
            k,
            operator.ge,
        )
    inherits = tuple(dims[axis].operands) if dims[axis].number == 0 else ()
    made = k.but(
        how="computed", note=f"it keeps the best k, and k is {k.number}", named=(("k", k),), before=dims[axis]
    )
    dims[axis] = call.at_least(made.but(inherits=inherits), 0, "k")
    return dims
