"""Shapes that hold on both sides of a broadcast, a clamp and a window's edge."""

from collections.abc import Sequence

from onnx import TensorProto

from onnxscope.operators.call import rule_in
from onnxscope.operators.windows import weights_fit
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.bridge import require_by
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.ledger import DATA_DECIDES, STRETCHES, CannotTellError, Check, Kind, Ledger
from onnxscope.sizing.rules import curves, rewrites
from onnxscope.sizing.site import SHAPES, Site
from onnxscope.sizing.symbolic import Dims, Symbolic

OPEN_END = 2**31 - 1  # exporters write "to the end" as a number at least this large
BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mul Or PRelu Pow Sub Sum Where Xor"""


def broadcast(ledger: Ledger, shapes: Sequence[Dims]) -> Dims:
    result = shapes[0]
    for other in shapes[1:]:
        if other != result:
            rank = max(len(result), len(other))
            pairs = zip(*((1,) * (rank - len(dims)) + dims for dims in (result, other)), strict=True)
            result = tuple(_broadcast_axis(ledger, *pair) for pair in pairs)
    return result


def _broadcast_axis(ledger: Ledger, a: Size, b: Size) -> Size:
    in_a, in_b = (ledger.broadcasts.get(size, (size,)) for size in (a, b))
    if a == b or b == 1 or b in in_a:
        return a
    if a == 1 or a in in_b:
        return b
    same, one = ex.equal(a, b), ex.either(ex.equal(a, 1), ex.equal(b, 1))
    ledger.enter(Check("fails", ex.either(same, one), ledger.node, STRETCHES, a, "==", b))
    ledger.enter(Check("silent", same, ledger.node, STRETCHES, a, "==", b))
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    result = ex.choose(ex.equal(a, 1), b, a)
    if result not in (a, b):
        ledger.broadcasts[result] = tuple(dict.fromkeys(in_a + in_b))
    return result


@rule_in(SHAPES, BROADCASTING)
def broadcasting(site: Site) -> Dims:
    return broadcast(site.ledger, [site.dims(slot) for slot in range(len(site.operands))])


@rule_in(SHAPES, "Div Mod")
def dividing(site: Site) -> Dims:
    divisor = site.operand(1)
    if divisor.items is not None and not divisor.is_float:
        for number in divisor.items.flat:
            site.ledger.require(number, "!=", 0)
    elif not divisor.is_float:
        bounds = divisor.bounds
        is_safe = ex.either(ex.less(0, bounds.low), ex.less(bounds.high, 0)) if bounds else ex.unknown(0, 1)
        site.ledger.note("fails" if bounds and bounds.is_uniform else "doubt", is_safe)
    return broadcasting(site)


def _sizes(site: Site, slot: int) -> Dims:
    sizes = site.numbers(slot)
    for size in sizes:
        site.ledger.require(size, ">=", 0)
    return tuple(sizes)


@rule_in(SHAPES, "ConstantOfShape")
def filled(site: Site) -> Dims:
    return _sizes(site, 0)


@rule_in(SHAPES, "Expand")
def expand(site: Site) -> Dims:
    return broadcast(site.ledger, [site.dims(0), _sizes(site, 1)])


@rule_in(SHAPES, "MatMul MatMulInteger")
def matmul(site: Site) -> Dims:
    a, b = site.dims(0), site.dims(1)
    site.ledger.require(min(len(a), len(b)), ">=", 1)
    site.ledger.require(a[-1], "==", b[-2] if len(b) > 1 else b[0])
    return (*broadcast(site.ledger, [a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@rule_in(SHAPES, "Gemm")
def general_product(site: Site) -> Dims:
    """A vector is one row. The runtime refuses it only if it can tell the rank when it loads the model."""
    ledger, a, b = site.ledger, site.dims(0), site.dims(1)
    ledger.require(int(len(a) in (1, 2) and len(b) == 2), "==", 1)
    rows, inner = (1, *a)[-2:][:: -1 if site.attribute("transA", 0) else 1]
    depth, columns = b[:: -1 if site.attribute("transB", 0) else 1]
    ledger.require(inner, "==", depth)
    added = site.dims(2) if site.has(2) else ()
    ledger.require(len(added), "<=", 2)
    for size, other in zip((columns, rows), added[::-1], strict=False):
        fits = ex.either(ex.equal(other, size), ex.equal(other, 1))
        ledger.enter(Check("fails", fits, site.node, "", size, "==", other))
    return rows, columns


@rule_in(SHAPES, "Range")
def counted(site: Site) -> Dims:
    (start,), (limit,), (delta,) = (site.numbers(slot) for slot in range(3))
    site.ledger.require(delta, "!=", 0)
    span = ex.subtract(limit, start)
    if site.operand(0).is_float:
        span = ex.single(span) if site.operand(0).element == TensorProto.FLOAT else span
        span = limit if start == 0 else span
        return (ex.greatest(0, ex.rounded("ceil", span if delta == 1 else ex.divide(span, delta))),)
    return (ex.greatest(0, ex.ceil_divide(span, delta)),)


def slice_bounds(site: Site) -> dict[int, tuple[Size, Size, int]]:
    """The start, the end and the step on each axis."""
    starts, ends, rank = site.numbers(1, "starts"), site.numbers(2, "ends"), len(site.dims(0))
    axes = [site.axis(axis, rank) for axis in site.integers(3, "axes") or range(len(starts))]
    steps = site.integers(4) or [1] * len(starts)
    site.ledger.require(len({len(starts), len(ends), len(axes), len(steps)}), "==", 1)
    return dict(zip(axes, zip(starts, ends, steps, strict=False), strict=False))


def _placed(bound: Size, size: Size, low: int, high: Size) -> Size:
    if ex.low_of(bound) >= OPEN_END:
        return high
    if ex.high_of(bound) <= -OPEN_END:
        return low
    from_the_end = ex.greatest(ex.add(bound, size), low)
    return ex.choose(ex.less(bound, 0), from_the_end, ex.least(bound, high))


def sliced(size: Size, start: Size, end: Size, step: int) -> tuple[Size, Size]:
    """The first position that is taken, and how many are."""
    if step == 1 and ex.high_of(start) < 0 and ex.low_of(end) >= OPEN_END:  # the last few
        count = ex.least(size, ex.multiply(-1, start))
        return ex.subtract(size, count), count
    if step > 0:
        first, last = _placed(start, size, 0, size), _placed(end, size, 0, size)
        return first, ex.greatest(0, ex.ceil_divide(ex.subtract(last, first), step))
    if end in (OPEN_END, 2**63 - 1):  # ONNX Runtime reads this, too, as "to the far end"
        end = -OPEN_END
    final = ex.subtract(size, 1)
    first, last = _placed(start, size, 0, final), _placed(end, size, -1, final)
    return first, ex.least(size, ex.greatest(0, ex.ceil_divide(ex.subtract(first, last), -step)))


@rule_in(SHAPES, "Slice")
def slicing(site: Site) -> Dims:
    dims = list(site.dims(0))
    for axis, (start, end, step) in slice_bounds(site).items():
        site.ledger.require(step, "!=", 0)
        dims[axis] = sliced(dims[axis], start, end, step)[1]
    return tuple(dims)


@rule_in(SHAPES, "Pad")
def padded(site: Site) -> Dims:
    dims, pads = list(site.dims(0)), site.numbers(1, "pads") or site.numbers(1, "paddings")
    axes = [site.axis(axis, len(dims)) for axis in site.integers(3)] or range(len(dims))
    ledger, mode = site.ledger, site.attribute("mode", "constant")
    ledger.require(len(pads), "==", 2 * len(axes))
    for axis, front, back in zip(axes, pads, pads[len(axes) :], strict=False):
        kept = ex.add(dims[axis], ex.least(front, 0), ex.least(back, 0))
        dims[axis] = ex.add(dims[axis], front, back)
        ledger.require(dims[axis], ">=", 0)
        is_untouched = ex.both(ex.equal(front, 0), ex.equal(back, 0))
        ledger.note("doubt", ex.either(is_untouched, ex.at_most(int(mode != "constant"), kept)))
        if mode == "reflect" and (widest := ex.greatest(front, back)) != 0:
            ledger.note("fails", ex.either(ex.at_most(widest, 0), ex.less(widest, kept)))
    return tuple(dims)


@rule_in(SHAPES, "Reshape")
def reshape(site: Site) -> Dims:
    ledger, dims = site.ledger, site.dims(0)
    given = site.numbers(1, "shape")
    if (at := _may_become_free(site, given)) is not None and (made := _with_free_entry(site, given, at)):
        return made
    targets = [_target(site, at, target) for at, target in enumerate(given)]
    free = [at for at, target in enumerate(targets) if target == -1]
    ledger.require(len(free), "<=", 1)
    have, want = ex.product(dims), ex.product(target for target in targets if target != -1)
    if not free:
        ledger.require(have, "==", want)
        return tuple(targets)
    ledger.require(want, "!=", 0)
    ledger.require(have, "multiple-of", want)
    targets[free[0]] = ex.floor_divide(have, want)
    return tuple(targets)


def _may_become_free(site: Site, given: list[Size]) -> int | None:
    """The entry of a Reshape's target that the optimizer may replace with -1."""
    dims = site.dims(0)
    computed = [at for at, target in enumerate(given) if isinstance(target, ex.Expr)]
    computed = [at for at in computed if given[at] not in dims[at : at + 1]] or computed
    if -1 in given or not all(map(ex.is_known, (*given, *dims))) or not computed:
        return None
    if len(computed) > 1 and given[computed[0]] not in dims[computed[0] : computed[0] + 1]:
        return None
    return computed[0] if rewrites.has_assembled_target(site) else None


