"""ONNX Runtime's attention in which every head has keys and values of its own."""

from onnxscope.operators.attention_parts import (
    attention_bias,
    axes_of,
    covers,
    fits,
    head_count,
    one_number,
    per_head,
)
from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.terms import Term


def _mask(call: Call, slot: int, batch: Term, length: Term, keys: Term) -> None:
    """A mask has a column for each key, or else it is a list of lengths and offsets."""
    if not call.has(slot):
        return
    dims = axes_of(call, slot, 1, 2, 3, 4)
    if len(dims) == 1:
        lists = [batch * 3 + 2] if call.op == "MultiHeadAttention" else [batch * 3 + 2, batch * 2]
        if not any(call.branch("side", dims[0], "==", size, binding=False) for size in lists):
            call.agree(dims[0], batch, "got {0} lengths as its mask, for a batch of {1}")
        if call.op != "MultiHeadAttention" and not call.value(slot).is_empty:
            call.require(call.named_extremes(slot)[0], ">=", 0, "got {0} in its mask, and needs {1} or more")
        return
    if len(dims) == 2 and call.op in ("Attention", "QAttention") and _masks_nothing(call, dims, batch):
        return
    call.agree(dims[0], batch, "got {0} as the batch size of its mask, and needs {1}")
    if len(dims) == 3:
        call.agree(dims[1], length, "got a mask for {0} queries, and has {1}")
    if len(dims) < 4:
        covers(call, dims[-1], keys)


def _masks_nothing(call: Call, dims: Dims, batch: Term) -> bool:
    """The kernel ignores a mask of one column, which would add the same number to every key."""
    if not call.branch("one", dims[1], "==", 1, binding=False):
        return False
    return dims[0].number in (1, batch.number)


def _projections(call: Call, packed: Term) -> tuple[Term, Term]:
    """The widths of the keys and of the values."""
    if not call.attribute("qkv_hidden_sizes", []):
        width = call.divide(packed, 3)
        return width, width
    queries, keys, values = map(Term, call.integers("qkv_hidden_sizes", 3, 0))
    call.agree(queries, keys, "has queries of {0} features and keys of {1} (qkv_hidden_sizes)")
    call.agree(packed, queries + keys + values, "has weights of {0} columns, and qkv_hidden_sizes make {1}")
    return keys, values


@shape_of("com.microsoft::Attention com.microsoft::QAttention")
def attention(call: Call) -> tuple[Dims, ...]:
    quantized = call.op == "QAttention"
    mask, cache = (5, 8) if quantized else (3, 4)
    (batch, length, width), (expected, packed) = axes_of(call, 0, 3), axes_of(call, 1, 2)
    call.agree(width, expected, "got {0} features, and its weights expect {1}")
    if call.has(2):
        fits(call, 2, "bias", length=packed)
    heads = head_count(call, "num_heads")
    key_width, value_width = _projections(call, packed)
    head_size = per_head(call, key_width, heads)
    per_head(call, value_width, heads)
    keys = present = length
    if call.has(cache):
        dims = fits(
            call, cache, "cache", halves=2, batch=batch, heads=heads, length=None, head_size=head_size
        )
        keys = present = dims[3] + length
        if call.attribute("past_present_share_buffer", 0) and not quantized:
            keys, present = one_number(call, 6, "past length") + length, dims[3]
    _mask(call, mask, batch, length, keys)
    if not quantized:
        attention_bias(call, 5, batch, heads, length, keys)
    return [batch, length, value_width], [Term(2), batch, heads, present, head_size]


def _keys_and_values(call: Call, batch: Term, heads: Term, head_size: Term) -> tuple[Term, Term]:
    """How many keys are given, and the size of a head of values. With 4 axes they are split into heads."""
    if len(axes_of(call, 1, 3, 4)) == 4:
        keys = fits(call, 1, "keys", batch=batch, heads=heads, length=None, head_size=head_size)[2]
        fits(call, 2, "values", batch=batch, heads=heads, length=keys, head_size=head_size)
        return keys, head_size
    keys = fits(call, 1, "keys", batch=batch, length=None, width=heads * head_size)[1]
    _, values, width = fits(call, 2, "values", batch=batch, length=None, width=None)
    call.agree(keys, values, "got {0} keys and {1} values")
    return keys, per_head(call, width, heads)


def _beams(call: Call, batch: Term, room: Term) -> None:
    """`cache_indirection` says from which beam each cached token comes."""
    rows, beams, _ = fits(call, 9, "cache indirection", rows=None, beams=None, length=room)
    call.agree(rows * beams, batch, "got {0} beams in all, for a batch of {1}")
    low, high = call.named_extremes(9)
    call.require(low, ">=", 0, "got the beam {0}, which must be {1} or more")
    call.require(high, "<", beams, "got the beam {0}, and has {1} beams")


@shape_of("com.microsoft::MultiHeadAttention com.microsoft::DecoderMaskedMultiHeadAttention")
def multi_head_attention(call: Call) -> tuple[Dims, ...]:
    decodes = call.op != "MultiHeadAttention"
    bias, mask, added, cache = (10, 3, 4, 5) if decodes else (3, 4, 5, 6)
    call.expect(call.has(1) and len(call.shape(1)) != 5, "keys that are not packed")
    batch, length, width = axes_of(call, 0, 3)
    if decodes:
        call.agree(length, 1, "got {0} new tokens, and takes {1} at a time")
    heads = head_count(call, "num_heads")
    head_size = per_head(call, width, heads)
    keys, value_size = _keys_and_values(call, batch, heads, head_size)
    if decodes or (call.has(cache) and not call.has(cache + 2)):
        call.agree(
            value_size, head_size, "got heads of size {0} for its values, and of size {1} for its keys"
        )
    if call.has(bias):
        fits(call, bias, "bias", length=width * 2 + heads * value_size)
    present = keys
    if call.has(cache):
        past = fits(call, cache, "cached keys", batch=batch, heads=heads, length=None, head_size=head_size)[2]
        fits(call, cache + 1, "cached values", batch=batch, heads=heads, length=past, head_size=head_size)
        if call.has(cache + 2):  # the cache is a buffer, and this operand says how much of it is in use
            used = one_number(call, cache + 2, "past length")
            call.require(used, ">=", 0, "got {0} as the length of its past, which must be {1} or more")
            keys, present = used + keys, past
            call.require(keys, "<=", past, "needs {0} positions, and its cache has room for {1}")
        else:
            keys = present = past + keys
    if call.has(9):
        _beams(call, batch, present)
    _mask(call, mask, batch, length, keys)
    attention_bias(call, added, batch, heads, length, keys)
    return (
        [batch, length, heads * value_size],
        [batch, heads, present, head_size],
        [batch, heads, present, value_size],
        [batch, heads, length, keys],
    )
