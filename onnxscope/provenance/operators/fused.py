"""The fused operators that ONNX Runtime's transformer optimizer writes into models."""

import operator

from onnxscope.provenance.call import Call, Dims, shape_of
from onnxscope.provenance.terms import Term, exactly


@shape_of("com.microsoft::SkipLayerNormalization com.microsoft::SkipSimplifiedLayerNormalization")
def skip_layer_norm(call: Call) -> tuple[Dims, ...]:
    data = call.shape(0)
    for back, (size, skipped) in enumerate(zip(data[::-1], call.shape(1)[::-1], strict=False)):
        if back < 2 or skipped.number != 1:
            call.agree(
                size, skipped, f"got {{0}} on axis {len(data) - 1 - back}, and its skip input has {{1}}"
            )
    return data, *[[*data[:-1], Term(1)]] * 2, data


@shape_of("com.microsoft::EmbedLayerNormalization")
def embed_layer_norm(call: Call) -> tuple[Dims, ...]:
    (batch, length), (vocabulary, width), (positions, _) = call.shape(0), call.shape(2), call.shape(3)
    if call.step.error:
        call.in_range(0, vocabulary, "its table of words")
        if not call.has(8) and length.number > positions.number:
            text = f"got {length.number} tokens, and its table has {positions.number} positions"
            call.object("mismatch", text, length, positions, operator.le)
    return [batch, length, width], [batch], [batch, length, width]


def _covers(call: Call, slot: int, keys: Term) -> None:
    if call.has(slot) and len(call.shape(slot)) in (2, 3):
        call.agree(call.shape(slot)[-1], keys, "got a mask for {0} positions, and has {1} keys")


@shape_of("com.microsoft::Attention")
def attention(call: Call) -> tuple[Dims, ...]:
    (batch, length, width), (expected, packed) = call.shape(0), call.shape(1)
    call.agree(width, expected, "got {0} features, and its weights expect {1}")
    _covers(call, 3, call.shape(4)[3] + length if call.has(4) else length)
    widths = call.attribute("qkv_hidden_sizes")
    return ([batch, length, Term(widths[2]) if widths else exactly(packed, 3)],)


@shape_of("com.microsoft::MultiHeadAttention")
def multi_head_attention(call: Call) -> tuple[Dims, ...]:
    (batch, length, _), (_, keys, _), (_, values, width) = call.shape(0), call.shape(1), call.shape(2)
    call.agree(keys, values, "got {0} keys and {1} values")
    _covers(call, 4, call.shape(6)[2] + keys if call.has(6) else keys)
    return ([batch, length, width],)
