"""The fused operators that ONNX Runtime's transformer optimizer writes into models."""

from onnxscope.provenance.call import Call, Dims, shape_of
from onnxscope.provenance.operators.indexing import in_range
from onnxscope.provenance.terms import Term


@shape_of("com.microsoft::SkipLayerNormalization com.microsoft::SkipSimplifiedLayerNormalization")
def skip_layer_norm(call: Call) -> tuple[Dims, ...]:
    data = call.shape(0)
    for back, (size, skipped) in enumerate(zip(data[::-1], call.shape(1)[::-1], strict=False)):
        if back < 2 or not call.branch("one", skipped, "==", 1, binding=False):
            call.agree(
                size, skipped, f"got {{0}} on axis {len(data) - 1 - back}, and its skip input has {{1}}"
            )
    return data, *[[*data[:-1], Term(1)]] * 2, data


@shape_of("com.microsoft::EmbedLayerNormalization")
def embed_layer_norm(call: Call) -> tuple[Dims, ...]:
    (batch, length), (vocabulary, width), (positions, _) = (
        call.shape(0, 2),
        call.shape(2, 2),
        call.shape(3, 2),
    )
    in_range(call, 0, vocabulary, "its table of words")
    if not call.has(8):
        call.require(length, "<=", positions, "got {0} tokens, and its table has {1} positions")
    return [batch, length, width], [batch], [batch, length, width]


def _covers(call: Call, slot: int, keys: Term) -> None:
    if call.has(slot) and len(call.shape(slot)) in (2, 3):
        call.agree(call.shape(slot)[-1], keys, "got a mask for {0} positions, and has {1} keys")


@shape_of("com.microsoft::Attention")
def attention(call: Call) -> tuple[Dims, ...]:
    (batch, length, width), (expected, packed) = call.shape(0, 3), call.shape(1, 2)
    call.agree(width, expected, "got {0} features, and its weights expect {1}")
    _covers(call, 3, call.size(4, 3) + length if call.has(4) else length)
    widths = call.integers("qkv_hidden_sizes", 3, 0)
    return ([batch, length, Term(widths[2]) if widths[2] else call.divide(packed, 3)],)


@shape_of("com.microsoft::MultiHeadAttention")
def multi_head_attention(call: Call) -> tuple[Dims, ...]:
    (batch, length, _), (_, keys, _), (_, values, width) = (call.shape(slot, 3) for slot in range(3))
    call.agree(keys, values, "got {0} keys and {1} values")
    _covers(call, 4, call.size(6, 2) + keys if call.has(6) else keys)
    return ([batch, length, width],)
