"""Sums on single elements, as a graph computes its shapes, and operators that fold axes away."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal

from onnxscope.base import tensors
from onnxscope.operators.call import Call, Dims, element_at, element_of, shape_of
from onnxscope.operators.terms import Term, divided, greatest, least, product, total

_INFIX: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "Equal": ("==", operator.eq),
    "Greater": (">", operator.gt),
    "GreaterOrEqual": (">=", operator.ge),
    "Less": ("<", operator.lt),
    "LessOrEqual": ("<=", operator.le),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "And": lambda a, b: bool(a and b),
    "Ceil": math.ceil,
    "Floor": math.floor,
    "Not": operator.not_,
    "Or": lambda a, b: bool(a or b),
    "Pow": math.pow,
    "Round": round,
    "Sqrt": math.sqrt,
    "Xor": lambda a, b: bool(a) != bool(b),
}
REDUCTIONS = """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""


def _operands(call: Call, position: tuple[int, ...]) -> list[Term]:
    return [element_at(call, slot, position) for slot in call.slots]


def _is_float(call: Call) -> bool:
    return tensors.is_float(call.value(0).content.element)


def _extreme(call: Call, relation: Literal["<=", ">="], terms: list[Term]) -> Term:
    """A minimum or a maximum. Its formula holds whichever side wins, so its branches do not bind."""
    winner = (min if relation == "<=" else max)(terms, key=lambda term: term.number)
    for other in terms:
        if other is not winner:
            call.branch("side", winner, relation, other, binding=False)
    return least(*terms) if relation == "<=" else greatest(*terms)


@element_of("Add Sub Mul Sum Neg Reciprocal Min Max Relu")
def plain(call: Call, position: tuple[int, ...], slot: int) -> Term:
    a, *rest = _operands(call, position)
    rules: dict[str, Callable[[], Term]] = {
        "Add": lambda: a + rest[0],
        "Sub": lambda: a - rest[0],
        "Mul": lambda: a * rest[0],
        "Sum": lambda: total([a, *rest]),
        "Neg": lambda: Term(-1) * a,
        "Reciprocal": lambda: Term(1) / a,
        "Min": lambda: _extreme(call, "<=", [a, *rest]),
        "Max": lambda: _extreme(call, ">=", [a, *rest]),
        "Relu": lambda: _extreme(call, ">=", [a, Term(0)]),
    }
    made = rules[call.op]()
    capped = call.op == "Min" and any(size.number != made.number for size in (a, *rest))
    return made.but(effect="changed") if capped or call.op in ("Add", "Sub") else made


