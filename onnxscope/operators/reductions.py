"""Operators that fold axes away."""

import itertools

from onnxscope.operators.arithmetic import largest, smallest
from onnxscope.operators.call import Call, Dims, element_at, element_of, shape_of
from onnxscope.operators.terms import Term, product, total

REDUCTIONS = """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""


def reduced_axes(call: Call) -> list[int]:
    rank = len(call.shape(0))
    if call.op.startswith("Arg"):
        return [call.axis(call.attribute("axis", 0), rank)]
    return call.axes(1, rank) or ([] if call.attribute("noop_with_empty_axes", 0) else list(range(rank)))


@shape_of(REDUCTIONS)
def reduction(call: Call) -> Dims:
    axes, kept = reduced_axes(call), Term(1, note="the axis is reduced, and kept as 1")
    dims = [kept if axis in axes else size for axis, size in enumerate(call.shape(0))]
    return dims if call.attribute("keepdims", 1) else [size for size in dims if size is not kept]


@element_of("ReduceProd ReduceSum ReduceMax ReduceMin")
def reduced_element(call: Call, position: tuple[int, ...], slot: int) -> Term | None:
    """Spelled out for a few numbers, such as the product of a shape."""
    shape, axes = call.value(0).shape, reduced_axes(call)
    if not 0 < call.array(0).size <= 8 or call.array(0).dtype == bool:
        return None
    for axis in axes:
        call.pin(call.size(0, axis))
    given = iter(
        at for axis, at in enumerate(position) if not (call.attribute("keepdims", 1) and axis in axes)
    )
    ranges = [range(size) if axis in axes else [next(given)] for axis, size in enumerate(shape)]
    terms = [element_at(call, 0, source) for source in itertools.product(*ranges)]
    if len(terms) == 1:
        return terms[0]
    if call.op in ("ReduceProd", "ReduceSum"):
        return product(terms) if call.op == "ReduceProd" else total(terms)
    return largest(call, terms) if call.op == "ReduceMax" else smallest(call, terms)


@shape_of("Det")
def determinant(call: Call) -> Dims:
    *batch, rows, columns = call.shape(0, min_rank=2)
    call.agree(rows, columns, "needs a square matrix, and got {0} by {1}")
    return batch
