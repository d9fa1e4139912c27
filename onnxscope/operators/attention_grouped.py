"""ONNX Runtime's attention for decoders, in which several query heads share their keys and values."""

from typing import NamedTuple

from onnxscope.operators.attention_parts import (
    attention_bias,
    axes_of,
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
    call.require(
        low, ">=", 1 if is_prompt else query.length, "got a sequence of {0} tokens, and needs {1} or more"
    )
    if call.attribute("do_rotary", 0):
        _rotary_tables(call, 9, query.head_size, total)
    cache = [query.batch, query.shared, room, width]
    return query.result, cache, cache
