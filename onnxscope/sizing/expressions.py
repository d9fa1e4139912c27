"""Sizes as expressions in a model's free dimensions.

A large model makes tens of thousands of them, so they are light: equal expressions are one object, and each
operation only puts its result in a standard form. SymPy gets the few that are shown.
"""

import itertools
import math
import struct
from collections.abc import Callable, Container, Iterable
from typing import Any
from weakref import WeakValueDictionary

from onnxscope.base.walks import reached

_serials = itertools.count()
_made: "WeakValueDictionary[object, Expr]" = WeakValueDictionary()


class Expr:
    """An operation on other sizes. Its value lies between `low` and `high`, whatever the dimensions are."""

    __slots__ = (
        "__weakref__",
        "args",
        "high",
        "is_float",
        "is_known",
        "is_pinned",
        "low",
        "name",
        "names",
        "op",
        "serial",
    )

    def __init__(self, op: str, args: "tuple[Size, ...]", low: float, high: float, is_float: bool) -> None:
        self.op, self.args, self.low, self.high, self.is_float = op, args, low, high, is_float
        self.name = ""  # of a dimension
        self.names: frozenset[str] = dimensions_in(*args)  # of all the dimensions in it
        self.serial = next(_serials)  # above those of its arguments
        self.is_known: bool = op != "unknown" and all(map(is_known, args))
        self.is_pinned: bool = op == "pinned" or any(map(is_pinned, args))

    def __repr__(self) -> str:
        return self.name or f"{self.op}{self.args}"


Size = int | float | Expr  # truth is 1 or 0


def is_known(size: Size) -> bool:
    """Whether the dimensions alone decide it."""
    return not isinstance(size, Expr) or size.is_known


def is_float(size: Size) -> bool:
    return size.is_float if isinstance(size, Expr) else isinstance(size, float)


def low_of(size: Size) -> float:
    return size.low if isinstance(size, Expr) else size


def high_of(size: Size) -> float:
    return size.high if isinstance(size, Expr) else size


def _make(op: str, args: tuple[Size, ...], low: float, high: float, is_float: bool = False) -> Expr:
    key = op, is_float, *[id(arg) if isinstance(arg, Expr) else (arg,) for arg in args]
    found = _made.get(key)
    if found is None:
        found = _made[key] = Expr(op, args, low, high, is_float)
    return found


def dimension(name: str) -> Expr:
    made = Expr("dimension", (), 0, math.inf, is_float=False)
    made.name, made.names = name, frozenset([name])
    return made


def unknown(low: float = -math.inf, high: float = math.inf, is_float: bool = False) -> Expr:
    """A number that the data decides. It is equal to itself, and nothing else is known of it."""
    return Expr("unknown", (), low, high, is_float)


def _serial(expr: Expr) -> int:
    return expr.serial


def _split(term: Expr) -> tuple[int, Expr]:
    """A term of a sum, as its coefficient and the rest."""
    if term.op != "product" or isinstance(coefficient := term.args[0], Expr):
        return 1, term
    rest = term.args[1:]
    return int(coefficient), _product(1, [factor for factor in rest if isinstance(factor, Expr)])


def linear(size: Size) -> tuple[int, dict[Expr, int]]:
    """An integer size as a constant, and a coefficient for each of its other terms."""
    constant, terms = 0, {}
    for part in size.args if isinstance(size, Expr) and size.op == "sum" else (size,):
        if isinstance(part, Expr):
            coefficient, term = _split(part)
            terms[term] = coefficient
        else:
            constant += int(part)
    return constant, terms


def _sum(constant: int, terms: dict[Expr, int]) -> Size:
    parts = [_product(terms[term], _factors_of(term)) for term in sorted(terms, key=_serial) if terms[term]]
    if len(parts) + bool(constant) < 2:
        return parts[0] if parts else constant
    args: tuple[Size, ...] = (*parts, constant) if constant else tuple(parts)
    return _make("sum", args, sum(map(low_of, args)), sum(map(high_of, args)))


