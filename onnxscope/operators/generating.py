"""Operators that are told which size to make."""

import math

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.operators.call import Call, Dims, element_at, element_of, shape_of
from onnxscope.operators.demands import need, need_shape
from onnxscope.operators.elementwise import broadcast
from onnxscope.operators.terms import Term, divided, product, written


def _sizes(call: Call, slot: int, smallest: int = 0) -> Dims:
    sizes = call.numbers(slot)
    shown = written(sizes)
    return [call.at_least(n, smallest, f"entry {at} of the sizes {shown}") for at, n in enumerate(sizes)]


@shape_of("ConstantOfShape BlackmanWindow HammingWindow HannWindow")
def of_given_sizes(call: Call) -> Dims:
    return _sizes(call, 0)


@element_of("ConstantOfShape")
def constant_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    return Term(call.result().flat[0].item())


@shape_of("RandomNormal RandomUniform DequantizePacked")
def random(call: Call) -> Dims:
    return [Term(size) for size in call.attribute("shape", [])]


@shape_of("Pack Unpack")
def packing(call: Call) -> Dims:
    dims = call.shape(0)
    axis = call.axis(call.attribute("axis", -1), len(dims))
    if call.op == "Unpack":
        dims[axis] = call.number(1)
        return dims
    group = 1 if call.attribute("bits") else call.attribute("group_size", 1)
    call.expect(0 < group <= 64, "a group that fits into a word")
    element = call.attribute("output_type", TensorProto.UINT8)
    call.expect(element != TensorProto.UNDEFINED and element in TensorProto.DataType.values(), "a known type")
    width = call.attribute("bits") or (call.integer("radix") ** group - 1).bit_length()
    word = tensors.bits_of(element)
    dims[axis] = divided(divided(dims[axis], group, "ceil") * width, word, "ceil")
    return dims


@shape_of("Multinomial")
def multinomial(call: Call) -> Dims:
    return [call.size(0, 0), Term(call.attribute("sample_size", 1))]


@shape_of("Expand")
def expand(call: Call) -> Dims:
    return broadcast(call, [call.shape(0), _sizes(call, 1)])


@shape_of("Tile")
def tile(call: Call) -> Dims:
    dims, repeats = call.shape(0), _sizes(call, 1)
    call.agree(call.size(1, 0), len(dims), "got {0} repeat counts for {1} axes")
    call.expect(len(repeats) == len(dims), "a repeat count for each axis")
    return [
        (size * times).but(
            effect="changed" if times.number != 1 else "",
            before=size,
            named=(("repeat count", times),),
            note=f"it repeats the axis {words.count(times.number, 'time')}",
        )
        for size, times in zip(dims, repeats, strict=True)
    ]


@element_of("Expand Tile")
def repeated_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    shape = call.value(0).shape
    trailing = position[len(position) - len(shape) :]
    return element_at(call, 0, [at % size for at, size in zip(trailing, shape, strict=True)])


@shape_of("Range com.microsoft::Range")
def range_shape(call: Call) -> Dims:
    start, limit, delta = call.number(0), call.number(1), call.number(2) if call.has(2) else Term(1)
    if call.violates(delta, "!=", 0):
        call.add_conflict("size", "got 0 as its step", delta)
    span = limit if call.branch("zero", start, "==", 0, binding=start.number == 0) else limit - start
    if delta.number == 1 and span.number % 1 == 0:
        call.pin(delta)
        call.branch("exact", span, "multiple-of", 1)
        length = call.not_negative(span)
    else:
        length = call.not_negative(divided(span, delta, "ceil"))
    steps = "" if delta.number == 1 else f" in steps of {words.number(delta.number)}"
    note = f"it counts from {words.number(start.number)} to {words.number(limit.number)}{steps}"
    effect = "rounded" if span.number % delta.number else ""
    named = (("start", start), ("limit", limit), ("step", delta))
    return [length.but(number=int(length.number), how="computed", note=note, named=named, effect=effect)]


@element_of("Range")
def range_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    start, limit, delta = (call.element(operand) for operand in range(3))
    if delta.number == 1 and position[0] and start.number + position[0] + 1 == limit.number:
        call.pin(delta)
        return limit - 1  # the last one follows the limit, and is the one that outgrows a table
    note = f"it counts up to {words.number(limit.number)}"
    return (start + delta * position[0]).but(how="data", note=note, named=(("limit", limit),))


