"""Other forms of an expression that goes through float32, which Python's own arithmetic does not have."""

from collections.abc import Callable
from fractions import Fraction

from onnxscope.sizing import expressions as ex
from onnxscope.sizing.expressions import Expr, Size

Ratio = tuple[Size, Size]  # of integers

_LARGEST_DENOMINATOR = 10_000
_DIVISIONS: dict[str, Callable[[Size, Size], Size]] = {
    "floor": ex.floor_divide,
    "ceil": ex.ceil_divide,
    "trunc": ex.truncate_divide,
}


def in_doubles(size: Size) -> Size:
    """With no rounding to float32."""
    made: dict[Size, Size] = {}
    for expr in ex.parts_of([size]):
        args = [made.get(arg, arg) for arg in expr.args]
        made[expr] = args[0] if expr.op == "single" else ex.rebuilt(expr, args)
    return made.get(size, size)


def in_integers(size: Size) -> Size:
    """With each scale as the fraction that was probably meant: `7*height // 10` for a scale of 0.7."""
    made: dict[Size, Size] = {}
    ratios: dict[Expr, Ratio | None] = {}
    for expr in ex.parts_of([size]):
        args = [made.get(arg, arg) for arg in expr.args]
        parts = [_ratio(arg, made, ratios) for arg in expr.args]
        if expr.op in _DIVISIONS and parts[0]:
            made[expr] = _DIVISIONS[expr.op](*parts[0])
        else:
            made[expr] = ex.rebuilt(expr, args)
        if expr.is_float:
            ratios[expr] = _combined(expr.op, [part for part in parts if part]) if all(parts) else None
    return made.get(size, size)


def _ratio(size: Size, made: dict[Size, Size], ratios: dict[Expr, Ratio | None]) -> Ratio | None:
    if isinstance(size, Expr):
        return ratios[size] if size.is_float else (made[size], 1)
    return (
        Fraction(size).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
        if abs(size) < 1e18
        else None
    )


def _combined(op: str, parts: list[Ratio]) -> Ratio | None:
    if op in ("single", "product"):
        return ex.product(top for top, _ in parts), ex.product(bottom for _, bottom in parts)
    if op == "/":
        (a, b), (c, d) = parts
        return ex.multiply(a, d), ex.multiply(b, c)
    if op != "sum":
        return None
    top, bottom = parts[0]
    for other, below in parts[1:]:
        top, bottom = ex.add(ex.multiply(top, below), ex.multiply(other, bottom)), ex.multiply(bottom, below)
    return top, bottom
