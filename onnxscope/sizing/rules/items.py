"""The numbers of short tensors: how a graph computes its shapes, bounds and scales.

They are NumPy arrays of expressions, so NumPy does all the moving.
"""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.operators.call import rule_in
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.expressions import Expr, Size
from onnxscope.sizing.rules.shapes import slice_bounds, sliced
from onnxscope.sizing.site import ITEMS, Site
from onnxscope.sizing.symbolic import Symbolic, as_items, constant

ON_INTEGERS: dict[str, Callable[..., Size]] = {
    "Abs": lambda a: ex.greatest(a, ex.multiply(-1, a)),
    "Add": ex.add,
    "And": ex.both,
    "Div": ex.truncate_divide,
    "Equal": ex.equal,
    "Greater": lambda a, b: ex.less(b, a),
    "GreaterOrEqual": lambda a, b: ex.at_most(b, a),
    "Less": ex.less,
    "LessOrEqual": ex.at_most,
    "Max": ex.greatest,
    "Min": ex.least,
    "Mul": ex.multiply,
    "Neg": lambda a: ex.multiply(-1, a),
    "Not": ex.negate,
    "Or": ex.either,
    "Pow": lambda a, b: ex.rounded("trunc", ex.power(a, b)),
    "Relu": lambda a: ex.greatest(a, 0),
    "Sign": lambda a: ex.subtract(ex.less(0, a), ex.less(a, 0)),
    "Sub": ex.subtract,
    "Sum": ex.add,
    "Where": ex.choose,
    "Xor": lambda a, b: ex.negate(ex.equal(a, b)),
}
_ON_FLOATS: dict[str, Callable[..., Size]] = ON_INTEGERS | {
    "Ceil": lambda a: ex.rounded("ceil", a),
    "Div": ex.divide,
    "Floor": lambda a: ex.rounded("floor", a),
    "Pow": ex.power,
    "Reciprocal": lambda a: ex.divide(1.0, a),
    "Round": lambda a: ex.rounded("round", a),
    "Sqrt": lambda a: ex.power(a, 0.5),
}
_REDUCTIONS = {
    "ReduceMax": ex.greatest,
    "ReduceMin": ex.least,
    "ReduceProd": ex.multiply,
    "ReduceSum": ex.add,
}


def converted(number: Size, element: int) -> Size:
    """A number as a tensor of that type holds it."""
    if element == TensorProto.BOOL:
        is_truth = not ex.is_float(number) and ex.low_of(number) >= 0 and ex.high_of(number) <= 1
        return number if is_truth else ex.negate(ex.equal(number, 0))
    if element == TensorProto.FLOAT:
        return ex.single(number)
    if element == TensorProto.DOUBLE:
        return number if ex.is_float(number) else ex.multiply(1.0, number)
    if element not in (TensorProto.INT64, TensorProto.INT32):
        return ex.unknown(is_float=tensors.is_float(element))
    whole = ex.rounded("trunc", number)
    half = 2**31 if element == TensorProto.INT32 else 2**63
    if not isinstance(whole, Expr):
        return (int(whole) + half) % (2 * half) - half
    constant, _ = ex.linear(whole)
    may_overflow = abs(constant) > half // 2 and not (-half <= whole.low and whole.high < half)
    if may_overflow and element == TensorProto.INT32:
        return ex.subtract(ex.modulo(ex.add(whole, half), 2 * half), half)
    return whole


def _mapped(function: Callable[..., Size], *arrays: Array) -> Array:
    return as_items(np.frompyfunc(function, len(arrays), 1)(*arrays))


def _all_items(site: Site) -> list[Array] | None:
    """The operands' numbers, if any are known. Those that the data decides are then unknowns."""
    given = site.given
    has_sizes = any(operand.items is not None and not operand.is_literal for operand in given)
    if not has_sizes and any(operand.items is None for operand in given):
        return None
    if any(operand.numbers() is None for operand in given):
        return None
    return [operand.items for operand in given if operand.items is not None]


@rule_in(ITEMS, " ".join(_ON_FLOATS))
def elementwise(site: Site, results: list[Symbolic]) -> None:
    typed = site.given[-1 if site.node.op == "Where" else 0]
    function = (_ON_FLOATS if typed.is_float else ON_INTEGERS).get(site.node.op)
    if function and (arrays := _all_items(site)):
        element = results[0].element
        results[0].items = _mapped(lambda *numbers: converted(function(*numbers), element), *arrays)


@rule_in(ITEMS, "Mod")
def modulo(site: Site, results: list[Symbolic]) -> None:
    def truncating(a: Size, b: Size) -> Size:
        return ex.subtract(a, ex.multiply(b, ex.truncate_divide(a, b)))

    if not results[0].is_float and (arrays := _all_items(site)):
        results[0].items = _mapped(truncating if site.attribute("fmod", 0) else ex.modulo, *arrays)


@rule_in(ITEMS, "Clip")
def clip(site: Site, results: list[Symbolic]) -> None:
    if (items := site.operand(0).items) is not None:
        lows, highs = site.numbers(1, "min"), site.numbers(2, "max")
        results[0].items = _mapped(lambda number: ex.least(ex.greatest(number, *lows), *highs), items)


