"""Operators that slide a window: convolutions, pooling, sampling and Fourier transforms."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxscope.base import words
from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.demands import need, need_shape
from onnxscope.operators.indexing import in_range
from onnxscope.operators.terms import Effect, Term, divided, product, written

_BIAS_SLOTS = {"Conv": 2, "ConvTranspose": 2, "FusedConv": 2, "DeformConv": 3, "QLinearConv": 8}


class _Window(NamedTuple):
    reach: int  # its width, with dilation
    stride: int
    front: int  # padding
    back: int


def _geometry(call: Call, kernel: list[int]) -> Iterator[_Window]:
    """The window on each spatial axis."""
    rank = len(kernel)
    explicit = call.attribute("auto_pad", "NOTSET") == "NOTSET"
    pads = call.integers("pads", 2 * rank, 0) if explicit else [0] * 2 * rank
    strides, dilations = (call.integers(name, rank, 1) for name in ("strides", "dilations"))
    call.expect(all(stride > 0 for stride in strides), "strides above 0")
    for at, width in enumerate(kernel):
        yield _Window(dilations[at] * (width - 1) + 1, strides[at], pads[at], pads[rank + at])


def _is_same(call: Call) -> bool:
    return bool(call.attribute("auto_pad", "").startswith("SAME"))


def _slide(call: Call, space: Dims, kernel: list[int], smallest: int) -> Dims:
    """The spatial axes of the result. Pooling may give an empty one, and a convolution may not."""
    result = []
    first = 1 if call.attribute("channels_last", 0) or call.op == "NhwcMaxPool" else 2
    for axis, (size, window) in enumerate(zip(space, _geometry(call, kernel), strict=True), first):
        with call.for_axis(axis):
            made = _slid(call, axis, size, window)
        too_short, empty = call.violates(made, ">=", smallest), call.violates(size, ">=", 1)
        if too_short or empty:
            overhang = window.stride - 1 if call.attribute("ceil_mode", 0) else 0
            needed = max(window.reach - window.front - window.back - overhang, 1)
            text = f"needs at least {needed} on axis {axis} for its window, and got {size.number}"
            call.add_conflict("size", text, made if made.number <= 0 else size)
        result.append(made)
    return result


def _slid(call: Call, axis: int, size: Term, window: _Window) -> Term:
    """One spatial axis of the result."""
    reach, stride, front, back = window
    padding, same = front + back, _is_same(call)
    if stride == 1 and (same or padding == reach - 1):
        return size
    room = size + padding - reach
    if same:
        made, note = divided(size, stride, "ceil"), f"stride {stride}, with padding to fit"
    else:
        made, remark = _positions(call, axis, size, window)
        note = f"a window of {reach} with stride {stride}"
        note += f" and padding {front} + {back}" if padding else ""
        if remark:
            note += f"; {remark}"
        elif room.number < 0:
            note += f" does not fit into {size.number}"
    # Padding that is there to keep size / stride makes a remainder normal, and an odd size the surprise.
    uneven = size.number % stride if same or padding >= reach - stride else room.number % stride
    effect: Effect = "strided" if stride > 1 else "changed"
    return made.but(note=note, effect="rounded" if uneven else effect, before=size)


def _positions(call: Call, axis: int, size: Term, window: _Window) -> tuple[Term, str]:
    """In how many places the window is put, and a remark if that is not the usual count."""
    reach, stride, front, back = window
    room = size + (front + back) - reach
    if call.attribute("ceil_mode", 0):
        made = divided(room, stride, "ceil") + 1
        if call.branch("fits", (made - 1) * stride, "<", size + front):
            return made, ""
        return made - 1, "the last window would start in the padding"
    made, recorded = room // stride + 1, call.recorded()
    fits = call.branch("fits", room, ">=", 0, binding=stride > 1)
    if not fits and recorded and recorded[axis] != made.number:
        return divided(room, stride, "trunc") + 1, "the runtime rounds towards 0"
    if not fits and stride > 1:
        call.pin(size)  # runtimes round a negative quotient in different ways
    return made, ""


def channels_first(call: Call) -> Dims:
    """The first operand's axes as batch, channels and space, whichever layout the node takes."""
    dims = call.shape(0)
    if call.attribute("channels_last", 0) and len(dims) > 2:
        return [dims[0], dims[-1], *dims[1:-1]]
    return dims


def in_own_layout(call: Call, dims: Dims) -> Dims:
    return [dims[0], *dims[2:], dims[1]] if call.attribute("channels_last", 0) else dims


def weights_fit(call: Call, slot: int) -> None:
    """Require a convolution's weights, which are in this slot, to fit its input, attributes and bias."""
    call.need_ranks(slot, 3)
    filters, per_group, *kernel = call.shape(slot)
    call.need_rank(0, 2 + len(kernel))
    channels, groups = channels_first(call)[1], call.attribute("group", 1)
    call.agree(channels, per_group * groups, "got {0} channels, and its weights expect {1}")
    _window_as_declared(call, slot)
    _shared_among_groups(call, filters, "filters")
    _bias_fits(call, filters)


