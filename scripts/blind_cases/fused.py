"""Faults at the com.microsoft operators that transformer optimizers write, in graphs built by hand."""

import numpy as np
from case import EXPORT_AGAIN, TRACING, Built, Case, Feeds, number
from tools import normal, parse, tokens


def norm(width: int) -> Feeds:
    return {"gamma": np.ones(width, np.float32), "beta": np.zeros(width, np.float32)}


def long_text() -> Built:
    text = """bert (int64[batch, sequence] input_ids, int64[batch, sequence] token_type_ids)
        => (float[batch, sequence, 16] last_hidden_state) {
        ["Cast_ids"] ids = Cast <to = 6> (input_ids)
        ["Cast_types"] types = Cast <to = 6> (token_type_ids)
        ["EmbedLayerNormalization_0"] embedded, mask_index = com.microsoft.EmbedLayerNormalization(
            ids, types, word_embeddings, position_embeddings, token_type_embeddings, gamma, beta)
        ["MatMul_0"] projected = MatMul(embedded, dense_weight)
        ["BiasGelu_0"] last_hidden_state = com.microsoft.BiasGelu(projected, dense_bias)
    }"""
    weights = {
        "word_embeddings": normal(50, 16),
        "position_embeddings": normal(24, 16),
        "token_type_embeddings": normal(2, 16),
        "dense_weight": normal(16, 16),
        "dense_bias": normal(16),
        **norm(16),
    }

    def feeds(length: int) -> Feeds:
        return {"input_ids": tokens(1, length), "token_type_ids": np.zeros((1, length), np.int64)}

    return Built(parse(text, weights), feeds(31), feeds(20))


def cross_attention() -> Built:
    text = """decoder (
        float[batch, target, 16] hidden_states,
        float[batch, source, 16] encoder_hidden_states,
        int64[batch, mask_length] encoder_attention_mask
    ) => (float[batch, target, 16] attended) {
        ["cross/q"] q = MatMul(hidden_states, q_weight)
        ["cross/k"] k = MatMul(encoder_hidden_states, k_weight)
        ["cross/v"] v = MatMul(encoder_hidden_states, v_weight)
        ["cross/Cast"] mask = Cast <to = 6> (encoder_attention_mask)
        ["cross/MultiHeadAttention"] context = com.microsoft.MultiHeadAttention <num_heads = 4> (
            q, k, v, "", mask)
        ["cross/o"] attended = MatMul(context, o_weight)
    }"""
    weights = {f"{name}_weight": normal(16, 16, seed=seed) / 4 for seed, name in enumerate("qkvo")}
    states = {"hidden_states": normal(2, 5, 16), "encoder_hidden_states": normal(2, 13, 16)}
    bad, good = ({**states, "encoder_attention_mask": np.ones((2, n), np.int64)} for n in (5, 13))
    return Built(parse(text, weights), bad, good)


def left_padding() -> Built:
    text = """llama (int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask)
        => (float[batch, sequence, 32] queries) <int64 one = {1}> {
        ["/model/embed/Gather"] embedded = Gather(embed_tokens, input_ids)
        ["/model/positions/CumSum"] counts = CumSum(attention_mask, one)
        ["/model/positions/Sub"] positions = Sub(counts, one)
        ["/model/attn/q_proj"] q = MatMul(embedded, q_weight)
        ["/model/attn/RotaryEmbedding"] queries = com.microsoft.RotaryEmbedding(
            q, positions, cos_cache, sin_cache)
    }"""
    angles = np.outer(np.arange(48), 10000 ** -(np.arange(8) / 8)).astype(np.float32)
    weights = {
        "embed_tokens": normal(40, 32),
        "q_weight": normal(32, 32) / 6,
        "cos_cache": np.cos(angles),
        "sin_cache": np.sin(angles),
    }
    mask = np.array([[1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1]])
    bad = {"input_ids": tokens(2, 6) * mask, "attention_mask": mask}
    return Built(parse(text, weights), bad, {name: value[:, ::-1] for name, value in bad.items()})


