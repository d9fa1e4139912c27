"""Operators on sequences. A sequence has one axis, its length."""

from onnxscope.base import words
from onnxscope.operators.call import Call, Dims, dims_of, element_of, shape_of
from onnxscope.operators.indexing import in_range
from onnxscope.operators.reshaping import joined
from onnxscope.operators.slicing import add_up
from onnxscope.operators.terms import Term, divided
from onnxscope.trace.steps import Value


@shape_of("SequenceEmpty SequenceConstruct")
def construct(call: Call) -> Dims:
    return [Term(len(call.slots), note="the sequence begins with that many tensors")]


@shape_of("SequenceInsert")
def insert(call: Call) -> Dims:
    length = call.size(0, 0)
    if call.has(2):
        position = call.number(2)
        too_low, too_high = call.violates(position + length, ">=", 0), call.violates(position, "<=", length)
        if too_low or too_high:
            has = words.count(length.number, "entry", "entries")
            text = f"cannot insert at position {position.number} of a sequence with {has}"
            call.add_conflict("index", text, position, length)
    return [length + 1]


@shape_of("SequenceErase")
def erase(call: Call) -> Dims:
    if call.has(1):
        in_range(call, 1, call.size(0, 0), "the sequence")
    return [call.size(0, 0) - 1]


@shape_of("SequenceMap")
def mapped(call: Call) -> Dims:
    return call.shape(0)


def _chosen(call: Call) -> Value:
    """The tensor that SequenceAt takes."""
    length, index = call.size(0, 0), call.pin(call.number(1))
    call.expect(length.number, "a sequence with a tensor")
    if index < 0:
        call.pin(length)
    return call.item(call.value(0), index % length.number)


@shape_of("SequenceAt")
def at(call: Call) -> Dims:
    in_range(call, 1, call.size(0, 0), "the sequence")
    item = _chosen(call)
    return [size.but(also=tuple(call.element(1).operands)) for size in dims_of(item)]


@element_of("SequenceAt")
def at_element(call: Call, position: tuple[int, ...], slot: int) -> Term | None:
    item = _chosen(call)
    return call.element_in(item, position)


@shape_of("ConcatFromSequence")
def concat_from_sequence(call: Call) -> Dims:
    (length,), stacking = call.shape(0, 1), call.attribute("new_axis", 0)
    if call.violates(length, ">=", 1):
        call.add_conflict("size", "got a sequence with no tensors", length)
    call.expect(length.number, "a sequence with a tensor")
    call.branch("pinned", length, "==", length.number, binding=not stacking)
    parts = [dims_of(call.item(call.value(0), index)) for index in range(length.number)]
    axis = call.axis(call.attribute("axis"), len(parts[0]) + stacking)
    dims = joined(call, parts, axis, bool(stacking))
    return [*dims[:axis], length, *dims[axis:]] if stacking else dims


def _chunks(call: Call) -> tuple[int, Term | None]:
    """The axis, and the one length of all chunks unless each has its own."""
    axis = call.axis(call.attribute("axis", 0), len(call.shape(0)))
    if not call.has(1):
        return axis, Term(1)
    return axis, None if call.shape(1) else call.number(1)


@shape_of("SplitToSequence")
def split_to_sequence(call: Call) -> Dims:
    axis, chunk = _chunks(call)
    if chunk is None:
        add_up(call, axis, call.numbers(1))
        return call.shape(1)
    return [divided(call.shape(0)[axis], call.at_least(chunk, 1, "the length of a chunk"), "ceil")]


def chunk_shape(call: Call, index: int) -> Dims:
    """The shape of one tensor that SplitToSequence made."""
    dims, (axis, chunk) = call.shape(0), _chunks(call)
    if chunk is None:
        dims[axis] = call.element(1, index)
    elif not call.has(1) and not call.attribute("keepdims", 1):
        del dims[axis]
    elif not call.branch("fits", rest := dims[axis] - chunk * index, ">=", chunk):
        dims[axis] = rest.but(effect="clamped", before=dims[axis], note="the last chunk gets what is left")
    else:
        dims[axis] = chunk
    return dims
