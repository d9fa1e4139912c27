"""The fused operators that ONNX Runtime's optimizers write, and others of its own that have no family."""

from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.demands import need_shape
from onnxscope.operators.indexing import in_range
from onnxscope.operators.products import multiplied
from onnxscope.operators.terms import Term
from onnxscope.operators.windows import convolved, pooled


def _per_feature(call: Call, width: Term, **slots: int) -> None:
    """Require operands, given by their roles, to have one entry for each feature."""
    for role, slot in slots.items():
        if call.has(slot) and len(call.shape(slot)) == 1 and not _is_fixed(width):
            call.agree(width, call.size(slot, 0), f"got {{0}} features, and its {role} has {{1}}")
        else:
            need_shape(call, slot, role, [[width]], f"it has one entry for each of {width.number} features")


def _is_fixed(size: Term) -> bool:
    return size.ref is None or size.ref.value.is_literal


@shape_of("com.microsoft::BiasGelu com.microsoft::FastGelu")
def biased_gelu(call: Call) -> Dims:
    call.need_ranks(0, 1)
    _per_feature(call, call.size(0, -1), bias=1)
    return call.shape(0)


@shape_of("com.microsoft::SkipLayerNormalization com.microsoft::SkipSimplifiedLayerNormalization")
def skip_layer_norm(call: Call) -> tuple[Dims, ...]:
    call.need_ranks(0, 2, 3)
    data = call.shape(0)
    call.need_ranks(1, 2, len(data))
    for back in (2, 1):  # the kernel repeats or cuts the skip input's batch without complaint
        text = f"got {{0}} on axis {len(data) - back}, and its skip input has {{1}}"
        call.agree(data[-back], call.size(1, -back), text)
    if call.op == "SkipLayerNormalization":
        _per_feature(call, data[-1], gamma=2, beta=3, bias=4)
    else:
        _per_feature(call, data[-1], gamma=2, bias=3)
    return data, *[[*data[:-1], Term(1)]] * 2, data


@shape_of("com.microsoft::EmbedLayerNormalization com.microsoft::QEmbedLayerNormalization")
def embed_layer_norm(call: Call) -> tuple[Dims, ...]:
    for slot in (0, 2, 3):
        call.need_rank(slot, 2)
    (batch, length), (vocabulary, width) = call.shape(0), call.shape(2)
    for slot, role in ((1, "segment ids"), (7, "mask")):
        _like_tokens(call, slot, role)
    _per_feature(call, width, gamma=5, beta=6)
    for slot, role in ((3, "table of positions"), (4, "table of segments")):
        if call.has(slot):
            call.need_rank(slot, 2)
            need_shape(call, slot, role, [[call.size(slot, 0), width]], "it is as wide as the table of words")
    in_range(call, 0, vocabulary, "its table of words", from_end=False)
    if call.has(1) and call.has(4):
        in_range(call, 1, call.size(4, 0), "its table of segments", from_end=False)
    if call.op == "EmbedLayerNormalization" and call.has(8):
        in_range(call, 8, call.size(3, 0), "its table of positions", from_end=False)
    else:
        call.require(length, "<=", call.size(3, 0), "got {0} tokens, and its table has {1} positions")
    return [batch, length, width], [batch], [batch, length, width]


def _like_tokens(call: Call, slot: int, role: str) -> None:
    if call.has(slot):
        call.need_rank(slot, 2)
        for axis, (size, tokens) in enumerate(zip(call.shape(slot), call.shape(0), strict=True)):
            call.agree(size, tokens, f"got {{0}} on axis {axis} of its {role}, and {{1}} in its token ids")


def _transposed(call: Call, slot: int, letter: str) -> Dims:
    dims = call.shape(slot, min_rank=1)
    if call.attribute(f"transBatch{letter}", 0):
        dims = [*dims[1:-1], dims[0], dims[-1]]
    if call.attribute(f"trans{letter}", 0) and len(dims) > 1:
        dims[-2:] = dims[-1], dims[-2]
    return dims


@shape_of("com.microsoft::FusedMatMul com.microsoft::TransposeMatMul")
def fused_matmul(call: Call) -> Dims:
    if call.attribute("transBatchA", 0) or call.attribute("transBatchB", 0):
        call.need_ranks(0, 3)
        call.need_rank(1, len(call.shape(0)))
    return multiplied(call, _transposed(call, 0, "A"), _transposed(call, 1, "B"))


@shape_of("com.microsoft::FusedConv")
def fused_convolution(call: Call) -> Dims:
    result = convolved(call, 1)
    if call.has(3):
        call.need_rank(3, len(result))
        for axis, (size, added) in enumerate(zip(result, call.shape(3), strict=True)):
            call.agree(size, added, f"makes {{0}} on axis {axis}, and the tensor that it adds has {{1}}")
    return result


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