def _scaled(call: Call, size: Term, scale: Term, rounding: str = "floor") -> Term:
    if call.violates(scale, ">", 0):
        call.add_conflict("size", f"got the scale {words.number(scale.number)}, which must be above 0", scale)
    if call.branch("one", scale, "==", 1, binding=scale.number == 1):
        return size
    in_float32 = float(np.float32(size.number) * np.float32(scale.number))  # as runtimes do
    exact = (size * scale).but(number=in_float32)
    call.finite(exact)
    made = Term(math.floor(exact.number + (0.5 if rounding == "round" else 0)), rounding, (exact,))
    effect = "rounded" if exact.number % 1 else "strided"
    return call.at_least(made.but(effect=effect, before=size, named=(("scale", scale),)), 0, "a new size")


def _only_enlarges(call: Call, axis: int, scale: Term) -> None:
    text = f"got the scale {words.number(scale.number)} for axis {axis}, and needs 1 or more"
    why = f"Upsample of opset {call.opset} can only enlarge; Resize, from opset 10 on, can also shrink"
    need(call, scale, ">=", 1, text, why, "convert or export the model again at opset 11 or later")


@shape_of("Resize Upsample")
def resize(call: Call) -> Dims:
    dims = call.shape(0)
    axes = [call.axis(axis, len(dims)) for axis in call.attribute("axes") or range(len(dims))]
    slot = 1 if call.opset < 11 else 2
    if call.has(3) and not call.value(3).is_empty:
        slot = 3
    if call.has(slot):
        call.agree(call.size(slot, 0), len(axes), "got {0} sizes or scales for {1} axes")
    given = _resized(call, axes) if slot == 3 else call.numbers(slot, "scales")
    call.expect(len(given) == len(axes), "a size or a scale for each axis")
    for axis, number in zip(axes, given, strict=True):
        if call.op == "Upsample":
            _only_enlarges(call, axis, number)
        if slot == 3:
            dims[axis] = number.but(before=dims[axis], inherits=tuple(dims[axis].carriers()))
        else:
            with call.for_axis(axis):
                dims[axis] = _scaled(call, dims[axis], number)
    _interpolates_in_space(call, call.shape(0), dims)
    return dims


def _interpolates_in_space(call: Call, old: Dims, new: Dims) -> None:
    """Only the nearest neighbour is taken across the batch, or across both axes that may be the channels."""
    mode = call.attribute("mode", "nearest")
    if mode == "nearest" or len(old) < 4:
        return
    text = f"cannot change the size of its batch from {{0}} to {{1}} in {mode} mode"
    call.agree(old[0], new[0], text)
    text = f"cannot change the number of its channels from {{0}} to {{1}} in {mode} mode"
    call.require(old[1], "==", new[1], text, unless=(old[3], new[3]) if len(old) == 4 else None)
    if mode == "cubic":
        with call.leniently():
            call.agree(old[1], new[1], text)


def _resized(call: Call, axes: list[int]) -> Dims:
    """The new lengths of these axes, for a Resize that is given sizes."""
    dims = call.shape(0)
    empty = call.branch("zero", product(dims), "==", 0, binding=False)
    sizes = _sizes(call, 3, 0 if empty else 1)
    policy = call.attribute("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return sizes
    call.expect(axes and len(sizes) == len(axes), "a size for each axis")
    ratios = [size / dims[axis] for axis, size in zip(axes, sizes, strict=True)]
    scale = (min if policy == "not_larger" else max)(ratios, key=lambda ratio: ratio.number)
    for ratio in ratios:
        call.branch("side", scale, "<=" if policy == "not_larger" else ">=", ratio)
    return [_scaled(call, dims[axis], scale, "round") for axis in axes]


@shape_of("OneHot")
def one_hot(call: Call) -> Dims:
    dims, depth = call.shape(0), call.number(1)
    axis = call.attribute("axis", -1) % (len(dims) + 1)
    dims.insert(axis, call.at_least(depth.but(number=int(depth.number)), 1, "its depth"))
    return dims


@shape_of("MelWeightMatrix")
def mel_weights(call: Call) -> Dims:
    return [call.number(1) // 2 + 1, call.number(0)]


@shape_of("AffineGrid")
def affine_grid(call: Call) -> Dims:
    sizes = _sizes(call, 1)
    call.expect(len(sizes) >= 2, "a batch and channels")
    batch, _, *space = sizes
    why = f"it holds a matrix for each image of the batch, with a row for each of {len(space)} spatial axes"
    need_shape(call, 0, "theta", [[batch, len(space), len(space) + 1]], why)
    return [batch, *space, Term(len(space))]