def _factors_of(term: Expr) -> list[Expr]:
    return [factor for factor in term.args if isinstance(factor, Expr)] if term.op == "product" else [term]


def _product(coefficient: int, factors: list[Expr]) -> Expr:
    if coefficient == 1 and len(factors) == 1:
        return factors[0]
    low = high = float(coefficient)
    for factor in factors:
        corners = [a * b if a and b else 0.0 for a in (low, high) for b in (factor.low, factor.high)]
        low, high = min(corners), max(corners)
    return _make("product", (*[coefficient][: coefficient != 1], *sorted(factors, key=_serial)), low, high)


def _factored(size: Size) -> tuple[int, list[Expr]]:
    """An integer size as a coefficient and factors. A sum gives up its common divisor, which may cancel."""
    if not isinstance(size, Expr):
        return int(size), []
    if size.op != "sum":
        coefficient, term = _split(size)
        return coefficient, _factors_of(term)
    constant, terms = linear(size)
    common = math.gcd(constant, *terms.values())
    rest = size if common == 1 else _sum(constant // common, {t: c // common for t, c in terms.items()})
    assert isinstance(rest, Expr)
    return common, [rest]


def _multiplied(coefficient: int, factors: list[Expr]) -> Size:
    if not (coefficient and factors):
        return coefficient
    if len(factors) == 1 and factors[0].op == "sum":
        constant, terms = linear(factors[0])
        return _sum(constant * coefficient, {term: c * coefficient for term, c in terms.items()})
    return _product(coefficient, factors)


def _in_floats(op: str, *args: Size) -> Expr:
    return _make(op, args, -math.inf, math.inf, is_float=True)


def add(*sizes: Size) -> Size:
    if not any(isinstance(size, Expr) for size in sizes):
        return sum(size for size in sizes if not isinstance(size, Expr))
    if any(map(is_float, sizes)):
        return _in_floats("sum", *sizes)
    total, terms = 0, dict[Expr, int]()
    for constant, more in map(linear, sizes):
        total += constant
        for term, coefficient in more.items():
            terms[term] = terms.get(term, 0) + coefficient
    return _sum(total, terms)


def subtract(a: Size, b: Size) -> Size:
    return add(a, multiply(-1, b))


def multiply(*sizes: Size) -> Size:
    if not any(isinstance(size, Expr) for size in sizes):
        return math.prod(size for size in sizes if not isinstance(size, Expr))
    if any(map(is_float, sizes)):
        return _in_floats("product", *sizes)
    parts = [_factored(size) for size in sizes]
    return _multiplied(math.prod(number for number, _ in parts), [f for _, factors in parts for f in factors])


def product(sizes: Iterable[Size]) -> Size:
    return multiply(*sizes)


def cancelled(a: Size, b: Size) -> tuple[Size, Size]:
    """Both without their common factors. Whoever divides has required that `b` is not 0."""
    (top, above), (bottom, below) = _factored(a), _factored(b)
    for factor in list(below):
        if factor in above:
            above.remove(factor)
            below.remove(factor)
    common = math.gcd(top, bottom) or 1
    return _multiplied(top // common, above), _multiplied(bottom // common, below)


def floor_divide(a: Size, b: Size) -> Size:
    """Of integers. A division by 0 gives 0."""
    if not isinstance(b, Expr) and (b == 0 or not isinstance(a, Expr)):
        return a // b if b and not isinstance(a, Expr) else 0
    a, b = cancelled(a, b)
    if isinstance(b, Expr):
        is_natural = low_of(a) >= 0 and b.low >= 0
        return _make("//", (a, b), 0 if is_natural else -math.inf, math.inf)
    if b < 0:
        a, b = multiply(-1, a), -b
    return _divided_by_constant(a, int(b))


def _divided_by_constant(a: Size, divisor: int) -> Size:
    """Whole multiples come out of the division, and a division inside it merges with it."""
    if divisor == 1:
        return a
    constant, terms = linear(a)
    whole = _sum(constant // divisor, {t: c // divisor for t, c in terms.items() if c % divisor == 0})
    terms = {term: coefficient for term, coefficient in terms.items() if coefficient % divisor}
    rest = _sum(constant % divisor, terms)
    if not isinstance(rest, Expr):
        return whole
    for term, coefficient in terms.items():
        if term.op == "//" and coefficient == 1 and isinstance(inner := term.args[1], int):
            spread = add(term.args[0], multiply(inner, subtract(rest, term)))
            return add(whole, floor_divide(spread, inner * divisor))
    low, high = (end // divisor if math.isfinite(end) else end for end in (rest.low, rest.high))
    return add(whole, _make("//", (rest, divisor), low, high))


def ceil_divide(a: Size, b: Size) -> Size:
    if isinstance(b, int) and b > 0:
        return floor_divide(add(a, b - 1), b)
    return multiply(-1, floor_divide(multiply(-1, a), b))


def truncate_divide(a: Size, b: Size) -> Size:
    """As ONNX divides integers: towards 0."""
    same_sign = either(both(at_most(0, a), at_most(0, b)), both(at_most(a, 0), at_most(b, 0)))
    return floor_divide(a, b) if same_sign == 1 else choose(same_sign, floor_divide(a, b), ceil_divide(a, b))


DIVISIONS = {"floor": floor_divide, "ceil": ceil_divide, "trunc": truncate_divide}


def modulo(a: Size, b: Size) -> Size:
    """Of integers, with the sign of `b`. The remainder of a division by 0 is `a`."""
    if not isinstance(b, Expr) and (b == 0 or not isinstance(a, Expr)):
        return a % b if b and not isinstance(a, Expr) else a
    if cancelled(a, b)[1] in (1, -1):
        return 0
    is_positive = low_of(b) > 0
    return _make("%", (a, b), 0 if is_positive else -math.inf, high_of(b) - 1 if is_positive else math.inf)


def divide(a: Size, b: Size) -> Size:
    """Of floats."""
    if isinstance(a, Expr) or isinstance(b, Expr):
        return _in_floats("/", a, b)
    return a / b if b else unknown(is_float=True)


def single(size: Size) -> Size:
    """Rounded to float32, in which graphs compute their scales."""
    if isinstance(size, Expr):
        return size if size.op == "single" else _make("single", (size,), size.low, size.high, is_float=True)
    return float(struct.unpack("f", struct.pack("f", size))[0]) if abs(size) < 3e38 else float(size)


def pinned(size: Size) -> Size:
    """The same number, marked as no formula: it holds for one count of a Loop's iterations alone."""
    return _make("pinned", (size,), low_of(size), high_of(size), is_float(size))


def is_pinned(size: Size) -> bool:
    return isinstance(size, Expr) and size.is_pinned


_ROUNDINGS: dict[str, Any] = {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round}


def rounded(how: str, size: Size) -> Size:
    """An integer. `how` is floor, ceil, trunc or round."""
    if not isinstance(size, Expr):
        return int(_ROUNDINGS[how](size)) if math.isfinite(size) else unknown()
    if size.op == "single" and not is_float(size.args[0]):  # float32 holds every size up to 16 million
        return size.args[0]
    return _make(how, (size,), 0 if size.low >= 0 else -math.inf, math.inf) if size.is_float else size


def power(base: Size, exponent: Size) -> Size:
    if isinstance(base, Expr) or isinstance(exponent, Expr):
        return _in_floats("power", base, exponent)
    try:
        return math.pow(base, exponent)
    except (ValueError, OverflowError):
        return unknown(is_float=True)


def at_most(a: Size, b: Size) -> Size:
    if high_of(a) <= low_of(b) or low_of(a) > high_of(b):
        return int(high_of(a) <= low_of(b))
    gap = subtract(b, a)
    if not isinstance(gap, Expr):
        return int(gap >= 0)
    return int(gap.low >= 0) if gap.low >= 0 or gap.high < 0 else _make(">=0", (gap,), 0, 1)


def less(a: Size, b: Size) -> Size:
    return negate(at_most(b, a))


def equal(a: Size, b: Size) -> Size:
    if a is b or low_of(a) > high_of(b) or high_of(a) < low_of(b):
        return int(a is b)
    gap = subtract(a, b)
    if not isinstance(gap, Expr):
        return int(gap == 0)
    if not gap.is_float and next(iter(linear(gap)[1].values())) < 0:  # so that a == b and b == a are one
        return equal(multiply(-1, gap), 0)
    return 0 if gap.low > 0 or gap.high < 0 else _make("==0", (gap,), 0, 1)


def negate(truth: Size) -> Size:
    return subtract(1, truth)


def both(*truths: Size) -> Size:
    return least(1, *truths)


def either(*truths: Size) -> Size:
    return greatest(0, *truths)


def _extreme(op: str, sizes: tuple[Size, ...]) -> Size:
    """Those that can never win are left out."""
    kept: list[Size] = []
    for size in sizes:
        if not any(_always_wins(op, other, size) for other in kept):
            kept = [*(other for other in kept if not _always_wins(op, size, other)), size]
    if len(kept) == 1:
        return kept[0]
    kept.sort(key=lambda size: size.serial if isinstance(size, Expr) else -1)
    pick = min if op == "min" else max
    return _make(op, tuple(kept), pick(map(low_of, kept)), pick(map(high_of, kept)), any(map(is_float, kept)))


def _always_wins(op: str, one: Size, other: Size) -> bool:
    return one is other or (at_most(one, other) if op == "min" else at_most(other, one)) == 1


def least(*sizes: Size) -> Size:
    return _extreme("min", sizes)


def greatest(*sizes: Size) -> Size:
    return _extreme("max", sizes)


def choose(truth: Size, yes: Size, no: Size) -> Size:
    if not isinstance(truth, Expr):
        return yes if truth else no
    if yes == no:
        return yes
    low, high = min(low_of(yes), low_of(no)), max(high_of(yes), high_of(no))
    return _make("if", (truth, yes, no), low, high, is_float(yes) or is_float(no))


_BUILDERS: dict[str, Callable[..., Size]] = {
    "sum": add,
    "product": multiply,
    "//": floor_divide,
    "%": modulo,
    "/": divide,
    "single": single,
    "pinned": pinned,
    "power": power,
    ">=0": lambda gap: at_most(0, gap),
    "==0": lambda gap: equal(gap, 0),
    "min": least,
    "max": greatest,
    "if": choose,
}


def rebuilt(expr: Expr, args: list[Size]) -> Size:
    """The same operation on other arguments."""
    if not args:
        return expr
    return _BUILDERS[expr.op](*args) if expr.op in _BUILDERS else rounded(expr.op, *args)


def parts_of(sizes: Iterable[Size], without: Container[Expr] = ()) -> list[Expr]:
    """All the expressions that these are made of, each after its arguments."""
    found: set[Expr] = set()
    pending = [size for size in sizes if isinstance(size, Expr)]
    while pending:
        expr = pending.pop()
        if expr not in found and expr not in without:
            found.add(expr)
            pending += [arg for arg in expr.args if isinstance(arg, Expr)]
    return sorted(found, key=_serial)


def dimensions_in(*sizes: Size) -> frozenset[str]:
    sets = {size.names for size in sizes if isinstance(size, Expr)}
    return sets.pop() if len(sets) == 1 else frozenset().union(*sets)


def is_part_of(part: Size, sizes: Iterable[Size]) -> bool:
    """An expression is younger than its arguments, so the search ends at those that are older."""
    if not isinstance(part, Expr):
        return False

    def arguments(size: Size) -> Iterable[Size]:
        return size.args if isinstance(size, Expr) and size.serial > part.serial else ()

    return any(size is part for size in reached(sizes, arguments))
