"""Operators that slide a window: convolutions, pooling, sampling and Fourier transforms."""

from collections.abc import Iterator

from onnxscope.provenance.call import Call, Dims, shape_of
from onnxscope.provenance.terms import Effect, Term, divided, exactly, product


def _geometry(call: Call, kernel: list[int]) -> Iterator[tuple[int, int, int, int]]:
    """For each spatial axis: the window's reach, the stride, and the padding in front and behind."""
    rank = len(kernel)
    pads = call.attribute("pads") if call.attribute("auto_pad", "NOTSET") == "NOTSET" else None
    pads = pads or [0] * 2 * rank
    strides, dilations = (call.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    for at, width in enumerate(kernel):
        yield dilations[at] * (width - 1) + 1, strides[at], pads[at], pads[rank + at]


def _is_same(call: Call) -> bool:
    return bool(call.attribute("auto_pad", "").startswith("SAME"))


def _slide(call: Call, space: Dims, kernel: list[int]) -> Dims:
    result = []
    recorded = call.recorded()
    for at, (size, (reach, stride, front, back)) in enumerate(
        zip(space, _geometry(call, kernel), strict=True)
    ):
        padding, same = front + back, _is_same(call)
        if stride == 1 and (same or padding == reach - 1):
            result.append(size)
            continue
        room = size + padding - reach
        note = f"a window of {reach} with stride {stride}" + (
            f" and padding {front} + {back}" if padding else ""
        )
        if same:
            made, note = divided(size, stride, "ceil"), f"stride {stride}, with padding to fit"
        elif call.attribute("ceil_mode", 0):
            made = divided(room, stride, "ceil") + 1
            if (made.number - 1) * stride >= size.number + front:
                made, note = made - 1, f"{note}; the last window would start in the padding"
        else:
            made = room // stride + 1
            if room.number < 0 and recorded and recorded[2 + at] != made.number:
                made, note = divided(room, stride, "trunc") + 1, f"{note}; the runtime rounds towards 0"
        if room.number < 0 and not same:
            note += f" does not fit into {size.number}" if ";" not in note else ""
        # Padding that is there to keep size / stride makes a remainder normal, and an odd size the surprise.
        uneven = size.number % stride if same or padding >= reach - stride else room.number % stride
        effect: Effect = "rounded" if uneven else "strided" if stride > 1 else "changed"
        result.append(made := made.but(note=note, effect=effect, before=size))
        if made.number <= 0 and call.step.error:
            text = f"needs at least {reach - padding} on axis {2 + at} for its window, and got {size.number}"
            call.object("size", text, made)
    return result


@shape_of("Conv ConvInteger QLinearConv DeformConv com.microsoft::FusedConv")
def convolution(call: Call) -> Dims:
    filters, per_group, *kernel = call.shape(3 if call.op == "QLinearConv" else 1)
    call.need_rank(0, 2 + len(kernel))
    batch, channels, *space = call.shape(0)
    call.agree(
        channels, per_group * call.attribute("group", 1), "got {0} channels, and its weights expect {1}"
    )
    return [batch, filters, *_slide(call, space, [width.number for width in kernel])]


@shape_of("MaxPool AveragePool LpPool")
def pooling(call: Call) -> Dims:
    kernel = call.attribute("kernel_shape")
    call.need_rank(0, 2 + len(kernel))
    return call.shape(0)[:2] + _slide(call, call.shape(0)[2:], kernel)


@shape_of("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pooling(call: Call) -> Dims:
    dims = call.shape(0)
    return dims[:2] + [Term(1, note="it pools the whole axis")] * len(dims[2:])


def _spread(call: Call, space: Dims, kernel: list[int]) -> Dims:
    extra = call.attribute("output_padding") or [0] * len(space)
    result = []
    for size, more, (reach, stride, front, back) in zip(space, extra, _geometry(call, kernel), strict=True):
        made = size * stride if _is_same(call) else (size - 1) * stride + reach + more - (front + back)
        note = f"it undoes a window of {reach} with stride {stride}"
        effect = "strided" if made.number == size.number * stride else "changed"
        result.append(
            call.at_least(made.but(note=note, effect=effect, before=size), 1, "the size of its result")
        )
    return result


@shape_of("ConvTranspose")
def transposed_convolution(call: Call) -> Dims:
    expected, per_group, *kernel = call.shape(1)
    call.need_rank(0, 2 + len(kernel))
    batch, channels, *space = call.shape(0)
    call.agree(channels, expected, "got {0} channels, and its weights expect {1}")
    fixed = [
        Term(size, note="its attribute output_shape says so") for size in call.attribute("output_shape", [])
    ]
    sizes = fixed[-len(space) :] or _spread(call, space, [width.number for width in kernel])
    return [batch, per_group * call.attribute("group", 1), *sizes]


@shape_of("MaxUnpool")
def unpooling(call: Call) -> Dims:
    dims = call.shape(0)
    return call.numbers(2) or dims[:2] + _spread(call, dims[2:], call.attribute("kernel_shape"))


@shape_of("Col2Im")
def columns_to_image(call: Call) -> Dims:
    batch, columns, _ = call.shape(0)
    return [batch, exactly(columns, product(call.numbers(2))), *call.numbers(1)]


@shape_of("CausalConvWithState")
def causal_convolution(call: Call) -> tuple[Dims, ...]:
    dims = call.shape(0)
    return dims, [*dims[:2], (call.shape(1)[2] - 1) * call.attribute("dilation", 1)]


@shape_of("GridSample")
def grid_sample(call: Call) -> Dims:
    data, grid = call.shape(0), call.shape(1)
    call.agree(data[0], grid[0], "got a batch of {0}, and a grid for {1}")
    return [*data[:2], *grid[1:-1]]


@shape_of("RoiAlign MaxRoiPool")
def regions(call: Call) -> Dims:
    sizes = call.attribute("pooled_shape") or [
        call.attribute("output_height", 1),
        call.attribute("output_width", 1),
    ]
    if call.op == "RoiAlign":
        call.agree(call.shape(1)[0], call.shape(2)[0], "got {0} boxes and {1} batch indices")
    return [call.shape(1)[0], call.shape(0)[1], *map(Term, sizes)]


@shape_of("STFT")
def short_time_fourier(call: Call) -> Dims:
    batch, length, *_ = call.shape(0)
    frame = call.element(3) if call.has(3) else call.shape(2)[0]
    step = call.at_least(call.element(1), 1, "its step")
    call.at_least(frame, 1, "its frame length")
    frames = ((length - frame) // step + 1).but(
        note=f"frames of {frame.number}, every {step.number}", before=length
    )
    if length.number < frame.number:
        call.object(
            "size", f"needs at least {frame.number} samples for one frame, and got {length.number}", frames
        )
    return [batch, frames, frame // 2 + 1 if call.attribute("onesided", 1) else frame, Term(2)]


@shape_of("DFT")
def fourier(call: Call) -> Dims:
    dims = call.shape(0)
    (given,) = call.numbers(2, "axis") or [Term(1 if call.opset < 20 else -2)]
    axis, halved = call.axis(given.number, len(dims)), call.attribute("onesided", 0)
    if halved and call.attribute("inverse", 0):
        dims[axis], dims[-1] = call.element(1) if call.has(1) else (dims[axis] - 1) * 2, Term(1)
        return dims
    length = call.at_least(call.element(1), 1, "its length") if call.has(1) else dims[axis]
    dims[axis], dims[-1] = length // 2 + 1 if halved else length, Term(2)
    return dims
