"""Operators that arrange the same elements in another shape, or join tensors."""

import math
import operator
from dataclasses import replace

import numpy as np

from onnxscope import words
from onnxscope.provenance.call import Call, Dims, dims_of, element_at, element_of, multiple, shape_of
from onnxscope.provenance.terms import Ref, Term, empty_axes, exactly, product, total


def _cancel(sizes: Dims, targets: Dims) -> tuple[Dims, Dims]:
    """Strike out leading runs of equal product from both lists: those axes were only regrouped."""
    taken = used = 0
    for upto in range(1, len(targets) + 1):
        wanted = math.prod(target.number for target in targets[:upto])
        ends = [
            end for end in range(taken, len(sizes) + 1) if math.prod(s.number for s in sizes[:end]) == wanted
        ]
        if ends and wanted:
            taken, used = ends[0], upto
    return sizes[taken:], targets[used:]


def _inferred(dims: Dims, targets: Dims, at: int) -> Term:
    """What -1 stands for, in terms of only those axes that it takes its elements from."""
    rest, front = _cancel(dims, targets[:at])
    rest, back = _cancel(rest[::-1], targets[:at:-1])
    rest, others = [size for size in rest[::-1] if size.number != 1] or rest[:1], front + back[::-1]
    if len(rest) == 1 and not others:
        return rest[0]
    made = exactly(product(rest), product(others))
    note = f"the -1 in the target {words.brackets(target.number for target in targets)} takes what is left"
    named = tuple(
        (f"target[{place}]", target)
        for place, target in enumerate(targets)
        if any(target is o for o in others)
    )
    return made.but(
        how="computed", note=note, named=named, effect="swallowed" if others and len(rest) > 1 else "inferred"
    )


@shape_of("Reshape")
def reshape(call: Call) -> Dims:
    dims, given = call.shape(0), call.numbers(1, "shape")
    shown, label = words.brackets(target.number for target in given), call.value(0).label
    targets, empty = list(given), empty_axes(call.value(0))
    for at, target in enumerate(given):
        if target.number < -1:
            call.at_least(target, -1, f"entry {at} of its target {shown}")
        elif target.number == 0 and call.attribute("allowzero", 0):
            targets[at] = target.but(inherits=empty)
        elif target.number == 0 and at >= len(dims):
            text = (
                f"got the target {shown}, whose 0 means “copy axis {at}”, and its input {label} has no "
                "such axis"
            )
            call.object("target", text, target.but(inherits=empty))
        elif target.number == 0:
            targets[at] = dims[at].but(
                also=tuple(target.operands), note="a 0 in the target copies the input's axis"
            )
    free = [at for at, target in enumerate(given) if target.number == -1]
    have, want = product(dims), product(target for target in targets if target.number != -1)
    if (have.number % want.number if want.number else True) if free else have.number != want.number:
        text = f"cannot reshape {label} to {shown}"
        for target in given:
            if target.number == 0 and have.number and not call.conflicts:
                call.object("copied", f"{text}: a size in the target is 0", target)
        split = free[0] if free else len(targets)
        rest, front = _cancel(dims, targets[:split])
        rest, others = _cancel(rest[::-1], targets[:split:-1] if free else front[::-1])
        others += front[::-1] if free else []
        fits = f"do not divide by {want.number:,}" if free else f"are not {want.number:,}"
        why = (
            f"{have.number:,} elements {fits}"
            if want.number or not free
            else "beside a 0, the -1 could be anything"
        )
        copied = [at for at, target in enumerate(given) if target.number == 0 != targets[at].number]
        if copied and not have.number:
            why = f"its 0 means “copy axis {copied[0]}”, which is {targets[copied[0]].number}, and {why}"
        call.object(
            "mismatch",
            f"{text}: {why}",
            product(rest[::-1]),
            product(others[::-1]),
            multiple if free else operator.eq,
        )
        if free and not want.number:
            call.conflicts[-1] = replace(call.conflicts[-1], code="ambiguous-minus-one")
    for at in free:
        targets[at] = _inferred(dims, targets, at)
    return targets


@shape_of("Flatten")
def flatten(call: Call) -> Dims:
    dims, axis = call.shape(0), call.attribute("axis", 1)
    halves = [product(dims[:axis]), product(dims[axis:])]
    return [
        half.but(effect="inferred", note="it merges these axes into one") if half.args else half
        for half in halves
    ]


