"""Whatever form an expression is put into, it has the value that plain Python gives."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from onnxscope.sizing import expressions as ex
from onnxscope.sizing.evaluation import Arrays, Values
from onnxscope.sizing.shapes import in_doubles, in_integers

NAMES = "abc"
SYMBOLS = {name: ex.dimension(name) for name in NAMES}
OPERATIONS = [
    (ex.add, operator.add),
    (ex.subtract, operator.sub),
    (ex.multiply, operator.mul),
    (ex.floor_divide, operator.floordiv),
    (ex.modulo, operator.mod),
    (ex.ceil_divide, lambda a, b: math.ceil(Fraction(a, b))),
    (ex.truncate_divide, lambda a, b: math.trunc(Fraction(a, b))),
    (ex.least, min),
    (ex.greatest, max),
    (ex.at_most, lambda a, b: int(a <= b)),
    (ex.less, lambda a, b: int(a < b)),
    (ex.equal, lambda a, b: int(a == b)),
    (lambda a, b: ex.choose(ex.less(a, 3), b, a), lambda a, b: b if a < 3 else a),
    (
        lambda a, _: ex.rounded("floor", ex.single(ex.multiply(ex.single(a), ex.single(0.7)))),
        lambda a, _: math.floor(np.float32(a) * np.float32(0.7)),
    ),
]


def _plainly(function, a, b):
    """None after a division by 0, and for numbers that float32 would round."""
    try:
        made = None if a is None or b is None else function(a, b)
    except ZeroDivisionError:
        return None
    return made if made is not None and abs(made) < 2**24 else None


@pytest.mark.parametrize("seed", range(8))
def test_random_expressions_equal_plain_arithmetic(seed):
    random, compared = np.random.default_rng(seed), 0
    for _ in range(60):
        sizes = {name: random.integers(0, random.choice([3, 40], 12)) for name in NAMES}
        values = [Values({name: int(sizes[name][at]) for name in NAMES}) for at in range(12)]
        made = [(SYMBOLS[name], sizes[name].tolist()) for name in NAMES]
        made += [(number, [number] * 12) for number in random.integers(-4, 9, 4).tolist()]
        for _ in range(14):
            ours, plain = OPERATIONS[random.integers(len(OPERATIONS))]
            (a, first), (b, second) = (made[at] for at in random.integers(len(made), size=2))
            size, wanted = ours(a, b), [_plainly(plain, *pair) for pair in zip(first, second, strict=True)]
            for value, at_once, number in zip(values, Arrays(sizes)(size), wanted, strict=True):
                if number is not None:
                    assert value(size) == at_once == number, (size, value.point)
                    assert ex.low_of(size) <= number <= ex.high_of(size), (size, value.point)
                    compared += 1
            made.append((size, wanted))
    assert compared > 5000


def test_equal_expressions_are_one_object():
    a, b = SYMBOLS["a"], SYMBOLS["b"]
    assert ex.floor_divide(ex.floor_divide(a, 2), 4) is ex.floor_divide(a, 8)
    assert ex.floor_divide(ex.multiply(a, b, 12), ex.multiply(3, a)) is ex.multiply(b, 4)
    assert ex.subtract(ex.add(a, b), b) is a


def test_a_scale_becomes_the_fraction_that_was_meant():
    a = SYMBOLS["a"]
    scaled = ex.rounded("floor", ex.single(ex.multiply(ex.single(a), ex.single(0.7))))
    assert in_integers(scaled) is ex.floor_divide(ex.multiply(7, a), 10)
    assert [Values({"a": 10})(size) for size in (scaled, in_doubles(scaled))] == [7, 6]