def _window_as_declared(call: Call, slot: int) -> None:
    weights, declared = call.value(slot), call.attribute("kernel_shape", [])
    shown = words.brackets(declared)
    text = f"has the kernel_shape {shown}, and its weights {weights.name} are {weights.label}"
    why, advice = "the weights' axes from 2 on are the window", "correct kernel_shape, or remove it"
    for size, width in zip(call.shape(slot)[2:], declared, strict=False):
        need(call, size, "==", width, text, why, advice)


def _shared_among_groups(call: Call, count: Term, what: str) -> None:
    groups = call.attribute("group", 1)
    text = f"cannot share its {count.number} {what} among {groups} groups"
    advice = "set the attribute group to the number that the layer was trained with"
    need(call, count, "multiple-of", groups, text, advice=advice)


def _bias_fits(call: Call, filters: Term) -> None:
    if (slot := _BIAS_SLOTS.get(call.op)) is not None:
        need_shape(call, slot, "bias", [[filters]], f"it has an entry for each of {filters.number} filters")


def convolved(call: Call, weights: int) -> Dims:
    """The shape of a convolution whose weights are in this slot, with the channels first."""
    weights_fit(call, weights)
    (batch, _, *space), (filters, _, *kernel) = channels_first(call), call.shape(weights)
    return [batch, filters, *_slide(call, space, [call.pin(width) for width in kernel], 1)]


@shape_of("Conv DeformConv")
def convolution(call: Call) -> Dims:
    return convolved(call, 1)


def pooled(call: Call, dims: Dims) -> Dims:
    kernel = call.attribute("kernel_shape", [])
    call.need_rank(0, 2 + len(kernel))
    return dims[:2] + _slide(call, dims[2:], kernel, 0)


@shape_of("MaxPool AveragePool LpPool")
def pooling(call: Call) -> Dims:
    return pooled(call, call.shape(0))


