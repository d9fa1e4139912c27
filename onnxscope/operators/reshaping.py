"""Operators that arrange the same elements in another shape, or join tensors."""

import itertools
import math
import operator
from typing import Final

import numpy as np

from onnxscope.operators.call import Call, Dims, dims_of, element_at, element_of, shape_of
from onnxscope.operators.demands import need
from onnxscope.operators.terms import (
    DeclinedError,
    Ref,
    Term,
    empty_axes,
    exactly,
    multiple,
    product,
    total,
    written,
)


def _cancel(sizes: Dims, targets: Dims) -> tuple[Dims, Dims]:
    """Strike out leading runs of equal product from both lists: those axes were only regrouped."""
    numbers = [size.number for size in sizes]
    taken = used = 0
    for upto in range(1, len(targets) + 1):
        wanted = math.prod(target.number for target in targets[:upto])
        ends = [end for end in range(taken, len(sizes) + 1) if math.prod(numbers[:end]) == wanted]
        if ends and wanted:
            taken, used = ends[0], upto
    return sizes[taken:], targets[used:]


def _regrouped(call: Call, sizes: Dims, targets: Dims) -> tuple[Dims, Dims]:
    """Like `_cancel`, for a formula that holds only while the struck runs stay equal."""
    rest, others = _cancel(sizes, targets)
    struck = product(sizes[: len(sizes) - len(rest)])
    call.branch("regrouped", struck, "==", product(targets[: len(targets) - len(others)]))
    return rest, others


def _unclaimed(ones: Dims, targets: Dims, at: int) -> Dims:
    """The axes of 1 that a -1 takes. A computed 1 beside it stands for the axis on its side."""
    ones = list(ones)
    for neighbours, end in ((targets[:at][::-1], 0), (targets[at + 1 :], -1)):
        for target in itertools.takewhile(lambda target: target.number == 1, neighbours):
            if len(ones) > 1 and target.ref and not target.ref.value.is_literal:
                ones.pop(end)
    return ones


def _inferred(call: Call, dims: Dims, targets: Dims, at: int) -> Term:
    """What -1 stands for, in terms of only those axes that it takes its elements from."""
    rest, front = _regrouped(call, dims, targets[:at])
    rest, back = _regrouped(call, rest[::-1], targets[:at:-1])
    kept = [size for size in rest[::-1] if size.number != 1] or _unclaimed(rest[::-1], targets, at)
    others = front + back[::-1]
    for size in rest:
        if size not in kept:
            call.branch("one", size, "==", 1)
    rest = kept
    if len(rest) == 1 and not others:
        return rest[0]
    made = exactly(product(rest), product(others))
    note = f"the -1 in the target {written(targets)} takes what is left"
    named = tuple((f"target[{place}]", target) for place, target in enumerate(targets) if target in others)
    effect = "swallowed" if others and len(rest) > 1 else "inferred"
    return made.but(how="computed", note=note, named=named, effect=effect)


@shape_of("Reshape")
def reshape(call: Call) -> Dims:
    dims, given = call.shape(0), call.numbers(1, "shape")
    targets, free = [], []
    for at, target in enumerate(given):
        with call.for_axis(at):
            targets.append(_target(call, given, at))
            if call.branch("inferred", target, "==", -1):
                free.append(at)
    text = f"got the target {written(given)}, and only one entry may be -1"
    why, advice = "a -1 stands for what the other entries leave", "spell out all sizes of the target but one"
    if len(free) > 1 and not need(call, given[free[1]], "!=", -1, text, why, advice):
        raise DeclinedError(text)
    have = product(dims)
    want = product(target for at, target in enumerate(targets) if at not in free)
    if free:
        refused = call.violates(want, "!=", 0) or call.violates(have, "multiple-of", want)
    else:
        refused = call.violates(have, "==", want)
    if refused:
        _add_count_conflict(call, given, targets, free)
    for at in free:
        with call.for_axis(at):
            for other in given[:at] + given[at + 1 :]:  # its formula reads the other entries as they are
                call.branch("zero", other, "==", 0)
                call.branch("inferred", other, "==", -1)
            targets[at] = _inferred(call, dims, targets, at)
    return targets


def _target(call: Call, given: Dims, at: int) -> Term:
    """What one entry of a Reshape's target asks for. A -1 stays as it is."""
    target, data = given[at], call.value(0)
    if call.violates(target, ">=", -1):
        text = f"got {target.number} as entry {at} of its target {written(given)}, which must be -1 or more"
        call.add_conflict("size", text, target)
    copies = not call.attribute("allowzero", 0)
    if not call.branch("zero", target, "==", 0, binding=copies):
        return target
    if not copies:
        return target.but(inherits=empty_axes(data))
    if call.violates(len(data.shape), ">", at):
        copying = f"got the target {written(given)}, whose 0 means “copy axis {at}”"
        text = f"{copying}, and its input {data.label} has no such axis"
        call.add_conflict("target", text, target.but(inherits=empty_axes(data)))
        return target
    return call.size(0, at).but(also=tuple(target.operands), note="a 0 in the target copies the input's axis")