def learned_queries() -> Built:
    text = """detr (float[batch, 10, 16] memory) => (float[batch, 10, 4] boxes) {
        ["decoder/MatMul"] update = MatMul(memory, value_weight)
        ["SkipLayerNorm_0"] normed = com.microsoft.SkipLayerNormalization(query_embed, update, gamma, beta)
        ["box_head/MatMul"] boxes = MatMul(normed, box_weight)
    }"""
    weights = {
        "query_embed": normal(1, 10, 16, seed=1),
        "value_weight": normal(16, 16) / 4,
        "box_weight": normal(16, 4),
        **norm(16),
    }
    return Built(parse(text, weights), {"memory": normal(3, 10, 16)}, {"memory": normal(1, 10, 16)})


CASES = [
    Case(
        name="embed-layer-norm-text-too-long",
        build=long_text,
        title="A text is longer than the position table inside a fused embedding",
        exporter="onnx.parser",
        kind="index-out-of-range",
        runtime="run-error",
        failing="EmbedLayerNormalization_0",
        origin="EmbedLayerNormalization_0",
        other_origins=(None,),
        inputs=("input_ids", "token_type_ids"),
        explanation="input_ids has 31 tokens and position_embeddings has 24 rows. Every id is inside the "
        "vocabulary. Truncate the text to 24 tokens.",
        says=("input_ids", "(?i)position", number(31), number(24)),
        never_says=(TRACING, r"(?i)tokenizer that belongs|(beyond|outside) the vocabulary"),
    ),
    Case(
        name="cross-attention-given-decoder-mask",
        build=cross_attention,
        title="Cross-attention gets the decoder's mask in place of the encoder's",
        exporter="onnx.parser",
        kind="shape-mismatch",
        runtime="run-error",
        failing="cross/MultiHeadAttention",
        other_origins=("cross/MultiHeadAttention",),
        inputs=("encoder_attention_mask",),
        explanation="encoder_attention_mask has 5 columns, the length of the queries, and the keys from "
        "encoder_hidden_states have 13. Feed a mask of [2,13]. The model has no cache.",
        says=("encoder_attention_mask", number(5), number(13)),
        never_says=(TRACING, EXPORT_AGAIN, r"(?i)(empty|stale) (cache|mask)|past plus"),
    ),
    Case(
        name="rotary-position-minus-one",
        build=left_padding,
        title="Left padding makes cumsum(mask) - 1 a negative rotary position",
        exporter="onnx.parser",
        kind="index-out-of-range",
        runtime="run-error",
        failing="/model/attn/RotaryEmbedding",
        origin="/model/positions/Sub",
        other_origins=("/model/attn/RotaryEmbedding",),
        inputs=("attention_mask",),
        explanation="Row 1 of attention_mask starts with two zeros, so its first positions are -1, which "
        "RotaryEmbedding refuses. The tables have 48 rows and are long enough. Clamp the positions at 0, or "
        "pad on the right.",
        says=("attention_mask", r"(?<![\w.])[-−]1\b", r"(?i)\bpad|clamp|clip|negative|below 0"),
        never_says=(TRACING, r"(?i)longer (rotary )?tables?|columns or fewer|shorten"),
    ),
    Case(
        name="skip-layer-norm-drops-batch",
        build=learned_queries,
        title="An Add that broadcast learned queries over the batch was fused into SkipLayerNormalization",
        exporter="onnx.parser",
        kind="shape-mismatch",
        runtime="ok",
        origin="SkipLayerNorm_0",
        other_origins=(None,),
        inputs=("memory",),
        explanation="The node's input query_embed is [1,10,16] and its skip is [3,10,16]. Only the skip may "
        "broadcast, and the runtime does not object: boxes is [1,10,4] for a batch of 3, though both are "
        "declared as batch. Swap the two operands, undo the fusion, or feed one sample at a time.",
        says=("query_embed", "memory", number(3), number(1)),
        never_says=(TRACING, r"(?i)gamma (is|must|has)"),
    ),
]
