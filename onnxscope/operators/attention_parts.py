"""What the attention operators have in common: heads, caches, masks and tables of positions."""

from onnxscope.base import words
from onnxscope.operators.call import Call, Dims
from onnxscope.operators.terms import Term, exactly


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
