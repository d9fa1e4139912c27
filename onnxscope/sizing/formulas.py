"""Simplify expressions for the sizes that are accepted, and write them as Python."""

from typing import Any

import numpy as np

from onnxscope.sizing import expressions as ex
from onnxscope.sizing.evaluation import Arrays, Points
from onnxscope.sizing.expressions import Expr, Size

_TELLING = 4  # with fewer different values than this, two expressions may agree by chance
_SIGNS = {"==": "=", "<=": "≤", ">=": "≥", "!=": "≠", "multiple-of": "is a multiple of"}
TOO_LONG = "a long formula"
_MOST_PARTS = 200  # nobody reads a longer formula


class Simplifier:
    """Two expressions count as one if they agree on a sample of sizes, which includes every boundary.

    That is how `min(sequence, 512)` becomes `sequence` where longer texts fail anyway.
    """

    def __init__(self, sample: Points, preferred: list[Size]) -> None:
        self._arrays = Arrays(sample)
        self._simple: dict[Expr, Size] = {}
        self._by_values: dict[bytes, Size] = {}
        for size in preferred:
            self._by_values.setdefault(self._key(size), size)

    def _key(self, size: Size) -> bytes:
        return (self._arrays(size) + 0.0).tobytes()  # the sum turns -0.0 into 0.0

    def __call__(self, size: Size) -> Size:
        if not isinstance(size, Expr) or not size.is_known or ex.is_pinned(size):
            return size
        for expr in ex.parts_of([size], without=self._simple):
            self._simple[expr] = self._simplest(expr)
        return self._simple[size]

    def _simplest(self, expr: Expr) -> Size:
        args = [self._simple[arg] if isinstance(arg, Expr) else arg for arg in expr.args]
        key = self._key(expr)
        if expr.op in ("if", "min", "max"):
            numbers_last = sorted(args, key=lambda arg: not isinstance(arg, Expr))
            choices = args[:0:-1] if expr.op == "if" else numbers_last
            if winners := [choice for choice in choices if self._key(choice) == key]:
                return winners[0]
        made = ex.rebuilt(expr, args)
        if expr.is_float or len(np.unique(self._arrays(expr))) < _TELLING:
            return made
        known = self._by_values.setdefault(key, made)
        if len(ex.parts_of([made])) < len(ex.parts_of([known])) and not expr.name:
            known = self._by_values[key] = made
        return known


def written(size: Size) -> str | None:
    """A Python expression in the dimensions' names; None if the data decides it, or it is too long."""
    if not ex.is_known(size) or len(ex.parts_of([size])) > _MOST_PARTS or ex.is_pinned(size):
        return None
    try:
        return _write(size)[0]
    except RecursionError:
        return None


def relation(left: Size, sign: str, right: Size) -> str:
    """Such as `past + new ≤ 64`: with nothing that cancels, and no minus where it can move across."""
    for whole, cut in ((left, right), (right, left)) if sign == "==" else ():
        if isinstance(cut, Expr) and cut.op == "min" and len(cut.args) == 2 and whole in cut.args:
            return relation(whole, "<=", cut.args[cut.args[0] is whole])
    if not (ex.is_float(left) or ex.is_float(right)):
        if sign in ("==", "multiple-of"):
            left, right = ex.cancelled(left, right)
        if sign != "multiple-of":
            left, sign, right = _balanced(left, sign, right)
    return f" {_SIGNS.get(sign, sign)} ".join(written(side) or TOO_LONG for side in (left, right))


def _balanced(left: Size, sign: str, right: Size) -> tuple[Size, str, Size]:
    if sign in (">", ">="):
        left, sign, right = right, sign.replace(">", "<"), left
    gap = ex.subtract(_expanded(ex.subtract(right, left)), int(sign == "<"))
    right = _positive_part(gap)
    left, sign = ex.subtract(right, gap), "<=" if sign == "<" else sign
    return (left, sign, right) if isinstance(left, Expr) else (right, sign.replace("<", ">"), left)


def _positive_part(size: Size) -> Size:
    constant, terms = ex.linear(size)
    positive = (ex.multiply(factor, term) for term, factor in terms.items() if factor > 0)
    return ex.add(*positive, max(constant, 0))


