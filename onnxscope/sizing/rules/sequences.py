"""Sequences, as lists of symbolic tensors. Their length is that of the walk's own sizes."""

from onnx import TensorProto

from onnxscope.operators.call import rule_in
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.ledger import CannotTellError
from onnxscope.sizing.site import WHOLE, Site
from onnxscope.sizing.symbolic import Dims, Symbolic, as_items

_LONGEST = 4096


def sequence(parts: list[Symbolic]) -> Symbolic:
    return Symbolic(None, parts=tuple(parts))


def _parts(site: Site) -> list[Symbolic]:
    parts = site.operand(0).parts
    if parts is None:
        raise CannotTellError("the tensors of a sequence are not known")
    return list(parts)


def _place(site: Site, slot: int, length: int, beyond: int = 0) -> int:
    (place,) = site.integers(slot)
    site.ledger.require(int(-length <= place < length + beyond), "==", 1)
    return place


@rule_in(WHOLE, "SequenceEmpty SequenceConstruct")
def construct(site: Site) -> Symbolic:
    return sequence(site.given)


@rule_in(WHOLE, "SequenceInsert")
def insert(site: Site) -> Symbolic:
    parts = _parts(site)
    parts.insert(_place(site, 2, len(parts), beyond=1) if site.has(2) else len(parts), site.operand(1))
    return sequence(parts)


@rule_in(WHOLE, "SequenceErase")
def erase(site: Site) -> Symbolic:
    parts = _parts(site)
    site.ledger.require(len(parts), ">=", 1)
    del parts[_place(site, 1, len(parts)) if site.has(1) else -1]
    return sequence(parts)


@rule_in(WHOLE, "SequenceAt")
def item(site: Site) -> Symbolic:
    parts = _parts(site)
    return parts[_place(site, 1, len(parts))]


@rule_in(WHOLE, "SequenceLength")
def length(site: Site) -> Symbolic:
    return Symbolic((), TensorProto.INT64, as_items(len(_parts(site))))


@rule_in(WHOLE, "SplitToSequence")
def split(site: Site) -> Symbolic:
    dims, element = site.dims(0), site.operand(0).element
    axis = site.axis(site.attribute("axis", 0), len(dims))
    keeps_axis = site.has(1) or site.attribute("keepdims", 1)
    shapes = [(*dims[:axis], *[size][:keeps_axis], *dims[axis + 1 :]) for size in _chunks(site, dims[axis])]
    return sequence([Symbolic(shape, element) for shape in shapes])


def _chunks(site: Site, whole: Size) -> list[Size]:
    sizes = site.numbers(1) or [1]
    if site.has(1) and site.dims(1):
        for size in sizes:
            site.ledger.require(size, ">=", 0)
        site.ledger.require(whole, "==", ex.add(*sizes))
        return sizes
    site.ledger.require(sizes[0], ">=", 1)
    count = site.ledger.pin(ex.ceil_divide(whole, sizes[0]))
    if count > _LONGEST:
        raise CannotTellError("it makes a very long sequence")
    return [*sizes[:1] * (count - 1), ex.subtract(whole, ex.multiply(sizes[0], count - 1))][:count]


@rule_in(WHOLE, "ConcatFromSequence")
def joined(site: Site) -> Symbolic:
    parts = _parts(site)
    site.ledger.require(len(parts), ">=", 1)
    shapes = [part.dims for part in parts if part.dims is not None]
    if not shapes or len(shapes) < len(parts):
        raise CannotTellError("the shape of an operand is not known")
    dims = join(site, shapes, site.attribute("axis"), site.attribute("new_axis", 0))
    return Symbolic(dims, parts[0].element)


def join(site: Site, shapes: list[Dims], axis: int, stacking: bool) -> Dims:
    """Shapes laid end to end on an axis, or stacked on a new one."""
    axis = site.axis(axis, len(shapes[0]) + stacking)
    shapes = [(*dims[:axis], 1, *dims[axis:]) for dims in shapes] if stacking else shapes
    for dims in dict.fromkeys(shapes):
        site.ledger.require(len(dims), "==", len(shapes[0]))
        for at, sizes in enumerate(zip(shapes[0], dims, strict=False)):
            if at != axis:
                site.ledger.require(sizes[0], "==", sizes[1])
    return (*shapes[0][:axis], ex.add(*(dims[axis] for dims in shapes)), *shapes[0][axis + 1 :])
