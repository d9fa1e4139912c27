"""Random models whose Loops, Ifs and functions nest, and whose shapes differ in every iteration."""

import itertools
import random

import numpy as np
from onnx import parser

from tests.support.models import floats


class _Writer:
    """Each part takes a vector and a whole number, and returns the name of its resulting vector."""

    def __init__(self, seed):
        self.chance, self.numbers, self.functions = random.Random(seed), itertools.count(), []

    def add(self, lines, expression):
        name = f"v{next(self.numbers)}"
        lines.append(f"[N{name}] {name} = {expression}")
        return name

    def constant(self, lines, value):
        kind = "value_ints" if isinstance(value, list) else "value_int"
        return self.add(lines, f"Constant<{kind}={value}>()")

    def block(self, lines, vector, number, depth, first=()):
        self.constant(lines, 0)  # The cursor cannot rest on a body's first step.
        parts = [self.grow, self.reshape, self.harmless] + [self.loop, self.branch, self.call] * (depth < 3)
        for part in (*first, *self.chance.choices(parts, k=self.chance.randint(1, 2))):
            vector = part(lines, vector, number, depth + 1)
        return vector

    def head(self, lines, vector, length):
        end = self.add(lines, f"Unsqueeze({length}, {self.constant(lines, [0])})")
        return self.add(lines, f"Slice({vector}, {self.constant(lines, [0])}, {end})")

    def grow(self, lines, vector, number, depth):
        extra = self.head(lines, vector, self.constant(lines, 1))
        return self.add(lines, f"Concat<axis=0>({vector}, {extra})")

    def reshape(self, lines, vector, number, depth):
        return self.add(lines, f"Reshape({vector}, {self.add(lines, f'Shape({vector})')})")

    def harmless(self, lines, vector, number, depth):
        """The slice is empty where the number is 0."""
        return self.add(lines, f"Concat<axis=0>({vector}, {self.head(lines, vector, number)})")

    def fault(self, lines, vector, number, depth):
        """It fails where the number is 2."""
        kept = self.head(lines, vector, self.add(lines, f"Sub({self.constant(lines, 2)}, {number})"))
        first = self.add(lines, f"Gather({self.add(lines, f'Neg({kept})')}, {self.constant(lines, [0])})")
        return self.add(lines, f"Add({vector}, {first})")

    def loop(self, lines, vector, number, depth, first=()):
        """It runs `number` times, which for an outer counter begins with none."""
        tag, body = next(self.numbers), []
        result = self.block(body, f"a{tag}", f"i{tag}", depth, first)
        going = self.add(body, f"Identity(c{tag})")
        ports = f"(int64 i{tag}, bool c{tag}, float[?] a{tag}) => (bool {going}, float[?] {result})"
        return self.add(lines, f'Loop({number}, "", {vector}) <body = b{tag} {ports} {{ {" ".join(body)} }}>')

    def branch(self, lines, vector, number, depth):
        condition = self.add(lines, f"Equal({number}, {self.constant(lines, 1)})")
        branches = []
        for name in ("then_branch", "else_branch"):
            body = []
            result = self.block(body, vector, number, depth)
            branches.append(f"{name} = g{result} () => (float[?] {result}) {{ {' '.join(body)} }}")
        return self.add(lines, f"If({condition}) <{', '.join(branches)}>")

    def call(self, lines, vector, number, depth):
        tag, body = next(self.numbers), []
        result = self.block(body, f"p{tag}", f"q{tag}", depth)
        head = f'<domain: "local", opset_import: ["": 18, "local": 1]> F{tag} (p{tag}, q{tag}) => ({result})'
        self.functions.append(f"{head} {{ {' '.join(body)} }}")
        return self.add(lines, f"local.F{tag}({vector}, {number})")


def nested(seed):
    """With an odd seed, the model fails in iteration 2 of its outer Loop."""
    writer, lines = _Writer(seed), []
    first = [writer.loop, writer.branch, writer.call, *[writer.fault] * (seed % 2)]
    writer.chance.shuffle(first)
    vector = writer.loop(lines, writer.grow(lines, "x", "n", 0), "n", 1, first)
    result = writer.reshape(lines, vector, "n", 0)
    text = f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[?] x, int64 n) => (float[?] {result}) {{ {" ".join(lines)} }} {" ".join(writer.functions)}"""
    return parser.parse_model(text), {"x": floats(3), "n": np.array(3)}