@shape_of("Squeeze")
def squeeze(call: Call) -> Dims:
    dims = call.shape(0)
    axes = call.axes(1, len(dims)) or [axis for axis, size in enumerate(dims) if size.number == 1]
    for axis in axes:
        call.agree(dims[axis], 1, f"cannot remove axis {axis}, which has {{0}}, not 1")
    return [size for axis, size in enumerate(dims) if axis not in axes]


@shape_of("Unsqueeze")
def unsqueeze(call: Call) -> Dims:
    dims = call.shape(0)
    for axis in sorted(call.axes(1, len(dims) + len(call.numbers(1, "axes")))):
        dims.insert(axis, Term(1, note="it inserts an axis of 1"))
    return dims


@element_of("Reshape Flatten Squeeze Unsqueeze Identity OptionalGetElement")
def in_order(call: Call, position: tuple[int, ...], slot: int) -> Term:
    return call.element(0, int(np.ravel_multi_index(position, call.step.outputs[0].shape)) if position else 0)


def _permutation(call: Call) -> list[int]:
    return list(call.attribute("perm") or range(len(call.shape(0)))[::-1])


@shape_of("Transpose")
def transpose(call: Call) -> Dims:
    call.need_rank(0, len(_permutation(call)))
    return [call.shape(0)[axis] for axis in _permutation(call)]


@element_of("Transpose")
def transpose_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    return element_at(call, 0, [position[_permutation(call).index(axis)] for axis in range(len(position))])


def joined(call: Call, parts: list[Dims], axis: int, stacking: bool = False) -> Dims:
    """Parts laid end to end on an axis, or with `stacking`, their common shape."""
    first = max(parts, key=lambda dims: all(size.number for size in dims))
    result = list(first)
    for dims in parts:
        if len(dims) != len(first):
            shapes = " and ".join(words.brackets(size.number for size in each) for each in (first, dims))
            also = tuple(
                Ref("data", size.ref.value) for each in (first, dims) for size in each[:1] if size.ref
            )
            call.object(
                "rank", f"cannot join {shapes}, which differ in rank", Term(len(first), also=also), len(dims)
            )
            continue
        for at, (ours, theirs) in enumerate(zip(first, dims, strict=True)):
            if (stacking or at != axis) and ours.number != theirs.number:
                shapes = " and ".join(words.brackets(size.number for size in each) for each in (first, dims))
                verb = f"cannot stack {shapes}" if stacking else f"cannot join {shapes} on axis {axis}"
                call.agree(ours, theirs, f"{verb}: axis {at} is {{0}} against {{1}}")
            elif theirs.number == 0 and theirs.ref and len(parts) < 100:
                result[at] = result[at].but(inherits=(*result[at].inherits, theirs.ref))
    if not stacking and len(parts) > 1:
        sizes = [dims[axis] for dims in parts if len(dims) == len(first)]
        result[axis] = total(sizes).but(effect="changed", before=max(sizes, key=lambda size: size.number))
    return result


@shape_of("Concat")
def concat(call: Call) -> Dims:
    parts = [call.shape(slot) for slot in call.slots]
    return joined(call, parts, call.axis(call.attribute("axis", 1), max(map(len, parts))))


@element_of("Concat")
def concat_element(call: Call, position: tuple[int, ...], slot: int) -> Term | None:
    source, axis = list(position), call.attribute("axis", 1)
    for part in call.slots:
        if source[axis] < (length := call.value(part).shape[axis]):
            return element_at(call, part, source)
        source[axis] -= length
    return None


@shape_of("DepthToSpace SpaceToDepth")
def blocks(call: Call) -> Dims:
    (batch, channels, *space), block = call.shape(0), call.attribute("blocksize")
    shrinking = (
        [(channels, block * block)] if call.op == "DepthToSpace" else [(size, block) for size in space]
    )
    for size, factor in shrinking:
        if size.number % factor:
            call.object(
                "mismatch",
                f"needs a multiple of {factor}, and got an axis of {size.number}",
                size,
                factor,
                multiple,
            )
    if call.op == "DepthToSpace":
        return [batch, exactly(channels, block * block), *(size * block for size in space)]
    return [batch, channels * (block * block), *(exactly(size, block) for size in space)]


def _measured(call: Call) -> Dims:
    return call.shape(0)[call.attribute("start", 0) : call.attribute("end")]


@shape_of("Shape")
def shape(call: Call) -> Dims:
    return [
        Term(
            len(_measured(call)),
            note=f"it has one entry for each axis that it reads of {call.value(0).label}",
        )
    ]


@element_of("Shape")
def shape_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    return _measured(call)[position[0]]


@element_of("Size SequenceLength")
def size_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    return product(dims_of(call.value(0)))