@shape_of("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pooling(call: Call) -> Dims:
    dims = call.shape(0)
    return dims[:2] + [Term(1, note="it pools the whole axis")] * len(dims[2:])


def _spread(call: Call, space: Dims, kernel: list[int]) -> Dims:
    call.expect(len(kernel) == len(space), "a window for each spatial axis")
    extra = call.integers("output_padding", len(space), 0)
    result = []
    for size, more, (reach, stride, front, back) in zip(space, extra, _geometry(call, kernel), strict=True):
        is_padded_to_fit = _is_same(call) and reach + more >= stride  # padding can only cut the result
        made = size * stride if is_padded_to_fit else (size - 1) * stride + reach + more - (front + back)
        note = f"it undoes a window of {reach} with stride {stride}"
        effect = "strided" if made.number == size.number * stride else "changed"
        made = made.but(note=note, effect=effect, before=size)
        result.append(call.at_least(made, 1, "the size of its result"))
    return result


@shape_of("ConvTranspose")
def transposed_convolution(call: Call) -> Dims:
    expected, per_group, *kernel = call.shape(1, min_rank=2)
    call.need_rank(0, 2 + len(kernel))
    batch, channels, *space = call.shape(0)
    call.agree(channels, expected, "got {0} channels, and its weights expect {1}")
    filters, widths = per_group * call.attribute("group", 1), [call.pin(width) for width in kernel]
    _window_as_declared(call, 1)
    _shared_among_groups(call, expected, "channels")
    _bias_fits(call, filters)
    fixed = call.attribute("output_shape", [])[-len(space) :]
    if not fixed:
        return [batch, filters, *_spread(call, space, widths)]
    _reaches(call, space, widths, fixed)
    return [batch, filters, *(Term(size, note="its attribute output_shape says so") for size in fixed)]


def _reaches(call: Call, space: Dims, kernel: list[int], fixed: list[int]) -> None:
    """A ConvTranspose with a fixed result cuts a surplus off, and does not make up for a whole stride."""
    extra = call.integers("output_padding", len(space), 0)
    for at, (size, wanted, window) in enumerate(zip(space, fixed, _geometry(call, kernel), strict=False)):
        text = (
            f"needs at least {{1}} on axis {2 + at} to reach the {wanted} of its output_shape, and got {{0}}"
        )
        call.require(size, ">=", (wanted - window.reach - extra[at]) // window.stride + 1, text)
        with call.leniently():
            call.require(size, ">=", (wanted - window.reach) // window.stride + 1, text)


@shape_of("MaxUnpool")
def unpooling(call: Call) -> Dims:
    dims = call.shape(0)
    result = call.numbers(2) or dims[:2] + _spread(call, dims[2:], call.attribute("kernel_shape", []))
    need_shape(call, 1, "indices", [dims], f"there is an index for each number of {call.value(0).name}")
    in_range(call, 1, product(result), "its result", from_end=False)
    return result


@shape_of("Col2Im")
def columns_to_image(call: Call) -> Dims:
    call.need_rank(0, 3)
    (batch, columns, blocks), image, block = call.shape(0), call.numbers(1), call.numbers(2)
    call.expect(len(image) == len(block), "a block with the axes of its image")
    channels = call.divide(columns, product(block))
    windows = list(_geometry(call, [call.pin(width) for width in block]))
    rooms = [size + (each.front + each.back) - each.reach for size, each in zip(image, windows, strict=True)]
    places = product(room // window.stride + 1 for room, window in zip(rooms, windows, strict=True))
    block_text, image_text = written(block), written(image)
    text = f"got {{0}} blocks, and an image of {image_text} has {{1}} places for a block of {block_text}"
    call.agree(blocks, places, text)
    with call.leniently():
        for room in rooms:
            call.require(room, ">=", 0, f"cannot fit a block of {block_text} into an image of {image_text}")
    return [batch, channels, *image]


@shape_of("CausalConvWithState")
def causal_convolution(call: Call) -> tuple[Dims, ...]:
    dims = call.shape(0)
    return dims, [*dims[:2], (call.size(1, 2) - 1) * call.attribute("dilation", 1)]


@shape_of("GridSample com.microsoft::GridSample")
def grid_sample(call: Call) -> Dims:
    data, grid = call.shape(0, min_rank=2), call.shape(1, min_rank=2)
    call.need_rank(1, len(data))
    call.agree(data[0], grid[0], "got a batch of {0}, and a grid for {1}")
    image, name, space = call.value(0), call.value(1).name, len(data) - 2
    wanted = words.count(space, "coordinate")
    text = f"needs {wanted} for each point of its grid {name}, and got {grid[-1].number}"
    why = f"a grid's last axis has a coordinate for each spatial axis of {image.name} {image.label}"
    need(call, grid[-1], "==", space, text, why, f"put the coordinates on the last axis of {name}")
    return [*data[:2], *grid[1:-1]]


@shape_of("RoiAlign MaxRoiPool")
def regions(call: Call) -> Dims:
    sizes = call.attribute("pooled_shape") or [call.attribute(f"output_{s}", 1) for s in ("height", "width")]
    if call.op == "RoiAlign":
        call.agree(call.size(1, 0), call.size(2, 0), "got {0} boxes and {1} batch indices")
    return [call.size(1, 0), call.size(0, 1), *map(Term, sizes)]


@shape_of("STFT")
def short_time_fourier(call: Call) -> Dims:
    batch, length, *_ = call.shape(0, min_rank=2)
    frame = call.number(3) if call.has(3) else call.size(2, 0)
    step = call.at_least(call.number(1), 1, "its step")
    call.at_least(frame, 1, "its frame length")
    note = f"frames of {frame.number}, every {step.number}"
    frames = ((length - frame) // step + 1).but(note=note, before=length)
    if call.violates(length, ">=", frame):
        text = f"needs at least {frame.number} samples for one frame, and got {length.number}"
        call.add_conflict("size", text, frames)
    if call.has(3):
        why = f"it has a weight for each of a frame's {frame.number} samples"
        need_shape(call, 2, "window", [[frame]], why)
    halved = call.attribute("onesided", 1)
    _real_or_complex(call, halved)
    return [batch, frames, frame // 2 + 1 if halved else frame, Term(2)]


def _real_or_complex(call: Call, halved: int) -> None:
    """The last axis holds a real number, or a complex one, of which there is no half spectrum."""
    if len(dims := call.shape(0)) <= 2:
        return
    signal, parts = call.value(0), dims[-1]
    text = f"needs 1 or 2 on the last axis of {signal.name}, and it is {signal.label}"
    why = "that axis holds a real number, or the two parts of a complex one"
    advice = "give a real signal a last axis of 1"
    need(call, parts, "<=", 2, text, why, advice)
    need(call, parts, ">=", 1, text, why, advice)
    if halved:
        wanted, kind = (2, "complex") if call.attribute("inverse", 0) else (1, "real")
        text = f"is onesided, so it needs {kind} numbers, and {signal.name} is {signal.label}"
        with call.leniently():
            need(call, parts, "==", wanted, text, why, "set the attribute onesided to 0")


@shape_of("DFT")
def fourier(call: Call) -> Dims:
    dims = call.shape(0)
    given, *_ = call.numbers(2, "axis") or [Term(1 if call.opset < 20 else -2)]
    axis, halved = call.axis(call.pin(given), len(dims)), call.attribute("onesided", 0)
    _real_or_complex(call, halved)
    if halved and call.attribute("inverse", 0):
        dims[axis], dims[-1] = call.number(1) if call.has(1) else (dims[axis] - 1) * 2, Term(1)
        return dims
    length = call.at_least(call.number(1), 1, "its length") if call.has(1) else dims[axis]
    dims[axis], dims[-1] = length // 2 + 1 if halved else length, Term(2)
    return dims
