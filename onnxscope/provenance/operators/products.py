"""Matrix products and attention."""

from onnxscope.provenance.call import Call, Dims, shape_of
from onnxscope.provenance.operators.elementwise import broadcast
from onnxscope.provenance.terms import Term, exactly


def _inner(call: Call, second: int, columns: Term, rows: Term) -> None:
    both = f"{call.value(0).label} by {call.value(second).label}"
    call.agree(columns, rows, f"cannot multiply {both}: the inner sizes are {{0}} and {{1}}")


@shape_of(
    "MatMul MatMulInteger QLinearMatMul com.microsoft::MatMulIntegerToFloat "
    "com.microsoft::DynamicQuantizeMatMul"
)
def matmul(call: Call) -> Dims:
    second = 3 if call.op == "QLinearMatMul" else 1
    a, b = call.shape(0), call.shape(second)
    _inner(call, second, a[-1], b[-2] if len(b) > 1 else b[0])
    return [*broadcast(call, [a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else [])]


@shape_of("com.microsoft::MatMulNBits")
def matmul_bits(call: Call) -> Dims:
    *outer, columns = call.shape(0)
    call.agree(columns, call.attribute("K"), "got an inner size of {0}, and its weights have {1}")
    return [*outer, Term(call.attribute("N"))]


@shape_of("Gemm")
def gemm(call: Call) -> Dims:
    call.need_rank(0, 2)
    rows, inner = call.shape(0)[:: -1 if call.attribute("transA", 0) else 1]
    depth, columns = call.shape(1)[:: -1 if call.attribute("transB", 0) else 1]
    _inner(call, 1, inner, depth)
    if call.has(2):
        broadcast(call, [[rows, columns], call.shape(2)])
    return [rows, columns]


@shape_of("Einsum")
def einsum(call: Call) -> Dims:
    given, arrow, wanted = call.attribute("equation").replace(" ", "").replace("...", ".").partition("->")
    uses: dict[str, list[Dims]] = {}
    for slot, letters in enumerate(given.split(",")):
        dims = call.shape(slot)
        if "." not in letters:
            call.need_rank(slot, len(letters))
        spare = len(dims) - len(letters) + 1
        for letter in letters:
            width = spare if letter == "." else 1
            uses.setdefault(letter, []).append(dims[:width])
            dims = dims[width:]
    for letter, places in uses.items():
        first, *rest = [dims[0] for dims in places if letter != "." and dims[0].number != 1] or [Term(1)]
        for other in rest:
            call.agree(first, other, f"got both {{0}} and {{1}} for the letter {letter}")
    if not arrow:
        wanted = "".join(
            sorted(letter for letter, places in uses.items() if letter == "." or len(places) == 1)
        )
    return [size for letter in wanted if letter in uses for size in broadcast(call, uses[letter])]


def _heads(call: Call, slot: int, attribute: str) -> Dims:
    """An operand of attention as batch, heads, length and width."""
    dims = call.shape(slot)
    if len(dims) == 4:
        return dims
    heads = Term(call.attribute(attribute))
    return [dims[0], heads, dims[1], exactly(dims[2], heads)]


@shape_of("Attention")
def attention(call: Call) -> tuple[Dims, ...]:
    batch, heads, length, width = _heads(call, 0, "q_num_heads")
    _, shared, keys, key_width = _heads(call, 1, "kv_num_heads")
    *_, values, value_width = _heads(call, 2, "kv_num_heads")
    call.agree(width, key_width, "got queries of width {0} and keys of width {1}")
    call.agree(keys, values, "got {0} keys and {1} values")
    seen = call.shape(4)[2] + keys if call.has(4) else keys
    if call.has(3) and call.step.error:
        broadcast(call, [[batch, heads, length, seen], call.shape(3)])
    result = (
        [batch, heads, length, value_width]
        if len(call.shape(0)) == 4
        else [batch, length, heads * value_width]
    )
    return (
        result,
        [batch, shared, seen, key_width],
        [batch, shared, seen, value_width],
        [batch, heads, length, seen],
    )


@shape_of("LinearAttention")
def linear_attention(call: Call) -> tuple[Dims, ...]:
    batch, heads, length, width = _heads(call, 0, "q_num_heads")
    own_heads = call.attribute("v_num_heads", 0) > 0
    _, shared, _, value_width = _heads(call, 2, "v_num_heads" if own_heads else "kv_num_heads")
    state = [shared, width, value_width]
    return (
        [batch, length, (shared if own_heads else heads) * value_width],
        [batch, *state],
        [batch, length, *state],
    )


@shape_of("GroupedMatMul")
def grouped_matmul(call: Call) -> Dims:
    (rows, inner), (_, *matrix) = call.shape(0), call.shape(1)
    depth, columns = matrix[:: -1 if call.attribute("transB", 0) else 1]
    _inner(call, 1, inner, depth)
    return [rows, call.shape(2)[1], columns]