def _expanded(size: Size) -> Size:
    """With its brackets multiplied out, if that makes it shorter."""
    factors = (factor for part in ex.parts_of([size]) if part.op == "product" for factor in part.args)
    if not any(isinstance(factor, Expr) and factor.op == "sum" for factor in factors):
        return size
    import sympy

    symbols: dict[Any, Expr] = {}
    polynomial = sympy.Poly(_to_sympy(size, symbols), *symbols)
    terms = []
    for powers, factor in polynomial.terms():
        atoms = (atom for atom, power in zip(symbols.values(), powers, strict=True) for _ in range(power))
        terms.append(ex.multiply(int(factor), *atoms))
    return min(size, ex.add(*terms), key=lambda form: len(ex.parts_of([form])))


# How tightly each kind of text binds.
_CHOICE, _SUM, _PRODUCT, _ATOM = range(4)
_FUNCTIONS = {"min": "min({})", "max": "max({})", "trunc": "int({})", "round": "round({})"}
_FUNCTIONS |= {"floor": "int(({}) // 1)", "ceil": "-int(-({}) // 1)", "power": "pow({})"}


def _write(size: Size) -> tuple[str, int]:
    if not isinstance(size, Expr):
        return repr(size), _ATOM if size >= 0 else _SUM
    if size.name:
        return size.name, _ATOM
    if size.op == "single":
        return _write(size.args[0])
    if size.op in _FUNCTIONS:
        listed = ", ".join(_write(arg)[0] for arg in size.args)
        return _FUNCTIONS[size.op].format(listed), _SUM if size.op == "ceil" else _ATOM
    if size.op in ("sum", "product"):
        return _polynomial(size)
    if size.op in ("//", "%", "/"):
        return f"{_inside(size.args[0], _PRODUCT)} {size.op} {_inside(size.args[1], _ATOM)}", _SUM
    if size.op == "if":
        truth, yes, no = (_inside(arg, _SUM) for arg in size.args)
        return f"{yes} if {truth} else {no}", _CHOICE
    return f"({_comparison(size)})", _ATOM


def _inside(size: Size, least: int) -> str:
    text, binding = _write(size)
    return text if binding >= least else f"({text})"


def _comparison(truth: Expr) -> str:
    (gap,) = truth.args
    left = gap if ex.is_float(gap) else _positive_part(gap)
    right = 0 if ex.is_float(gap) else ex.subtract(left, gap)
    return f"{_inside(left, _SUM)} {truth.op[:2]} {_inside(right, _SUM)}"


def _polynomial(size: Expr) -> tuple[str, int]:
    if _is_nested(size):
        return _by_sympy(size)
    if size.op == "product":
        if size.args[0] == -1:
            return "-" + "*".join(_inside(arg, _PRODUCT) for arg in size.args[1:]), _SUM
        return "*".join(_inside(arg, _PRODUCT) for arg in size.args), _PRODUCT
    positive = [arg for arg in size.args if not _is_negative(arg)]
    negative = [ex.multiply(-1, arg) for arg in size.args if _is_negative(arg)]
    text = " + ".join(_inside(arg, _SUM) for arg in positive)
    text += "".join(f" - {_inside(arg, _PRODUCT)}" for arg in negative)
    return text if positive else "-" + text.removeprefix(" - "), _SUM


def _is_negative(size: Size) -> bool:
    first = size.args[0] if isinstance(size, Expr) and size.op == "product" else size
    return not isinstance(first, Expr) and first < 0


def _is_nested(size: Expr) -> bool:
    """Whether it is a sum of products of several dimensions, which may have a shorter form."""
    products = [arg for arg in size.args if isinstance(arg, Expr) and arg.op == "product"]
    is_curved = any(sum(isinstance(factor, Expr) for factor in term.args) > 1 for term in products)
    return size.op == "sum" and not size.is_float and is_curved


def _to_sympy(size: Size, symbols: dict[Any, Expr]) -> Any:
    """What is no polynomial becomes a symbol that is named by its own text, and is added to `symbols`."""
    import sympy

    if not isinstance(size, Expr):
        return sympy.Integer(size)
    if size.op in ("sum", "product"):
        combine = sympy.Add if size.op == "sum" else sympy.Mul
        return combine(*(_to_sympy(arg, symbols) for arg in size.args))
    symbol = sympy.Symbol(_inside(size, _ATOM))
    symbols[symbol] = size
    return symbol


def _by_sympy(size: Expr) -> tuple[str, int]:
    """The shorter of the expanded and the factored form."""
    whole = _to_sympy(size, {})
    return min((str(form) for form in (whole.factor(), whole.expand())), key=len), _SUM
