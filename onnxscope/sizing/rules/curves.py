"""Indices that are a function of one integer tensor, such as the buckets of relative positions.

Ranges lose sight of them at a logarithm or a Where. So the function is worked out for each integer.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxscope.base.tensors import Array
from onnxscope.model import passing
from onnxscope.model.graph import Node
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.site import Site
from onnxscope.sizing.symbolic import Bounds, Symbolic

_REACH, _DEEPEST = 2**16, 60
_MOVING = passing.REARRANGING | passing.REPEATING | passing.PICKING
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"Abs": np.abs, "Ceil": np.ceil, "Floor": np.floor, "Log": np.log, "Neg": np.negative},
    **{"Add": np.add, "Div": np.divide, "Mul": np.multiply, "Sub": np.subtract, "Sign": np.sign},
    **{"Equal": np.equal, "Greater": np.greater, "GreaterOrEqual": np.greater_equal, "Less": np.less},
    **{"LessOrEqual": np.less_equal, "And": np.logical_and, "Not": np.logical_not, "Or": np.logical_or},
    **{"Cast": np.asarray, "Identity": np.asarray, "Sqrt": np.sqrt, "Where": np.where},
    "CastLike": lambda numbers, _: numbers,
    "Clip": lambda numbers, low=-np.inf, high=np.inf: np.minimum(np.maximum(numbers, low), high),
    "Max": lambda *operands: reduce(np.maximum, operands),
    "Min": lambda *operands: reduce(np.minimum, operands),
}


class _Curve(NamedTuple):
    source: Symbolic | None  # None for a constant
    numbers: Array  # for each integer from -_REACH to _REACH; NaN where that is not defined


def stay_within(site: Site, rows: int) -> ex.Size | None:
    """Where the indices of a Gather are known to fit its table; None if they are no such function."""
    graph, name = site.node.graph, site.node.inputs[1]
    while (maker := graph.producers.get(name)) and maker.kind in _MOVING:
        name = maker.inputs[0]
    with np.errstate(all="ignore"):
        curve = _Curves(site).of(name, _DEEPEST)
    if not (curve and curve.source and (bounds := curve.source.range())):
        return None
    return _covers(np.flatnonzero(~((curve.numbers >= -rows) & (curve.numbers < rows))) - _REACH, bounds)


def _covers(outside: Array, bounds: Bounds) -> ex.Size:
    """Whether the bounds lie in the stretch around 0 that has none of these integers."""
    lowest, highest = outside[outside <= 0].max(initial=-_REACH), outside[outside >= 0].min(initial=_REACH)
    return ex.both(ex.less(int(lowest), bounds.low), ex.less(bounds.high, int(highest)))


class _Curves:
    def __init__(self, site: Site) -> None:
        self._graph, self._values = site.node.graph, site.ledger.path.values
        self._known: dict[str, _Curve | None] = {}

    def of(self, name: str, depth: int) -> _Curve | None:
        if name not in self._known:
            value = self._values.get((self._graph, name))
            self._known[name] = self._made(name, value, depth) if value and depth else None
        return self._known[name]

    def _made(self, name: str, value: Symbolic, depth: int) -> _Curve | None:
        bounds, maker = value.range(), self._graph.producers.get(name)
        if bounds and bounds.is_uniform and not isinstance(bounds.low, ex.Expr):
            return _Curve(None, np.array(float(bounds.low)))
        if maker and maker.kind in _FUNCTIONS and (computed := self._computed(maker, value, depth)):
            return computed
        if bounds and not value.is_float:
            return _Curve(value, np.arange(-_REACH, _REACH + 1.0))
        return None

    def _computed(self, maker: Node, value: Symbolic, depth: int) -> _Curve | None:
        names = [maker.inputs[0]] * 2 if maker.op == "CastLike" else maker.inputs
        operands = [curve for name in names if (curve := self.of(name, depth - 1))]
        sources = {curve.source for curve in operands} - {None}
        if len(operands) < len(names) or len(sources) > 1 or (maker.op == "Clip" and maker.proto.attribute):
            return None
        numbers = np.asarray(_FUNCTIONS[maker.op](*(curve.numbers for curve in operands)), float)
        if value.element in (TensorProto.INT64, TensorProto.INT32):
            numbers = np.where(np.abs(numbers) < 2**31, np.trunc(numbers), np.nan)
        elif value.element == TensorProto.FLOAT:
            numbers = numbers.astype(np.float32).astype(float)
        elif value.element == TensorProto.BOOL:
            numbers = (numbers != 0).astype(float)
        elif value.element != TensorProto.DOUBLE:
            return None
        return _Curve(next(iter(sources), None), numbers)