@element_of("Div")
def divide(call: Call, position: tuple[int, ...], slot: int) -> Term:
    a, b = _operands(call, position)
    if _is_float(call):
        return a / b
    call.expect(b.number, "a divisor other than 0")
    if call.branch("exact", a, "multiple-of", b, binding=a.number % b.number == 0):
        return Term(a.number // b.number, "/", (a, b))
    call.branch("direction", a * b, ">=", 0)  # the formula says floor, which is wrong below 0
    return divided(a, b, "trunc").but(effect="rounded", note="an integer division drops the remainder")


@element_of("Mod")
def modulo(call: Call, position: tuple[int, ...], slot: int) -> Term:
    a, b = map(call.finite, _operands(call, position))
    call.expect(b.number, "a divisor other than 0")
    if call.attribute("fmod", 0):
        return Term(type(a.number)(math.fmod(a.number, b.number)), "fmod", (a, b))
    return Term(a.number % b.number, "%", (a, b))


@element_of(" ".join(_INFIX))
def compare(call: Call, position: tuple[int, ...], slot: int) -> Term:
    a, b = _operands(call, position)
    sign, holds = _INFIX[call.op]
    return Term(holds(a.number, b.number), sign, (a, b))


@element_of(" ".join(_FUNCTIONS))
def function(call: Call, position: tuple[int, ...], slot: int) -> Term | None:
    args = tuple(map(call.finite, _operands(call, position)))
    compute, numbers = _FUNCTIONS[call.op], [arg.number for arg in args]
    try:
        made = Term(compute(*numbers), call.op.lower(), args)
    except (ValueError, OverflowError):  # such as the root of a negative number
        return None
    if call.op not in ("Ceil", "Floor", "Round"):
        return made
    return args[0] if _is_whole(call, args[0]) else made.but(effect="rounded")


def _is_whole(call: Call, given: Term) -> bool:
    """Whether rounding does nothing. The formula then leaves it out, and holds only for whole numbers."""
    return call.branch("exact", given, "multiple-of", 1, binding=given.number % 1 == 0)


def _limit(call: Call, slot: int, attribute: str) -> list[Term]:
    """A Clip's limit, if it has one. Unlike a size, it may be infinite."""
    return [call.element(slot)] if call.has(slot) else call.numbers(slot, attribute)


@element_of("Clip")
def clip(call: Call, position: tuple[int, ...], slot: int) -> Term:
    given = made = element_at(call, 0, position)
    for low in _limit(call, 1, "min"):
        made = _extreme(call, ">=", [made, low])
    for high in _limit(call, 2, "max"):
        made = _extreme(call, "<=", [made, high])
    return made.but(effect="clamped") if made.number != given.number else made


@element_of("Cast CastLike")
def cast(call: Call, position: tuple[int, ...], slot: int) -> Term | None:
    given, result = element_at(call, 0, position), call.step.outputs[0]
    if not isinstance(given.number, int | float):
        return None
    if result.dtype == bool:
        if given.number not in (0, 1):
            return Term(bool(given.number), "bool", (given,))
        call.branch("clamped", given, ">=", 0)
        call.branch("clamped", given, "<=", 1)
        return given
    to_integer = _is_float(call) and not tensors.is_float(result.content.element)
    if to_integer and not _is_whole(call, call.finite(given)):
        note = "the cast to an integer drops the fraction"
        return Term(math.trunc(given.number), "trunc", (given,), effect="rounded", note=note)
    return given


@element_of("Where")
def where(call: Call, position: tuple[int, ...], slot: int) -> Term:
    condition, yes, no = _operands(call, position)
    chosen = yes if call.branch("side", condition, "!=", 0) else no
    return chosen.but(also=tuple(condition.operands))


def reduced_axes(call: Call) -> list[int]:
    rank = len(call.shape(0))
    if call.op.startswith("Arg"):
        return [call.axis(call.attribute("axis", 0), rank)]
    return call.axes(1, rank) or ([] if call.attribute("noop_with_empty_axes", 0) else list(range(rank)))


@shape_of(REDUCTIONS)
def reduction(call: Call) -> Dims:
    axes, kept = reduced_axes(call), Term(1, note="the axis is reduced, and kept as 1")
    dims = [kept if axis in axes else size for axis, size in enumerate(call.shape(0))]
    return dims if call.attribute("keepdims", 1) else [size for size in dims if size is not kept]


@element_of("ReduceProd ReduceSum ReduceMax ReduceMin")
def reduced_element(call: Call, position: tuple[int, ...], slot: int) -> Term | None:
    """Spelled out for a few numbers, such as the product of a shape."""
    shape, axes = call.value(0).shape, reduced_axes(call)
    if not 0 < call.array(0).size <= 8 or call.array(0).dtype == bool:
        return None
    for axis in axes:
        call.pin(call.size(0, axis))
    keeps = call.attribute("keepdims", 1)
    given = (at for axis, at in enumerate(position) if not (keeps and axis in axes))
    ranges = [range(size) if axis in axes else [next(given)] for axis, size in enumerate(shape)]
    terms = [element_at(call, 0, source) for source in itertools.product(*ranges)]
    if len(terms) == 1:
        return terms[0]
    if call.op in ("ReduceProd", "ReduceSum"):
        return product(terms) if call.op == "ReduceProd" else total(terms)
    return _extreme(call, ">=", terms) if call.op == "ReduceMax" else _extreme(call, "<=", terms)


@shape_of("Det")
def determinant(call: Call) -> Dims:
    *batch, rows, columns = call.shape(0, min_rank=2)
    call.agree(rows, columns, "needs a square matrix, and got {0} by {1}")
    return batch
