"""Work out a formula as it is shown to users, apart from the code that wrote it."""

import math
import re
from fractions import Fraction

_FUNCTIONS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "min": lambda *n: min(n),
    "max": lambda *n: max(n),
    "abs": abs,
    "pow": pow,
    "round": lambda n: math.floor(n + Fraction(1, 2)),
    "F": Fraction,
    "fmod": lambda a, b: a - b * math.trunc(a / b),
}


def evaluate(formula):
    exact = re.sub(r"\d[\d.]*(e[+-]\d+)?", lambda number: f"F('{number[0]}')", formula.replace("×", "*"))
    return eval(exact, {"__builtins__": {}}, _FUNCTIONS)
