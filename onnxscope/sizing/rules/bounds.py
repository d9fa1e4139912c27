"""The range of a long tensor's numbers: how high positions count, and what a mask adds up to."""

from onnx import TensorProto

from onnxscope.operators.call import rule_in
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.rules.items import ON_INTEGERS, converted, filling, reduced_axes
from onnxscope.sizing.site import BOUNDS, Site
from onnxscope.sizing.symbolic import Bounds, Symbolic, uniform

_TRUTH = Bounds(0, 1, exact=False)


def _ranges(site: Site) -> list[Bounds]:
    """Those of all operands, or none. Floats count only if they are all alike, as in a mask of ones."""
    ranges = []
    for operand in site.given:
        bounds = operand.range()
        if not bounds or (operand.is_float and not bounds.is_uniform):
            return []
        ranges.append(bounds)
    return ranges


def _meet_everywhere(site: Site, ranges: list[Bounds]) -> bool:
    """Whether each number of one operand meets each of the others, so that their extremes meet too."""
    varying = [o.dims or () for o, bounds in zip(site.given, ranges, strict=True) if not bounds.is_uniform]
    axes = [back for dims in varying for back, size in enumerate(reversed(dims)) if size != 1]
    return all(bounds.exact for bounds in ranges) and len(axes) == len(set(axes))


@rule_in(BOUNDS, "Expand Flatten Identity Reshape Squeeze Tile Transpose Unsqueeze")
def all_of_them(site: Site, results: list[Symbolic]) -> None:
    results[0].bounds, results[0].members = site.operand(0).range(), site.operand(0).members


@rule_in(BOUNDS, "Compress Gather GatherElements GatherND ReverseSequence Slice Split")
def some_of_them(site: Site, results: list[Symbolic]) -> None:
    if bounds := site.operand(0).range():
        for result in results:
            result.bounds = bounds.loosened


@rule_in(BOUNDS, "Cast CastLike")
def cast(site: Site, results: list[Symbolic]) -> None:
    bounds, result = site.operand(0).range(), results[0]
    if bounds and bounds.is_uniform:
        result.bounds = uniform(converted(bounds.low, result.element))
    elif result.element == TensorProto.BOOL:
        result.bounds = _TRUTH
    elif bounds and result.element in (TensorProto.INT64, TensorProto.INT32):
        result.bounds, result.columns = _typed(bounds[:2], bounds.exact, result), site.operand(0).columns
        result.members = site.operand(0).members


@rule_in(BOUNDS, "ConstantOfShape")
def filled(site: Site, results: list[Symbolic]) -> None:
    results[0].bounds = uniform(filling(site))


@rule_in(BOUNDS, "Range")
def counted(site: Site, results: list[Symbolic]) -> None:
    (start,), (delta,), (count,) = site.numbers(0), site.numbers(2), results[0].dims or (0,)
    if not isinstance(delta, ex.Expr) and delta % 1 == 0:  # other steps add up rounding errors
        last = ex.add(start, ex.multiply(delta, ex.subtract(count, 1)))
        results[0].bounds = Bounds(start, last, True) if delta > 0 else Bounds(last, start, True)


@rule_in(BOUNDS, "ArgMax ArgMin TopK")
def positions(site: Site, results: list[Symbolic]) -> None:
    dims = site.dims(0)
    axis = site.axis(site.attribute("axis", -1 if site.node.op == "TopK" else 0), len(dims))
    results[-1].bounds = Bounds(0, ex.subtract(dims[axis], 1), exact=False)


@rule_in(BOUNDS, "MaxPool")
def pooled_positions(site: Site, results: list[Symbolic]) -> None:
    for result in results[1:]:
        result.bounds = Bounds(0, ex.subtract(ex.product(site.dims(0)), 1), exact=False)


@rule_in(BOUNDS, "NonZero")
def places(site: Site, results: list[Symbolic]) -> None:
    if dims := site.dims(0):
        keeps_all = (results[0].dims or ())[-1:] == (ex.product(dims),)
        results[0].bounds = Bounds(0, ex.subtract(ex.greatest(*dims), 1), exact=keeps_all)


@rule_in(BOUNDS, "Concat")
def concat(site: Site, results: list[Symbolic]) -> None:
    is_last_axis = site.attribute("axis") in (-1, len(site.dims(0)) - 1)
    if is_last_axis and all((operand.dims or ())[-1:] == (1,) for operand in site.given):
        results[0].columns = tuple(operand.range() for operand in site.given)
    if ranges := _ranges(site):
        results[0].bounds = _spanning(ranges)


def _spanning(ranges: list[Bounds]) -> Bounds:
    return Bounds(ex.least(*(b.low for b in ranges)), ex.greatest(*(b.high for b in ranges)), True).loosened


@rule_in(BOUNDS, "Add And Max Min Or Relu Sum")
def rising(site: Site, results: list[Symbolic]) -> None:
    """The result rises with each operand."""
    if ranges := _ranges(site):
        function = ON_INTEGERS[site.node.op]
        ends = function(*(b.low for b in ranges)), function(*(b.high for b in ranges))
        results[0].bounds = _typed(ends, _meet_everywhere(site, ranges), results[0])
    elif results[0].element == TensorProto.BOOL:
        results[0].bounds = _TRUTH


