"""What attention operators share, ONNX's own attention and its cache, and rotary embeddings."""

from onnxscope.base import words
from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.terms import Term, exactly, greatest


def axes_of(call: Call, slot: int, *ranks: int) -> Dims:
    """An operand's axes. A rank that is not among those given is a conflict, and ends the rule."""
    rank = len(call.value(slot).shape)
    call.need_rank(slot, min(ranks, key=lambda allowed: abs(allowed - rank)))
    return call.shape(slot)


def fits(call: Call, slot: int, what: str, **wanted: Term | int | None) -> Dims:
    """Require an operand to have these axes, in order. Each keyword says what its axis counts."""
    dims = axes_of(call, slot, len(wanted))
    for size, (meaning, other) in zip(dims, wanted.items(), strict=True):
        if other is not None:
            call.agree(size, other, f"got {{0}} as the {_spelled(meaning)} of its {what}, and needs {{1}}")
    return dims


def _spelled(meaning: str) -> str:
    return {"batch": "batch size", "heads": "number of heads"}.get(meaning, meaning.replace("_", " "))


def head_count(call: Call, attribute: str) -> Term:
    heads = call.integer(attribute)
    call.expect(heads > 0, "at least one head")
    return Term(heads, how="constant", note=f"the attribute {attribute} is {heads}")


def per_head(call: Call, width: Term, heads: Term, attribute: str = "num_heads") -> Term:
    text = f"cannot share {{0}} features equally among {{1}} heads ({attribute})"
    call.require(width, "multiple-of", heads, text)
    return exactly(width, heads)


def grouped(call: Call, heads: Term, shared: Term) -> None:
    text = "has {0} query heads, which is no multiple of its {1} heads for keys and values"
    call.require(heads, "multiple-of", shared, text)


def fits_or_stretches(call: Call, size: Term, wanted: Term, meaning: str, what: str) -> None:
    if not call.branch("one", size, "==", 1, binding=False):
        call.agree(size, wanted, f"got {{0}} as the {meaning} of its {what}, and needs 1 or {{1}}")


def covers(call: Call, columns: Term, keys: Term, what: str = "mask") -> None:
    call.agree(columns, keys, f"got a {what} for {{0}} positions, and has {{1}} keys")


def attention_bias(call: Call, slot: int, batch: Term, heads: Term, length: Term, keys: Term) -> None:
    if call.has(slot):
        dims = fits(call, slot, "attention bias", batch=None, heads=None, query_length=length, keys=None)
        fits_or_stretches(call, dims[0], batch, "batch size", "attention bias")
        fits_or_stretches(call, dims[1], heads, "number of heads", "attention bias")
        covers(call, dims[3], keys, "bias")


def one_number(call: Call, slot: int, what: str) -> Term:
    for size in axes_of(call, slot, 0, 1):
        call.agree(size, 1, f"got {{0}} numbers as its {what}, and needs one")
    return call.number(slot)


def table_holds(call: Call, slot: int, needed: Term) -> None:
    """Require a table to have a row for each of so many positions."""
    rows = call.size(slot, 0)
    if call.violates(needed, "<=", rows):
        text = f"needs {needed.number} positions, and its table {call.value(slot).name} has {rows.number}"
        call.add_conflict("mismatch", text, needed, rows, lambda left, right: left <= right)


def positions_inside(call: Call, slot: int, table: int) -> None:
    """Require each position in an operand to be a row of a table. None counts from the end."""
    if call.value(slot).is_empty:
        return
    rows, (low, high) = call.size(table, 0), call.named_extremes(slot)
    too_low, too_high = call.violates(low, ">=", 0), call.violates(high, "<", rows)
    if too_low or too_high:
        array = call.array(slot)
        worst = call.element(slot, int(array.argmax() if too_high else array.argmin()))
        has = f"{call.value(table).name} has {words.count(rows.number, 'row')}"
        call.add_conflict("index", f"got the position {worst.number}, and its table {has}", worst, rows)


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
    result = [batch, length, (shared if own_heads else heads) * value_width]
    return result, [batch, *state], [batch, length, *state]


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
                text = f"got {{0}} as the width of its {what}, and needs {{1}} or {other.number}"
                call.agree(width, shared, text)
    state = [batch, shared, key_size, value_size]
    return [batch, length, greatest(heads, shared) * value_size], [Term(window), *state] if window else state


@shape_of("com.microsoft::LinearAttentionGate")
def linear_attention_gate(call: Call) -> Dims:
    dims = call.shape(0, min_rank=1)
    fits(call, 1, "bias", heads=dims[-1])
    fits(call, 2, "scale", heads=dims[-1])
    return dims


def _tokens(call: Call) -> tuple[Term, Term]:
    """The batch size and the number of tokens."""
    knows_heads = call.step.spec.domain or call.attribute("num_heads", 0)
    dims = axes_of(call, 0, 3, 4) if knows_heads else axes_of(call, 0, 4)
    return dims[0], dims[-2]


def _rotated(call: Call, columns: Term) -> None:
    """Require a column in the tables for each pair of features that is turned."""
    dims, part = call.shape(0), call.attribute("rotary_embedding_dim", 0)
    if len(dims) == 4:
        head_size = dims[3]
    elif call.attribute("num_heads", 0) and (part or call.step.spec.kind != "com.microsoft::RotaryEmbedding"):
        head_size = per_head(call, dims[2], head_count(call, "num_heads"))
    else:  # the tables decide the size of a head
        text = "got {0} features, and tables for heads of size {1}"
        call.require(dims[2], "multiple-of", columns * 2, text)
        return
    if part:
        call.require(head_size, ">=", part, "has heads of size {0}, and a rotary_embedding_dim of {1}")
    if part and call.step.spec.domain and call.branch("side", columns, "==", head_size // 2, binding=False):
        return  # tables for the whole head will do
    pairs = (Term(part) if part else head_size) // 2
    call.agree(pairs, columns, "rotates {0} pairs of features, and its tables have {1} columns")


def _tables(call: Call, slot: int) -> None:
    rows, columns = axes_of(call, slot, 2)
    fits(call, slot + 1, "table of sines", length=rows, width=columns)
    _rotated(call, columns)


@shape_of("RotaryEmbedding")
def rotary_embedding(call: Call) -> Dims:
    batch, length = _tokens(call)
    if call.has(3):
        _tables(call, 1)
        fits(call, 3, "positions", batch=batch, length=length)
        table_holds(call, 1, length)
        positions_inside(call, 3, 1)
    else:
        columns = fits(call, 1, "table of cosines", batch=batch, length=length, width=None)[2]
        fits(call, 2, "table of sines", batch=batch, length=length, width=columns)
        _rotated(call, columns)
    return call.shape(0)


@shape_of("com.microsoft::RotaryEmbedding com.microsoft::MRotaryEmbedding")
def contrib_rotary_embedding(call: Call) -> Dims:
    batch, length = _tokens(call)
    _tables(call, 2)
    if call.op == "MRotaryEmbedding":
        fits(call, 1, "positions", number_of_streams=3, batch=batch, length=length)
    elif call.value(1).shape in ((), (1,)):  # the position of the first token
        table_holds(call, 2, call.number(1) + length)
    else:
        fits(call, 1, "positions", batch=batch, length=length)
    if not call.attribute("is_packed_batching", 0):
        table_holds(call, 2, length)
    positions_inside(call, 1, 2)
    return call.shape(0)
