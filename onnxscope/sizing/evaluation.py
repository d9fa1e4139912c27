"""Work expressions out: at one set of sizes, or with NumPy at thousands at once."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.sizing import expressions
from onnxscope.sizing.expressions import Expr, Size, parts_of

Point = Mapping[str, int]  # a size for each dimension
Points = Mapping[str, Array]  # as many sizes for each

UNKNOWN_SIZE = 48  # stands in for what the data decides, where a rule needs some number to go on


def in_words(point: Point, names: Iterable[str]) -> str:
    return ", ".join(f"{name} = {point[name]}" for name in names)


def count_of(points: Points) -> int:
    return max(map(len, points.values()), default=1)


def _rounding(how: Callable[[float], int]) -> Callable[[float], int]:
    return lambda number: how(number) if math.isfinite(number) else 0


def _power(base: float, exponent: float) -> Any:
    made = expressions.power(base, exponent)
    return math.nan if isinstance(made, Expr) else made


_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "sum": lambda *terms: sum(terms),
    "product": lambda *factors: math.prod(factors),
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else a,
    "/": lambda a, b: a / b if b else math.nan,
    "single": expressions.single,
    "pinned": lambda number: number,
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "trunc": _rounding(math.trunc),
    "round": _rounding(round),
    "power": _power,
    ">=0": lambda gap: int(gap >= 0),
    "==0": lambda gap: int(gap == 0),
    "min": min,
    "max": max,
    "if": lambda truth, yes, no: yes if truth else no,
}


def _whole(how: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda numbers: np.where(np.isfinite(numbers), how(numbers), 0)


# The arrays are float64, which cannot overflow, and is exact up to 9e15.
_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "sum": lambda *terms: sum(terms),
    "product": lambda *factors: math.prod(factors),
    "//": lambda a, b: np.where(b != 0, np.floor(np.divide(a, b)), 0),
    "%": lambda a, b: np.where(b != 0, a - b * np.floor(np.divide(a, b)), a),
    "/": lambda a, b: np.where(b != 0, np.divide(a, b), np.nan),
    "single": lambda numbers: numbers.astype(np.float32).astype(np.float64),
    "pinned": np.asarray,
    "floor": _whole(np.floor),
    "ceil": _whole(np.ceil),
    "trunc": _whole(np.trunc),
    "round": _whole(np.round),
    "power": np.power,
    ">=0": lambda gap: (gap >= 0).astype(np.float64),
    "==0": lambda gap: (gap == 0).astype(np.float64),
    "min": lambda *sizes: reduce(np.minimum, sizes),
    "max": lambda *sizes: reduce(np.maximum, sizes),
    "if": lambda truth, yes, no: np.asarray(np.where(truth != 0, yes, no), np.float64),
}


class Values:
    """The values of expressions at one point. Each is worked out once."""

    def __init__(self, point: Point) -> None:
        self.point = point
        self._known: dict[Expr, Any] = {}

    def __call__(self, size: Size) -> Any:
        if not isinstance(size, Expr):
            return size
        known = self._known
        if size not in known:
            for expr in parts_of([size], without=known):
                if expr.args:
                    args = [known[arg] if type(arg) is Expr else arg for arg in expr.args]
                    known[expr] = _ON_NUMBERS[expr.op](*args)
                elif expr.name:
                    known[expr] = self.point[expr.name]
                else:
                    known[expr] = int(max(expr.low, min(UNKNOWN_SIZE, expr.high)))
        return known[size]


class Arrays:
    """The same at many points, for expressions that are known."""

    def __init__(self, points: Points) -> None:
        self._points, self._count = points, count_of(points)
        self._known: dict[Expr, Array] = {}

    def __call__(self, size: Size) -> Array:
        if not isinstance(size, Expr):
            return np.full(self._count, float(size))
        known = self._known
        with np.errstate(all="ignore"):
            for expr in parts_of([size], without=known):
                if expr.name:
                    known[expr] = self._points[expr.name].astype(np.float64)
                else:
                    args = [known[arg] if isinstance(arg, Expr) else float(arg) for arg in expr.args]
                    known[expr] = _ON_ARRAYS[expr.op](*args)
        return known[size]
