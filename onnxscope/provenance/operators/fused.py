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
