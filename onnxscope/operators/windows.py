"""Operators that slide a window: convolutions, pooling, sampling and Fourier transforms."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.demands import need, need_shape
from onnxscope.operators.terms import Effect, Term, divided, product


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


def convolved(call: Call, weights: int, bias: int | None = None) -> Dims:
    """The shape of a convolution whose weights and bias are in these slots, with the channels first."""
    filters, per_group, *kernel = call.shape(weights, min_rank=2)
    call.need_rank(0, 2 + len(kernel))
    batch, channels, *space = channels_first(call)
    groups = call.attribute("group", 1)
    call.agree(channels, per_group * groups, "got {0} channels, and its weights expect {1}")
    text = f"cannot share its {filters.number} filters among {groups} groups"
    advice = "set the attribute group to the number that the layer was trained with"
    need(call, filters, "multiple-of", groups, text, advice=advice)
    if bias is not None:
        need_shape(call, bias, "bias", [[filters]], f"it has an entry for each of {filters.number} filters")
    return [batch, filters, *_slide(call, space, [call.pin(width) for width in kernel], 1)]


@shape_of("Conv DeformConv")
def convolution(call: Call) -> Dims:
    return convolved(call, 1, 2 if call.op == "Conv" else 3)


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
        result.append(
            call.at_least(made.but(note=note, effect=effect, before=size), 1, "the size of its result")
        )
    return result


@shape_of("ConvTranspose")
def transposed_convolution(call: Call) -> Dims:
    expected, per_group, *kernel = call.shape(1, min_rank=2)
    call.need_rank(0, 2 + len(kernel))
    batch, channels, *space = call.shape(0)
    call.agree(channels, expected, "got {0} channels, and its weights expect {1}")
    fixed = [
        Term(size, note="its attribute output_shape says so") for size in call.attribute("output_shape", [])
    ]
    sizes = fixed[-len(space) :] or _spread(call, space, [call.pin(width) for width in kernel])
    return [batch, per_group * call.attribute("group", 1), *sizes]


@shape_of("MaxUnpool")
def unpooling(call: Call) -> Dims:
    dims = call.shape(0)
    return call.numbers(2) or dims[:2] + _spread(call, dims[2:], call.attribute("kernel_shape", []))


@shape_of("Col2Im")
def columns_to_image(call: Call) -> Dims:
    batch, columns, _ = call.shape(0, 3)
    return [batch, call.divide(columns, product(call.numbers(2))), *call.numbers(1)]


@shape_of("CausalConvWithState")
def causal_convolution(call: Call) -> tuple[Dims, ...]:
    dims = call.shape(0)
    return dims, [*dims[:2], (call.size(1, 2) - 1) * call.attribute("dilation", 1)]


@shape_of("GridSample com.microsoft::GridSample")
def grid_sample(call: Call) -> Dims:
    data, grid = call.shape(0, min_rank=2), call.shape(1, min_rank=2)
    call.agree(data[0], grid[0], "got a batch of {0}, and a grid for {1}")
    return [*data[:2], *grid[1:-1]]


@shape_of("RoiAlign MaxRoiPool")
def regions(call: Call) -> Dims:
    sizes = call.attribute("pooled_shape") or [
        call.attribute("output_height", 1),
        call.attribute("output_width", 1),
    ]
    if call.op == "RoiAlign":
        call.agree(call.size(1, 0), call.size(2, 0), "got {0} boxes and {1} batch indices")
    return [call.size(1, 0), call.size(0, 1), *map(Term, sizes)]


@shape_of("STFT")
def short_time_fourier(call: Call) -> Dims:
    batch, length, *_ = call.shape(0, min_rank=2)
    frame = call.number(3) if call.has(3) else call.size(2, 0)
    step = call.at_least(call.number(1), 1, "its step")
    call.at_least(frame, 1, "its frame length")
    frames = ((length - frame) // step + 1).but(
        note=f"frames of {frame.number}, every {step.number}", before=length
    )
    if call.violates(length, ">=", frame):
        call.add_conflict(
            "size", f"needs at least {frame.number} samples for one frame, and got {length.number}", frames
        )
    return [batch, frames, frame // 2 + 1 if call.attribute("onesided", 1) else frame, Term(2)]


@shape_of("DFT")
def fourier(call: Call) -> Dims:
    dims = call.shape(0)
    given, *_ = call.numbers(2, "axis") or [Term(1 if call.opset < 20 else -2)]
    axis, halved = call.axis(call.pin(given), len(dims)), call.attribute("onesided", 0)
    if halved and call.attribute("inverse", 0):
        dims[axis], dims[-1] = call.number(1) if call.has(1) else (dims[axis] - 1) * 2, Term(1)
        return dims
    length = call.at_least(call.number(1), 1, "its length") if call.has(1) else dims[axis]
    dims[axis], dims[-1] = length // 2 + 1 if halved else length, Term(2)
    return dims