def _add_count_conflict(call: Call, given: Dims, targets: Dims, free: list[int]) -> None:
    """Word that the elements do not fill the target, with only the axes that differ as its sides."""
    dims = call.shape(0)
    have, want = product(dims).number, math.prod(each.number for each in targets if each.number != -1)
    text = f"cannot reshape {call.value(0).label} to {written(given)}"
    zeros = [at for at, target in enumerate(given) if target.number == 0]
    if zeros and have and not call.conflicts:
        call.add_conflict("copied", f"{text}: a size in the target is 0", given[zeros[0]])
    ambiguous = bool(free) and want == 0
    if ambiguous:
        why = "beside a 0, the -1 could be anything"
    else:
        why = f"{have:,} elements {'do not divide by' if free else 'are not'} {want:,}"
    copied = [at for at in zeros if targets[at].number]
    if copied and not have:
        why = f"its 0 means “copy axis {copied[0]}”, which is {targets[copied[0]].number}, and {why}"
    left, right = _differing(dims, targets, free)
    holds = multiple if free else operator.eq
    code: Final = "ambiguous-minus-one" if ambiguous else ""
    call.add_conflict("mismatch", f"{text}: {why}", left, right, holds, code)


def _differing(dims: Dims, targets: Dims, free: list[int]) -> tuple[Term, Term]:
    """What is left of both lists without the runs of axes that were only regrouped."""
    if dims and targets and not free and product(dims[1:]).number == product(targets[1:]).number > 0:
        return dims[0], targets[0]  # The batch could also form a run with its neighbours, by chance.
    split = free[0] if free else len(targets)
    rest, front = _cancel(dims, targets[:split])
    rest, others = _cancel(rest[::-1], targets[:split:-1] if free else front[::-1])
    others += front[::-1] if free else []
    return product(rest[::-1]), product(others[::-1])


@shape_of("Flatten")
def flatten(call: Call) -> Dims:
    dims, axis = call.shape(0), call.attribute("axis", 1)
    halves = [product(dims[:axis]), product(dims[axis:])]
    note = "it merges these axes into one"
    return [half.but(effect="inferred", note=note) if half.args else half for half in halves]


@shape_of("Squeeze")
def squeeze(call: Call) -> Dims:
    dims = call.shape(0)
    ones = (axis for axis, size in enumerate(dims) if call.branch("one", size, "==", 1))
    axes = call.axes(1, len(dims)) or list(ones)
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
    return [call.size(0, axis) for axis in _permutation(call)]


@element_of("Transpose")
def transpose_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    return element_at(call, 0, [position[_permutation(call).index(axis)] for axis in range(len(position))])


def joined(call: Call, parts: list[Dims], axis: int, stacking: bool = False) -> Dims:
    """Parts laid end to end on an axis, or with `stacking`, their common shape."""
    first = max(parts, key=lambda dims: (stacking or axis < len(dims), all(size.number for size in dims)))
    call.expect(stacking or axis < len(first), "parts that have the axis")
    result = list(first)
    for dims in parts:
        if call.violates(len(dims), "==", len(first)):
            also = tuple(Ref("data", size.ref.value) for size in (*first[:1], *dims[:1]) if size.ref)
            text = f"cannot join {written(first)} and {written(dims)}, which differ in rank"
            call.add_conflict("rank", text, Term(len(first), also=also), len(dims))
            continue
        for at, (ours, theirs) in enumerate(zip(first, dims, strict=True)):
            if (stacking or at != axis) and dims is not first and call.violates(ours, "==", theirs):
                shapes = f"{written(first)} and {written(dims)}"
                verb = f"cannot stack {shapes}" if stacking else f"cannot join {shapes} on axis {axis}"
                text = f"{verb}: axis {at} is {ours.number} against {theirs.number}"
                call.add_conflict("mismatch", text, ours, theirs)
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
        if source[axis] < call.value(part).shape[axis]:
            return element_at(call, part, source)
        source[axis] -= call.pin(call.size(part, axis))
    return None


@shape_of("DepthToSpace SpaceToDepth")
def blocks(call: Call) -> Dims:
    (batch, channels, *space), block = call.shape(0, min_rank=2), call.integer("blocksize")
    if call.op == "DepthToSpace":
        return [batch, call.divide(channels, block * block), *(size * block for size in space)]
    return [batch, channels * (block * block), *(call.divide(size, block) for size in space)]


def _measured(call: Call) -> Dims:
    return call.shape(0)[call.attribute("start", 0) : call.attribute("end")]


@shape_of("Shape")
def shape(call: Call) -> Dims:
    note = f"it has one entry for each axis that it reads of {call.value(0).label}"
    return [Term(len(_measured(call)), note=note)]


@element_of("Shape")
def shape_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    return _measured(call)[position[0]]


@element_of("Size SequenceLength")
def size_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    return product(dims_of(call.value(0)))