def _typed(ends: tuple[Size, Size], exact: bool, result: Symbolic) -> Bounds:
    return Bounds(converted(ends[0], result.element), converted(ends[1], result.element), exact)


@rule_in(BOUNDS, "Greater GreaterOrEqual Less LessOrEqual Neg Not Sub")
def opposed(site: Site, results: list[Symbolic]) -> None:
    """The result falls with one operand, and rises with the other if there is one."""
    if ranges := _ranges(site):
        function, (first, *rest) = ON_INTEGERS[site.node.op], ranges
        ends = function(first.low, *(b.high for b in rest)), function(first.high, *(b.low for b in rest))
        rises_with_first = site.node.op in ("Greater", "GreaterOrEqual", "Sub")
        ends = ends if rises_with_first else (ends[1], ends[0])
        results[0].bounds = _typed(ends, _meet_everywhere(site, ranges), results[0])
    elif results[0].element == TensorProto.BOOL:
        results[0].bounds = _TRUTH


@rule_in(BOUNDS, "Abs")
def absolute(site: Site, results: list[Symbolic]) -> None:
    if ranges := _ranges(site):
        low, high, _ = ranges[0]
        ends = ex.greatest(0, low, ex.multiply(-1, high)), ex.greatest(high, ex.multiply(-1, low))
        results[0].bounds = Bounds(*ends, exact=False)


@rule_in(BOUNDS, "Equal")
def equal(site: Site, results: list[Symbolic]) -> None:
    results[0].bounds = _TRUTH
    if ranges := _ranges(site):
        a, b = ranges
        overlap = ex.both(ex.at_most(a.low, b.high), ex.at_most(b.low, a.high))
        results[0].bounds = uniform(overlap) if a.is_uniform and b.is_uniform else Bounds(0, overlap, False)
        for operand, other in zip(site.given, (b, a), strict=True):  # as token ids without padding
            is_number = other.is_uniform and isinstance(other.low, int)
            if is_number and operand.members is not None and other.low not in operand.members:
                results[0].bounds = uniform(0)


@rule_in(BOUNDS, "Mul")
def multiplied(site: Site, results: list[Symbolic]) -> None:
    if ranges := _ranges(site):
        a, b = ranges
        corners = [ex.multiply(one, other) for one in a[:2] for other in b[:2]]
        ends = ex.least(*corners), ex.greatest(*corners)
        results[0].bounds = _typed(ends, _meet_everywhere(site, ranges), results[0])


@rule_in(BOUNDS, "Div Mod")
def divided(site: Site, results: list[Symbolic]) -> None:
    ranges = _ranges(site)
    if results[0].is_float or not (ranges and ranges[1].is_uniform and ex.low_of(ranges[1].low) >= 0):
        return
    (low, high, exact), divisor = ranges[0], ranges[1].low
    if site.node.op == "Div":
        results[0].bounds = Bounds(ex.truncate_divide(low, divisor), ex.truncate_divide(high, divisor), exact)
    elif not site.attribute("fmod", 0) or ex.low_of(low) >= 0:
        results[0].bounds = Bounds(0, ex.subtract(divisor, 1), exact=False)


@rule_in(BOUNDS, "Clip")
def clip(site: Site, results: list[Symbolic]) -> None:
    lows, highs, bounds = site.numbers(1, "min"), site.numbers(2, "max"), site.operand(0).range()
    if bounds:
        low, high = (ex.least(ex.greatest(end, *lows), *highs) for end in bounds[:2])
        results[0].bounds = Bounds(low, high, bounds.exact)
    elif lows and highs:
        results[0].bounds = Bounds(ex.least(lows[0], highs[0]), highs[0], exact=False)


@rule_in(BOUNDS, "Where")
def where(site: Site, results: list[Symbolic]) -> None:
    truth, yes, no = (site.operand(slot).range() for slot in range(3))
    if truth and truth.is_uniform and isinstance(truth.low, int):
        results[0].bounds = yes if truth.low else no
    elif yes and no:
        results[0].bounds = _spanning([yes, no])


@rule_in(BOUNDS, "CumSum")
def running_sum(site: Site, results: list[Symbolic]) -> None:
    bounds, dims, is_exclusive = site.operand(0).range(), site.dims(0), site.attribute("exclusive", 0)
    if bounds and ex.low_of(bounds.low) >= 0 and not is_exclusive and not results[0].is_float:
        length = dims[site.axis(site.integers(1)[0], len(dims))]
        results[0].bounds = Bounds(bounds.low, ex.multiply(bounds.high, length), bounds.is_uniform)


@rule_in(BOUNDS, "ReduceMax ReduceMin ReduceSum")
def reduced(site: Site, results: list[Symbolic]) -> None:
    bounds, dims, result = site.operand(0).range(), site.dims(0), results[0]
    if bounds is None:
        return
    if site.node.op == "ReduceSum":
        count = ex.product(dims[axis] for axis in reduced_axes(site))
        ends = ex.multiply(bounds.low, count), ex.multiply(bounds.high, count)
        result.bounds = _typed(ends, bounds.is_uniform, result)
    elif bounds.exact and all(size == 1 for size in result.dims or ()):
        result.bounds = uniform(bounds.high if site.node.op == "ReduceMax" else bounds.low)
    else:
        result.bounds = bounds.loosened