@rule_in(ITEMS, "Cast CastLike")
def cast(site: Site, results: list[Symbolic]) -> None:
    if (items := site.operand(0).items) is not None:
        results[0].items = _mapped(lambda number: converted(number, results[0].element), items)


@rule_in(ITEMS, "Shape")
def shape(site: Site, results: list[Symbolic]) -> None:
    results[0].items = as_items(site.dims(0)[site.attribute("start", 0) : site.attribute("end")])


@rule_in(ITEMS, "Size")
def size(site: Site, results: list[Symbolic]) -> None:
    results[0].items = as_items(ex.product(site.dims(0)))


@rule_in(ITEMS, "Flatten Identity Reshape Squeeze Unsqueeze")
def in_order(site: Site, results: list[Symbolic]) -> None:
    if (items := site.operand(0).items) is not None:
        results[0].items = items.reshape(results[0].fixed_shape)


@rule_in(ITEMS, "Transpose")
def transpose(site: Site, results: list[Symbolic]) -> None:
    if (items := site.operand(0).items) is not None:
        results[0].items = items.transpose(site.attribute("perm"))


@rule_in(ITEMS, "Expand Tile")
def repeated(site: Site, results: list[Symbolic]) -> None:
    items, shape = site.operand(0).items, results[0].fixed_shape
    if items is not None and shape is not None and items.size:
        items = items.reshape((1,) * (len(shape) - items.ndim) + items.shape)
        results[0].items = np.tile(items, [new // old for new, old in zip(shape, items.shape, strict=True)])


@rule_in(ITEMS, "ConstantOfShape")
def filled(site: Site, results: list[Symbolic]) -> None:
    results[0].items = np.full(results[0].fixed_shape or (), filling(site), object)


def filling(site: Site) -> Size:
    value = site.attribute("value")
    number = numpy_helper.to_array(value).item() if value else 0.0
    return int(number) if isinstance(number, int) else float(number)


@rule_in(ITEMS, "Range")
def counted(site: Site, results: list[Symbolic]) -> None:
    (start,), (delta,), (count,) = site.numbers(0), site.numbers(2), results[0].fixed_shape or (0,)
    if not results[0].is_float:
        results[0].items = as_items([ex.add(start, ex.multiply(delta, at)) for at in range(count)])


@rule_in(ITEMS, "Concat")
def concat(site: Site, results: list[Symbolic]) -> None:
    if arrays := _all_items(site):
        results[0].items = np.concatenate(arrays, site.attribute("axis", 1))


@rule_in(ITEMS, "Gather")
def gather(site: Site, results: list[Symbolic]) -> None:
    data, indices = site.operand(0).items, site.operand(1).items
    if data is not None and indices is not None and data.size and all(map(ex.is_known, indices.flat)):
        places = np.array(site.integers(1), np.int64).reshape(indices.shape)
        results[0].items = as_items(data.take(places, site.attribute("axis", 0), mode="wrap"))


@rule_in(ITEMS, "Slice")
def slicing(site: Site, results: list[Symbolic]) -> None:
    if (items := site.operand(0).items) is None:
        return
    for axis, (start, end, step) in slice_bounds(site).items():
        first, count = map(constant, sliced(items.shape[axis], start, end, step))
        if first is None or count is None:
            return
        items = items.take(first + step * np.arange(count), axis)
    results[0].items = items


@rule_in(ITEMS, "Split")
def split(site: Site, results: list[Symbolic]) -> None:
    items, axis = site.operand(0).items, site.attribute("axis", 0)
    lengths = [shape[axis] for result in results if (shape := result.fixed_shape)]
    if items is not None and len(lengths) == len(results):
        for result, part in zip(results, np.split(items, np.cumsum(lengths)[:-1], axis), strict=True):
            result.items = part


@rule_in(ITEMS, "Pad")
def pad(site: Site, results: list[Symbolic]) -> None:
    items, pads = site.operand(0).items, site.numbers(1, "pads")
    is_plain = site.attribute("mode", "constant") == "constant" and not site.has(3)
    if items is not None and is_plain and all(isinstance(amount, int) and amount >= 0 for amount in pads):
        made = np.full(results[0].fixed_shape or (), next(iter(site.numbers(2, "value")), 0), object)
        places = zip(site.integers(1, "pads"), items.shape, strict=False)
        made[tuple(slice(at, at + size) for at, size in places)] = items
        results[0].items = made


def reduced_axes(site: Site) -> list[int]:
    rank = len(site.dims(0))
    axes = [site.axis(axis, rank) for axis in site.integers(1, "axes")]
    return axes or ([] if site.attribute("noop_with_empty_axes", 0) else list(range(rank)))


@rule_in(ITEMS, " ".join(_REDUCTIONS))
def reduction(site: Site, results: list[Symbolic]) -> None:
    items, combine = site.operand(0).items, np.frompyfunc(_REDUCTIONS[site.node.op], 2, 1)
    if items is not None and items.size and not results[0].is_float:
        for axis in reduced_axes(site):
            items = combine.reduce(items, axis, keepdims=True)
        results[0].items = as_items(items).reshape(results[0].fixed_shape)