def _with_free_entry(site: Site, given: list[Size], at: int) -> Dims | None:
    """The shape if the target fits only with -1 in that place, and otherwise None."""
    ledger, dims, copies = site.ledger, site.dims(0), not site.attribute("allowzero", 0)
    targets = [dims[k] if copies and size == 0 and k < len(dims) else size for k, size in enumerate(given)]
    have, others = ex.product(dims), ex.product(targets[:at] + targets[at + 1 :])
    want = ex.multiply(others, given[at])
    if have == want:
        return None
    divides = ex.both(ex.less(0, others), ex.equal(ex.modulo(have, others), 0))
    meant = ex.choose(ex.equal(given[at], 0), dims[at], given[at]) if copies and at < len(dims) else given[at]
    fits = ex.either(ex.equal(have, ex.multiply(others, meant)), ex.equal(given[at], -1))
    if not ledger.ask(ex.both(divides, ex.negate(fits))):
        return None
    rewrites.only_if_rewritten(site, rewrites.MISFIT, fits, have, "==", want)
    return (*targets[:at], ex.floor_divide(have, others), *targets[at + 1 :])


def _target(site: Site, at: int, target: Size) -> Size:
    """One entry of a Reshape's target. One that the data decides is taken to be a size."""
    ledger, dims = site.ledger, site.dims(0)
    if not ex.is_known(target):
        ledger.gap(DATA_DECIDES)
        return target
    ledger.require(target, ">=", -1)
    if ledger.ask(ex.equal(target, -1)):
        return -1
    copies = not site.attribute("allowzero", 0) and target not in dims[at : at + 1]
    if copies and ledger.ask(ex.equal(target, 0)):
        ledger.require(len(dims), ">", at)
        return dims[at]
    return target


