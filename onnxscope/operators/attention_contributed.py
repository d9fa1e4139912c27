"""ONNX Runtime's attention operators: fused ones, and those whose query heads share keys and values."""

from typing import NamedTuple

from onnxscope.operators.attention import (
    attention_bias,
    axes_of,
    covers,
    fits,
    grouped,
    head_count,
    one_number,
    per_head,
    positions_inside,
    table_holds,
)
from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.terms import Term, greatest, product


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
        past = fits(
            call, cache, "cache", halves=2, batch=batch, heads=heads, length=None, head_size=head_size
        )[3]
        keys = present = past + length
        if call.attribute("past_present_share_buffer", 0) and not quantized:
            keys, present = one_number(call, 6, "past length") + length, past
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
        text = "got heads of size {0} for its values, and of size {1} for its keys"
        call.agree(value_size, head_size, text)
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


class _Query(NamedTuple):
    batch: Term
    length: Term
    heads: Term
    shared: Term  # the heads of keys and values
    head_size: Term
    new_keys: Term

    @property
    def result(self) -> Dims:
        return [self.batch, self.length, self.heads * self.head_size]


def _query(call: Call) -> _Query:
    """Without keys, the query holds the keys and values too."""
    batch, length, width = axes_of(call, 0, 3)
    heads, shared = head_count(call, "num_heads"), head_count(call, "kv_num_heads")
    grouped(call, heads, shared)
    new_keys = length
    if call.has(1):
        head_size = per_head(call, width, heads)
        _, new_keys, _ = fits(call, 1, "keys", batch=batch, length=None, width=shared * head_size)
        # A layer that reads another layer's cache gets no keys of its own.
        if not call.branch("zero", new_keys, "==", 0, binding=False):
            call.agree(new_keys, length, "got {0} new keys for {1} queries")
        fits(call, 2, "values", batch=batch, length=new_keys, width=shared * head_size)
    else:
        head_size = per_head(call, width, heads + shared * 2, "num_heads + 2 × kv_num_heads")
    call.require(head_size, "multiple-of", 8, "has heads of size {0}, and needs a multiple of {1}")
    call.at_least(length, 1, "the number of new tokens")
    return _Query(batch, length, heads, shared, head_size, new_keys)


def _cache(call: Call, query: _Query) -> tuple[Term, Term]:
    """The length of the cache, and its last axis, which holds two numbers a byte if they have 4 bits."""
    width = query.head_size // 2 if call.attribute("kv_cache_bit_width", 0) == 4 else query.head_size
    if not call.has(3):
        return Term(0), width
    batch, heads = query.batch, query.shared
    past = fits(call, 3, "cached keys", batch=batch, heads=heads, length=None, head_size=width)[2]
    fits(call, 4, "cached values", batch=batch, heads=heads, length=past, head_size=width)
    return past, width


def _rotary_tables(call: Call, slot: int, head_size: Term, total: Term) -> None:
    rows, columns = axes_of(call, slot, 2)
    table_holds(call, slot, total)
    fits(call, slot + 1, "table of sines", length=rows, width=columns)
    call.require(head_size, "multiple-of", 16, "rotates heads of size {0}, and needs a multiple of {1}")
    call.require(columns * 2, "<=", head_size, "has tables that rotate {0} features, and heads of size {1}")
    call.require(columns, "multiple-of", 8, "has rotary tables of {0} columns, and needs a multiple of {1}")


def _total_length(call: Call, query: _Query, past: Term, total: Term) -> None:
    """A cache grows by the new keys, unless it is a buffer that has room for them already."""
    call.require(total, ">=", query.new_keys, "got a total length of {0} for {1} new tokens")
    if call.has(3) and not call.branch("fits", total, "<=", past, binding=False):
        text = "got a total length of {0}, and its cache and the new tokens make {1}"
        call.agree(total, past + query.new_keys, text)


def _one_prompt_after_past(call: Call, query: _Query, total: Term) -> None:
    several = call.branch("one", query.length, ">", 1, binding=False)
    if several and call.branch("side", total, "!=", query.length, binding=False):
        text = "got a batch of {0}, and takes several new tokens after earlier ones only in a batch of {1}"
        call.require(query.batch, "<=", 1, text)


def _row_lengths(call: Call, query: _Query, total: Term, room: Term | None) -> None:
    """`seqlens_k` holds the last position of each row of the batch."""
    call.agree(product(call.shape(5, min_rank=1)), query.batch, "got {0} lengths for a batch of {1}")
    if call.value(5).is_empty:
        return
    low, high = call.named_extremes(5)
    call.require(low + 1, ">=", 1, "got {0} as the length of a sequence, which must be {1} or more")
    if room:
        call.require(high + 1, "<=", room, "got a sequence of {0} tokens, and has room for {1}")
    if not call.branch("side", total, "==", query.length, binding=False):
        text = "got {0} as the length of a sequence, which is less than its {1} new tokens"
        call.require(low + 1, ">=", query.length, text)


@shape_of("com.microsoft::GroupQueryAttention")
def group_query_attention(call: Call) -> tuple[Dims, ...]:
    query = _query(call)
    past, width = _cache(call, query)
    total = one_number(call, 6, "total length")
    call.require(total, ">=", 1, "got a total length of {0}, which must be {1} or more")
    slides = call.attribute("sliding_window_cache", 0)
    present = past if slides else greatest(past, total)
    if slides:
        window = call.integer("local_window_size")
        call.require(past, ">=", window, "got a cache of {0} positions for a window of {1}")
    else:
        _total_length(call, query, past, total)
    _one_prompt_after_past(call, query, total)
    if call.has(7):
        _rotary_tables(call, 7, query.head_size, total)
    if not call.has(16):
        _row_lengths(call, query, total, None if slides else present)
    if call.has(9):
        _, given = fits(call, 9, "positions", batch=query.batch, length=None)
        call.require(given, ">=", query.length, "got {0} positions for {1} new tokens")
        if call.attribute("do_rotary", 0):
            positions_inside(call, 9, 7)
    attention_bias(call, 10, query.batch, query.heads, query.length, total)
    if call.has(11):
        fits(call, 11, "sinks", heads=query.heads)
    cache = [query.batch, query.shared, present, width]
    return query.result, cache, cache, [query.batch, query.heads, query.length, total]


@shape_of("com.microsoft::SparseAttention")
def sparse_attention(call: Call) -> tuple[Dims, ...]:
    query = _query(call)
    room, width = _cache(call, query)
    total = one_number(call, 7, "total length")
    layouts, rows = axes_of(call, 5, 2)
    call.require(query.heads, "multiple-of", layouts, "cannot share {0} heads equally among {1} layouts")
    fits(call, 6, "block columns", number_of_layouts=layouts, length=None)
    covered = (rows - 1) * call.integer("sparse_block_size")
    call.require(total, "<=", covered, "needs {0} positions, and its blocks cover {1}")
    call.require(total, "<=", room, "needs {0} positions, and its cache has room for {1}")
    fits(call, 8, "lengths", batch=query.batch)
    low, high = call.named_extremes(8)
    call.require(high, "<=", total, "got a sequence of {0} tokens, and a total length of {1}")
    is_prompt = call.branch("side", total, "==", query.length, binding=False)
    shortest = 1 if is_prompt else query.length
    call.require(low, ">=", shortest, "got a sequence of {0} tokens, and needs {1} or more")
    if call.attribute("do_rotary", 0):
        _rotary_tables(call, 9, query.head_size, total)
    cache = [query.batch, query.shared, room, width]
    return query.result, cache, cache
