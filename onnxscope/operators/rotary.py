"""Rotary embeddings, which turn each head by angles that a table holds for each position."""

from onnxscope.operators.attention_parts import (
    axes_of,
    fits,
    head_count,
    per_head,
    positions_inside,
    table_holds,
)
from onnxscope.operators.call import Call, Dims, shape_of
from onnxscope.operators.terms import Term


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
        call.require(
            dims[2], "multiple-of", columns * 2, "got {0} features, and tables for heads of size {1}"
        )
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