def _slid(site: Site, space: Dims, kernel: Sequence[int], is_pooling: bool) -> Dims:
    rank, auto_pad = len(kernel), site.attribute("auto_pad", "NOTSET")
    site.ledger.require(len(space), "==", rank)
    pads = (site.attribute("pads") if auto_pad in ("NOTSET", "") else None) or [0] * 2 * rank
    strides, dilations = (site.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    if (len(pads), len(strides), len(dilations)) != (2 * rank, rank, rank) or min(strides, default=1) < 1:
        raise CannotTellError("its attributes do not fit its window")
    result = []
    for at, size in enumerate(space):
        room = ex.add(size, pads[at] + pads[rank + at] - dilations[at] * (kernel[at] - 1) - 1)
        if auto_pad.startswith("SAME"):
            made = ex.ceil_divide(size, strides[at])
            if is_pooling:  # some kernels refuse the negative padding that a long stride leads to
                covered = ex.add(ex.multiply(ex.subtract(made, 1), strides[at]), kernel[at])
                site.ledger.note("doubt", ex.at_most(size, covered) if kernel[at] < strides[at] else 1)
                if unpadded := (dilations[at] - 1) * (kernel[at] - 1):  # the runtime pads as for no dilation
                    padding = ex.add(ex.subtract(covered, size), int(auto_pad == "SAME_LOWER"))
                    room = ex.subtract(covered, kernel[at] + unpadded)
                    made = _pooled(site, ex.add(size, ex.truncate_divide(padding, 2)), room, strides[at])
        elif is_pooling:
            made = _pooled(site, ex.add(size, pads[at]), room, strides[at])
        else:
            made = ex.add(ex.floor_divide(room, strides[at]), 1)
        if is_pooling or not (pads[at] or pads[rank + at]):  # a convolution may see nothing but padding
            site.ledger.require(size, ">=", 1)
        site.ledger.require(made, ">=", 0 if is_pooling else 1)
        result.append(made)
    return tuple(result)


def _pooled(site: Site, padded_in_front: Size, room: Size, stride: int) -> Size:
    """Where the window does not fit, ONNX Runtime rounds towards 0."""
    if stride == 1 and not site.attribute("ceil_mode", 0):
        return ex.add(room, 1)
    if not site.attribute("ceil_mode", 0):
        fitting = ex.greatest(ex.add(ex.floor_divide(room, stride), 1), 1)
        return ex.choose(ex.less(-stride, room), fitting, ex.add(ex.ceil_divide(room, stride), 1))
    last = ex.ceil_divide(room, stride)
    return ex.add(last, ex.less(ex.multiply(last, stride), padded_in_front))


@rule_in(SHAPES, "Conv ConvInteger QLinearConv com.microsoft::FusedConv")
def convolution(site: Site) -> Dims:
    slot = 3 if site.node.op == "QLinearConv" else 1
    data, weights = site.dims(0), site.dims(slot)
    require_by(site, lambda call: weights_fit(call, slot))
    kernel = [site.ledger.pin(width) for width in weights[2:]]
    return (data[0], weights[0], *_slid(site, data[2:], kernel, is_pooling=False))


@rule_in(SHAPES, "MaxPool AveragePool LpPool")
def pooling(site: Site) -> Dims:
    dims = site.dims(0)
    return (*dims[:2], *_slid(site, dims[2:], site.attribute("kernel_shape", []), is_pooling=True))


@rule_in(SHAPES, "Gather")
def gather(site: Site) -> Dims:
    dims, indices = site.dims(0), site.operand(1)
    axis = site.axis(site.attribute("axis", 0), len(dims))
    counting = rewrites.counted_indices(site)
    if counting and all(map(ex.is_known, (*counting, dims[axis]))):
        return (*dims[:axis], _as_a_slice(site, dims[axis], *counting), *dims[axis + 1 :])
    rows = dims[axis]
    fit = curves.stay_within(site, rows) if isinstance(rows, int) and not indices.range() else None
    if fit is None:
        _within(site, indices, ex.multiply(-1, rows), rows)
    else:
        site.ledger.note("doubt", fit, "an index may be out of range")
    return (*dims[:axis], *site.dims(1), *dims[axis + 1 :])


def _as_a_slice(site: Site, rows: Size, start: Size, limit: Size, delta: Size) -> Size:
    """How many rows a Gather of a Range takes. The Slice that it may become reads negatives otherwise."""
    (count,), step = site.dims(1), site.ledger.pin(delta)
    if step < 0 or not site.ledger.ask(ex.at_most(0, ex.least(start, limit))):
        site.ledger.gap("the runtime's optimizer may change what it makes of a negative index")
        return ex.unknown(low=0)
    last = ex.add(start, ex.multiply(step, ex.subtract(count, 1)))
    is_inside = ex.either(ex.less(last, rows), ex.equal(count, 0))
    rewrites.only_if_rewritten(site, rewrites.OUT_OF_RANGE, is_inside, last, "<", rows)
    if site.ledger.ask(is_inside):
        return count
    return ex.greatest(0, ex.ceil_divide(ex.subtract(rows, start), step))


def _within(site: Site, indices: Symbolic, lowest: Size, rows: Size) -> None:
    """Require all of a tensor's numbers to be `lowest` or more, and below `rows`. An empty one has none."""
    ledger, bounds = site.ledger, indices.range()
    is_empty = ex.either(*(ex.equal(size, 0) for size in indices.dims or () if ex.is_known(size)))
    if is_empty == 1:
        return
    if bounds is None:
        ledger.gap(DATA_DECIDES)
        return
    kind: Kind = "fails" if bounds.exact else "doubt"
    is_above = ex.either(ex.at_most(lowest, bounds.low), is_empty)
    ledger.enter(Check(kind, is_above, site.node, "", ex.subtract(bounds.low, lowest), ">=", 0))
    is_below = ex.either(ex.less(bounds.high, rows), is_empty)
    ledger.enter(Check(kind, is_below, site.node, "", bounds.high, "<", rows))


def _selected(site: Site) -> Size:
    site.ledger.gap("the data decides how many elements it keeps")
    return ex.unknown(low=0)


@rule_in(SHAPES, "NonZero")
def non_zero(site: Site) -> Dims:
    bounds, rank = site.operand(0).range(), max(len(site.dims(0)), 1)
    if bounds and ex.low_of(bounds.low) > 0:  # as old exporters write a range
        return rank, ex.product(site.dims(0))
    return rank, _selected(site)


@rule_in(SHAPES, "NonMaxSuppression")
def suppressed(site: Site) -> Dims:
    return _selected(site), 3


@rule_in(SHAPES, "Compress Unique")
def filtered(site: Site) -> list[Dims]:
    dims, count, axis = site.dims(0), _selected(site), site.attribute("axis")
    if axis is None:
        return [(count,), (count,), (ex.product(dims),), (count,)]
    axis = site.axis(axis, len(dims))
    return [(*dims[:axis], count, *dims[axis + 1 :]), (count,), (dims[axis],), (count,)]
