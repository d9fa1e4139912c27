"""Matrix products."""

import re

from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.elementwise import broadcast
from onnxscope.operators.terms import Term, written


def _inner(call: Call, second: int, columns: Term, rows: Term) -> None:
    if call.violates(columns, "==", rows):
        both = f"{call.value(0).label} by {call.value(second).label}"
        text = f"cannot multiply {both}: the inner sizes are {columns.number} and {rows.number}"
        call.add_conflict("mismatch", text, columns, rows)


def multiplied(call: Call, a: Dims, b: Dims, second: int = 1) -> Dims:
    """The shape of a matrix product. `second` is the slot of its right operand."""
    call.need_ranks(0, 1)
    call.need_ranks(second, 1)
    _inner(call, second, a[-1], b[-2] if len(b) > 1 else b[0])
    matrix = [*a[-2:-1], *(b[-1:] if len(b) > 1 else [])]
    return [*broadcast(call, [a[:-2], b[:-2]], len(matrix)), *matrix]


@shape_of("MatMul com.microsoft::MatMulInteger16")
def matmul(call: Call) -> Dims:
    return multiplied(call, call.shape(0), call.shape(1))


def stretches_to(call: Call, wanted: Dims, given: Dims) -> None:
    """Require an operand to broadcast to a shape that does not give way itself."""
    for back, (size, other) in enumerate(zip(wanted[::-1], given[::-1], strict=False), 1):
        if not call.branch("one", other, "==", 1, binding=False) and call.violates(size, "==", other):
            both, axis = f"{written(wanted)} with {written(given)}", len(wanted) - back
            text = f"cannot broadcast {both}: axis {axis} is {size.number} against {other.number}"
            call.add_conflict("mismatch", text, size, other)


def general_product(call: Call, second: int, added: int) -> Dims:
    """The shape of a Gemm whose right operand and addend are in these slots."""
    call.need_ranks(0, 2 if call.op == "Gemm" else 1, 2)
    call.need_rank(second, 2)
    matrix = [Term(1, note="a vector is one row"), *call.shape(0)][-2:]
    rows, inner = matrix[:: -1 if call.attribute("transA", 0) else 1]
    depth, columns = call.shape(second)[:: -1 if call.attribute("transB", 0) else 1]
    _inner(call, second, inner, depth)
    if call.has(added):
        call.need_ranks(added, 0, 2)
        stretches_to(call, [rows, columns], call.shape(added))
    return [rows, columns]


@shape_of("Gemm com.microsoft::FusedGemm")
def gemm(call: Call) -> Dims:
    return general_product(call, 1, 2)


@shape_of("Einsum")
def einsum(call: Call) -> Dims:
    equation = call.attribute("equation", "").replace(" ", "").replace("...", ".")
    call.expect(re.fullmatch(r"[a-zA-Z.,]*(->[a-zA-Z.]*)?", equation), "an equation of letters")
    given, arrow, wanted = equation.partition("->")
    uses: dict[str, list[Dims]] = {}
    for slot, letters in enumerate(given.split(",")):
        call.expect(letters.count(".") <= 1, "one ellipsis at most")
        if "." not in letters:
            call.need_rank(slot, len(letters))
        dims = call.shape(slot, min_rank=len(letters) - 1)
        spare = len(dims) - len(letters) + 1
        for letter in letters:
            width = spare if letter == "." else 1
            uses.setdefault(letter, []).append(dims[:width])
            dims = dims[width:]
    for letter, places in uses.items():
        sizes = [dims[0] for dims in places if letter != "."]
        wide = [size for size in sizes if not call.branch("one", size, "==", 1, binding=False)]
        for other in wide[1:]:
            call.agree(wide[0], other, f"got both {{0}} and {{1}} for the letter {letter}")
    if not arrow:
        once = (letter for letter, places in uses.items() if letter == "." or len(places) == 1)
        wanted = "".join(sorted(once))
    return [size for letter in wanted if letter in uses for size in broadcast(call, uses[letter], None)]


@shape_of("GroupedMatMul")
def grouped_matmul(call: Call) -> Dims:
    (rows, inner), (_, *matrix) = call.shape(0, 2), call.shape(1, 3)
    depth, columns = matrix[:: -1 if call.attribute("transB", 0) else 1]
    _inner(call, 1, inner, depth)
    return [rows, call.size(2, 1), columns]
