"""ONNX's own attention and its cache, and linear attention."""

from onnxscope.operators.attention_parts import (
    axes_of,
    covers,
    fits,
    fits_or_stretches,
    grouped,
    head_count,
    per_head,
)
from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.terms import Term, greatest


def _in_heads(call: Call, slot: int, attribute: str) -> Dims:
    """An operand as batch, heads, length and head size."""
    dims = axes_of(call, slot, 3, 4)
    if len(dims) == 4:
        return dims
    heads = head_count(call, attribute)
    return [dims[0], heads, dims[1], per_head(call, dims[2], heads, attribute)]


def _mask(call: Call, batch: Term, heads: Term, length: Term, keys: Term) -> None:
    """ONNX lets a mask stretch over the queries, and be short. ONNX Runtime allows it from opset 25."""
    is_strict = call.opset < 25
    *outer, columns = axes_of(call, 3, 2, 3, 4) if is_strict else axes_of(call, 3, 1, 2, 3, 4)
    wanted = {"query length": length, "number of heads": heads, "batch size": batch}
    for size, (meaning, other) in zip(outer[::-1], wanted.items(), strict=False):
        fits_or_stretches(call, size, other, meaning, "mask")
    if is_strict:
        call.agree(outer[-1], length, "got a mask for {0} queries, and has {1}")
        covers(call, columns, keys)


@shape_of("Attention")
def attention(call: Call) -> tuple[Dims, ...]:
    rank = len(axes_of(call, 0, 3, 4) if call.attribute("q_num_heads", 0) else axes_of(call, 0, 4))
    for slot in (1, 2):
        axes_of(call, slot, rank)
    batch, heads, length, head_size = _in_heads(call, 0, "q_num_heads")
    key_batch, shared, keys, key_size = _in_heads(call, 1, "kv_num_heads")
    value_batch, value_heads, values, value_size = _in_heads(call, 2, "kv_num_heads")
    grouped(call, heads, shared)
    call.agree(key_batch, batch, "got {0} as the batch size of its keys, and needs {1}")
    call.agree(value_batch, batch, "got {0} as the batch size of its values, and needs {1}")
    call.agree(key_size, head_size, "got heads of size {0} for its keys, and of size {1} for its queries")
    call.agree(shared, value_heads, "got {0} heads of keys and {1} heads of values")
    call.agree(keys, values, "got {0} keys and {1} values")
    if call.has(4):
        past = fits(call, 4, "cached keys", batch=batch, heads=shared, length=None, head_size=key_size)[2]
        fits(call, 5, "cached values", batch=batch, heads=shared, length=past, head_size=value_size)
        keys = past + keys
    if call.has(3):
        _mask(call, batch, heads, length, keys)
    if call.has(6):
        fits(call, 6, "lengths", batch=batch)
        low, high = call.named_extremes(6)
        call.require(low, ">=", 0, "got {0} as the length of a sequence, which must be {1} or more")
        call.require(high, "<=", keys, "got a sequence of {0} tokens, and has {1} keys")
    is_split = len(call.shape(0)) == 4
    return (
        [batch, heads, length, value_size] if is_split else [batch, length, heads * value_size],
        [batch, shared, keys, key_size],
        [batch, shared, keys, value_size],
        [batch, heads, length, keys],
    )


@shape_of("TensorScatter")
def tensor_scatter(call: Call) -> Dims:
    cache = call.shape(0)
    update, along = axes_of(call, 1, len(cache)), call.axis(call.attribute("axis", -2), len(cache))
    for axis, (size, wanted) in enumerate(zip(update, cache, strict=True)):
        if axis != along:
            call.agree(size, wanted, f"got {{0}} on axis {axis} of its update, and its cache has {{1}}")
    end = update[along]
    if call.has(2):
        fits(call, 2, "write indices", batch=cache[0])
    if call.has(2) and not call.value(2).is_empty:
        low, high = call.named_extremes(2)
        call.require(low, ">=", 0, "writes at position {0}, which must be {1} or more")
        if call.attribute("mode", "linear") == "linear":
            end = high + end
    call.require(end, "<=", cache[along], "needs {0} positions, and its cache has room for {1}")
    return cache


@shape_of("LinearAttention")
def linear_attention(call: Call) -> tuple[Dims, ...]:
    batch, heads, length, width = _in_heads(call, 0, "q_num_heads")
    own_heads = call.attribute("v_num_heads", 0) > 0
    _, shared, _, value_width = _in_heads(call, 2, "v_num_heads" if own_heads else "kv_num_heads")
    for dims in map(call.shape, call.slots):
        outer = 2 if len(dims) == 3 else 1
        call.unstated(dims[outer:])  # the widths depend on each other in ways that this rule does not follow
        with call.leniently():
            for what, size, other in zip(("batch", "length"), dims[:outer], call.shape(0), strict=False):
                call.agree(size, other, f"got an operand with a {what} of {{0}}, and queries with {{1}}")
    state = [shared, width, value_width]
    return (
        [batch, length, (shared if own_heads else heads) * value_width],
        [batch, *state],
        [batch, length, *state],
    )


@shape_of("com.microsoft::LinearAttention")
def contrib_linear_attention(call: Call) -> tuple[Dims, ...]:
    batch, heads, length, key_size = _in_heads(call, 0, "q_num_heads")
    fits(call, 1, "keys", batch=batch, length=length, width=None)
    fits(call, 2, "values", batch=batch, length=length, width=None)
    _, shared, _, value_size = _in_heads(call, 2, "kv_num_heads")
    call.require(call.size(1, 2), "multiple-of", key_size, "got keys of {0} features, and heads of size {1}")
    key_heads = call.size(1, 2) // key_size
    call.require(shared, "multiple-of", key_heads, "has {0} heads of values, and got {1} heads of keys")
    window = call.attribute("state_window", 0)
    if call.has(3) and not window:
        fits(call, 3, "state", batch=batch, heads=shared, key_size=key_size, value_size=value_size)
    for slot, what, other in ((4, "decay", shared * key_size), (5, "update rate", Term(1))):
        if call.has(slot):
            width = fits(call, slot, what, batch=batch, length=length, width=None)[2]
            if not call.branch("side", width, "==", other, binding=False):
                call.agree(
                    width, shared, f"got {{0}} as the width of its {what}, and needs {{1}} or {other.number}"
                )
    state = [batch, shared, key_size, value_size]
    return [batch, length, greatest(heads, shared) * value_size], [Term(window), *state] if window else state


@shape_of("com.microsoft::LinearAttentionGate")
def linear_attention_gate(call: Call) -> Dims:
    dims = call.shape(0, min_rank=1)
    fits(call, 1, "bias", heads=dims[-1])
    fits(call, 2, "scale", heads=dims[-1])
    return dims
