"""Work a provenance term out again with other numbers."""

import math
import operator

from onnxscope.operators.terms import RELATIONS

_OPERATIONS = {
    "+": lambda *numbers: sum(numbers),
    "-": operator.sub,
    "×": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "min": min,
    "max": max,
    "abs": abs,
    "bool": bool,
    "not": operator.not_,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "xor": lambda a, b: bool(a) != bool(b),
    **{str(sign): holds for sign, holds in RELATIONS.items()},
}


def evaluate(term, known):
    if term.args:
        return _OPERATIONS[term.op](*(evaluate(arg, known) for arg in term.args))
    return known.get(term.ref, term.number) if term.ref else term.number
