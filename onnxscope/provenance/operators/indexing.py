"""Operators that read or write at given indices."""

from onnxscope.provenance.call import Call, Dims, element_at, element_of, shape_of
from onnxscope.provenance.terms import Term


def _check(call: Call, axis: int, column: int | None = None) -> None:
    if call.step.error:  # reading the indices is not free, and the runtime has checked those of a good step
        table = call.value(0)
        call.in_range(1, call.shape(0)[axis], f"axis {axis} of {table.name} {table.label}", column)


def _axis(call: Call) -> int:
    return call.axis(call.attribute("axis", 0), len(call.shape(0)))


def _looked_up(call: Call, source: list[int], indices: Dims) -> Term:
    source = [at % size for at, size in zip(source, call.value(0).shape, strict=True)]
    return element_at(call, 0, source).but(also=tuple(ref for index in indices for ref in index.operands))


@shape_of("Gather")
def gather(call: Call) -> Dims:
    dims, axis = call.shape(0), _axis(call)
    _check(call, axis)
    return [*dims[:axis], *call.shape(1), *dims[axis + 1 :]]


@element_of("Gather")
def gather_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    axis, rank = _axis(call), len(call.shape(1))
    index = element_at(call, 1, position[axis : axis + rank])
    return _looked_up(call, [*position[:axis], index.number, *position[axis + rank :]], [index])


def _fits_elsewhere(call: Call, axis: int) -> None:
    for other, (wanted, size) in enumerate(zip(call.shape(1), call.shape(0), strict=True)):
        if other != axis and wanted.number > size.number:
            call.agree(wanted, size, f"got indices with {{0}} on axis {other}, where its data has {{1}}")


@shape_of("GatherElements")
def gather_elements(call: Call) -> Dims:
    _fits_elsewhere(call, _axis(call))
    _check(call, _axis(call))
    return call.shape(1)


@element_of("GatherElements")
def gather_elements_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    axis, index = _axis(call), element_at(call, 1, position)
    return _looked_up(call, [*position[:axis], index.number, *position[axis + 1 :]], [index])


def _addressed(call: Call, batch: int) -> Dims:
    """The shape of what a table of index tuples selects."""
    *outer, depth = call.shape(1)
    for column in range(depth.number):
        _check(call, batch + column, column)
    return [*outer, *call.shape(0)[batch + depth.number :]]


@shape_of("GatherND")
def gather_nd(call: Call) -> Dims:
    return _addressed(call, call.attribute("batch_dims", 0))


@element_of("GatherND")
def gather_nd_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    *outer, depth = call.value(1).shape
    indices = [element_at(call, 1, [*position[: len(outer)], column]) for column in range(depth)]
    batch = position[: call.attribute("batch_dims", 0)]
    return _looked_up(call, [*batch, *(index.number for index in indices), *position[len(outer) :]], indices)


def _updates(call: Call, wanted: Dims) -> Dims:
    for axis, (given, size) in enumerate(zip(call.shape(2), wanted, strict=False)):
        call.agree(given, size, f"got updates with {{0}} on axis {axis}, and its indices select {{1}}")
    return call.shape(0)


@shape_of("Scatter ScatterElements")
def scatter_elements(call: Call) -> Dims:
    return _updates(call, gather_elements(call))


@shape_of("ScatterND")
def scatter_nd(call: Call) -> Dims:
    return _updates(call, _addressed(call, 0))


@shape_of("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(call: Call) -> tuple[Dims, ...]:
    return call.shape(1) if call.attribute("reduction", "mean") == "none" else [], call.shape(0)
