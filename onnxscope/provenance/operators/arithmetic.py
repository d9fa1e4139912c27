"""Sums on single elements: how shapes, bounds and indices are computed inside a graph."""

import math
import operator
from collections.abc import Callable
from typing import Any

from onnxscope import tensors
from onnxscope.provenance.call import Call, element_at, element_of
from onnxscope.provenance.terms import Term, divided, greatest, least, total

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


def _operands(call: Call, position: tuple[int, ...]) -> list[Term]:
    return [element_at(call, slot, position) for slot in call.slots]


def _is_float(call: Call) -> bool:
    return tensors.is_float(call.value(0).content.element)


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
        "Min": lambda: least(a, *rest),
        "Max": lambda: greatest(a, *rest),
        "Relu": lambda: greatest(a, 0),
    }
    made = rules[call.op]()
    capped = call.op == "Min" and any(size.number != made.number for size in (a, *rest))
    return made.but(effect="changed") if capped or call.op in ("Add", "Sub") else made


@element_of("Div")
def divide(call: Call, position: tuple[int, ...], slot: int) -> Term:
    a, b = _operands(call, position)
    if _is_float(call):
        return a / b
    if a.number % b.number == 0:
        return Term(a.number // b.number, "/", (a, b))
    return divided(a, b, "trunc").but(effect="rounded", note="an integer division drops the remainder")


@element_of("Mod")
def modulo(call: Call, position: tuple[int, ...], slot: int) -> Term:
    a, b = _operands(call, position)
    if call.attribute("fmod", 0):
        return Term(type(a.number)(math.fmod(a.number, b.number)), "fmod", (a, b))
    return Term(a.number % b.number, "%", (a, b))


@element_of(" ".join(_INFIX))
def compare(call: Call, position: tuple[int, ...], slot: int) -> Term:
    a, b = _operands(call, position)
    sign, holds = _INFIX[call.op]
    return Term(holds(a.number, b.number), sign, (a, b))


@element_of(" ".join(_FUNCTIONS))
def function(call: Call, position: tuple[int, ...], slot: int) -> Term:
    args = tuple(_operands(call, position))
    made = Term(_FUNCTIONS[call.op](*(arg.number for arg in args)), call.op.lower(), args)
    if call.op in ("Ceil", "Floor", "Round"):
        return args[0] if made.number == args[0].number else made.but(effect="rounded")
    return made


@element_of("Clip")
def clip(call: Call, position: tuple[int, ...], slot: int) -> Term:
    given = made = element_at(call, 0, position)
    for low in call.numbers(1, "min"):
        made = greatest(made, low)
    for high in call.numbers(2, "max"):
        made = least(made, high)
    return made.but(effect="clamped") if made.number != given.number else made


@element_of("Cast CastLike")
def cast(call: Call, position: tuple[int, ...], slot: int) -> Term:
    given = element_at(call, 0, position)
    result = call.step.outputs[0]
    if result.dtype == bool:
        return given if given.number in (0, 1) else Term(bool(given.number), "bool", (given,))
    if _is_float(call) and not tensors.is_float(result.content.element) and given.number % 1:
        note = "the cast to an integer drops the fraction"
        return Term(math.trunc(given.number), "trunc", (given,), effect="rounded", note=note)
    return given


@element_of("Where")
def where(call: Call, position: tuple[int, ...], slot: int) -> Term:
    condition, yes, no = _operands(call, position)
    return (yes if condition.number else no).but(also=tuple(condition.operands))
