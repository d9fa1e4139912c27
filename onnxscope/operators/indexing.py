"""Operators that read or write at given indices."""

import numpy as np

from onnxscope.base import words
from onnxscope.operators.call import Call, Dims, element_at, element_of, shape_of
from onnxscope.operators.terms import Ref, Term, product, written


def in_range(
    call: Call,
    slot: int,
    size: Term,
    where: str,
    column: int | None = None,
    *,
    from_end: bool = True,
    ignored: int | None = None,
) -> None:
    """Require every index in an operand (or in one column of it) to lie on an axis.

    With `from_end`, a negative index counts from the end. The index `ignored` is never looked up.
    """
    if call.value(slot).is_empty:
        for length in call.shape(slot):
            call.branch("zero", length, "==", 0, binding=False)
        return
    low, high = call.extremes(slot, column)
    if_empty = product(call.shape(slot)), 0
    too_low = call.violates(low + size if from_end else low, ">=", 0, unless=if_empty)
    too_high = call.violates(high, "<", size, unless=if_empty)
    if not (too_low or too_high):
        return
    indices = call.array(slot)
    bad = (indices < (-size.number if from_end else 0)) | (indices >= size.number)
    if column is not None:
        bad &= np.arange(indices.shape[-1]) == column
    if not (bad := bad & (indices != ignored)).any():
        return
    worst = call.element(slot, int(np.where(bad, np.abs(indices.astype(float)), -1).argmax()))
    valid = f"0 to {size.number - 1}" if size.number else "none"
    entries = words.count(size.number, "entry", "entries")
    text = f"got the index {worst.number}, and {where} has {entries} ({valid})"
    if bad.sum() > 1:
        text += f"; it is the farthest of {int(bad.sum()):,} that are out of range"
    call.add_conflict("index", text, worst, size)


def _check(call: Call, axis: int, column: int | None = None) -> None:
    table = call.value(0)
    in_range(call, 1, call.size(0, axis), f"axis {axis} of {table.name} {table.label}", column)


def _axis(call: Call) -> int:
    return call.axis(call.attribute("axis", 0), len(call.shape(0)))


def _looked_up(call: Call, source: list[int], indices: Dims) -> Term:
    """The element at a position that the indices chose."""
    for index in indices:
        call.pin(index)
    source = [at + call.pin(size) if at < 0 else at for at, size in zip(source, call.shape(0), strict=True)]
    return element_at(call, 0, source).but(also=tuple(ref for index in indices for ref in index.operands))


@shape_of("Gather")
def gather(call: Call) -> Dims:
    dims, axis = call.shape(0), _axis(call)
    _check(call, axis)
    return [*dims[:axis], *call.shape(1), *dims[axis + 1 :]]


@element_of("Gather")
def gather_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    axis, rank = _axis(call), len(call.shape(1))
    index = element_at(call, 1, position[axis : axis + rank])
    return _looked_up(call, [*position[:axis], index.number, *position[axis + rank :]], [index])


def _fits_elsewhere(call: Call, axis: int) -> None:
    dims = call.shape(0)
    for other, (wanted, size) in enumerate(zip(call.shape(1, len(dims)), dims, strict=True)):
        if other != axis and call.violates(wanted, "<=", size):
            text = f"got indices with {wanted.number} on axis {other}, where its data has {size.number}"
            call.add_conflict("mismatch", text, wanted, size)


@shape_of("GatherElements")
def gather_elements(call: Call) -> Dims:
    _fits_elsewhere(call, _axis(call))
    _check(call, _axis(call))
    return call.shape(1)


@element_of("GatherElements")
def gather_elements_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    axis, index = _axis(call), element_at(call, 1, position)
    return _looked_up(call, [*position[:axis], index.number, *position[axis + 1 :]], [index])


def _addressed(call: Call, batch: int) -> Dims:
    """The shape of what a table of index tuples selects."""
    *outer, depth = call.shape(1, min_rank=1)
    call.expect(batch >= 0, "batch_dims of 0 or more")
    for column in range(call.pin(depth)):
        _check(call, batch + column, column)
    return [*outer, *call.shape(0)[batch + depth.number :]]


@shape_of("GatherND com.microsoft::GatherND")
def gather_nd(call: Call) -> Dims:
    shared = call.attribute("batch_dims", 0)
    result = _addressed(call, shared)
    with call.leniently():
        for axis, sizes in enumerate(zip(call.shape(0)[:shared], call.shape(1), strict=False)):
            call.agree(*sizes, f"got data with {{0}} on its batch axis {axis}, and indices with {{1}}")
    return result


@element_of("GatherND")
def gather_nd_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    *outer, depth = call.value(1).shape
    indices = [element_at(call, 1, [*position[: len(outer)], column]) for column in range(depth)]
    batch = position[: call.attribute("batch_dims", 0)]
    return _looked_up(call, [*batch, *(index.number for index in indices), *position[len(outer) :]], indices)


def _updates(call: Call, wanted: Dims) -> Dims:
    updates = call.value(2)
    if call.violates(len(updates.shape), "==", len(wanted)):
        selected = f"the shape {written(wanted)} that its indices select"
        text = f"needs updates of {selected}, and {updates.name} is {updates.label}"
        call.add_conflict("rank", text, Term(len(updates.shape), also=(Ref("data", updates),)), len(wanted))
        return call.shape(0)
    for axis, (given, size) in enumerate(zip(call.shape(2), wanted, strict=True)):
        call.agree(given, size, f"got updates with {{0}} on axis {axis}, and its indices select {{1}}")
    return call.shape(0)


@shape_of("Scatter ScatterElements")
def scatter_elements(call: Call) -> Dims:
    return _updates(call, gather_elements(call))


@shape_of("ScatterND")
def scatter_nd(call: Call) -> Dims:
    return _updates(call, _addressed(call, 0))


@shape_of("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(call: Call) -> tuple[Dims, ...]:
    """ONNX Runtime writes these out as other nodes, which let some odd shapes and labels through."""
    batch, classes, *space = call.shape(0, min_rank=2)
    pairs = list(enumerate(zip(call.shape(1), (batch, *space), strict=False)))
    text = "got labels with {{0}} on axis {axis}, and scores for {{1}}"
    for axis, (given, size) in pairs:
        call.require(given, "<=", size, text.format(axis=axis))
    tables = [("the axis of its classes", classes)]
    if call.has(2):
        tables.append((f"the table of weights {call.value(2).name}", call.size(2, 0)))
    with call.leniently():
        for axis, (given, size) in pairs:
            call.agree(given, size, text.format(axis=axis))
        for where, rows in tables:
            in_range(call, 1, rows, where, from_end=False, ignored=call.attribute("ignore_index"))
    return call.shape(1) if call.attribute("reduction", "mean") == "none" else [], call.shape(0)
