"""ONNX Runtime's own operators that belong to no larger family."""

from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.terms import Term
from onnxscope.operators.windows import pooled


@shape_of("com.microsoft::CDist")
def distances(call: Call) -> Dims:
    call.need_rank(0, 2)
    call.need_rank(1, 2)
    call.agree(call.size(0, 1), call.size(1, 1), "got points with {0} features, and compares them to {1}")
    return [call.size(0, 0), call.size(1, 0)]


@shape_of("com.microsoft::ExpandDims")
def expand_dims(call: Call) -> Dims:
    dims = call.shape(0)
    axis = call.axis(int(call.pin(call.number(1))), len(dims) + 1)
    dims.insert(axis, Term(1, note="it inserts an axis of 1"))
    return dims


@shape_of("com.microsoft::UnfoldTensor")
def unfold(call: Call) -> Dims:
    dims, size = call.shape(0), call.integer("size")
    axis = call.axis(call.attribute("dim", -1), len(dims))
    call.require(dims[axis], ">=", size, f"got {{0}} on axis {axis}, and cuts windows of {{1}}")
    dims[axis] = (dims[axis] - size) // call.attribute("step", 1) + 1
    return [*dims, Term(size)]


@shape_of("com.microsoft::CropAndResize")
def crop_and_resize(call: Call) -> Dims:
    for slot, rank in enumerate((4, 2, 1, 1)):
        call.need_rank(slot, rank)
    call.agree(call.size(1, 1), 4, "got boxes of {0} numbers, and needs {1}")
    call.agree(call.size(1, 0), call.size(2, 0), "got {0} boxes and {1} batch indices")
    call.agree(call.size(3, 0), 2, "got a crop size of {0} numbers, and needs {1}")
    return [call.size(1, 0), call.size(0, 1), *call.numbers(3)]


@shape_of("com.microsoft::NhwcMaxPool")
def pooling_channels_last(call: Call) -> Dims:
    batch, *space, channels = call.shape(0, min_rank=2)
    return [batch, *pooled(call, [batch, channels, *space])[2:], channels]


@shape_of("com.microsoft::NGramRepeatBlock")
def block_repeats(call: Call) -> Dims:
    call.need_rank(0, 2)
    call.need_rank(1, 2)
    call.agree(call.size(0, 0), call.size(1, 0), "got {0} rows of tokens and {1} rows of scores")
    return call.shape(1)
