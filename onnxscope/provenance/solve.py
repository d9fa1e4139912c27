"""Work the recorded arithmetic again with another number in one place, to find one that would do."""

import math
import operator
from collections.abc import Callable
from typing import Any

from onnxscope.provenance.terms import Ref, Term
from onnxscope.provenance.tracer import Tracer

_OPERATIONS: dict[str, Callable[..., Any]] = {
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
}
_FARTHEST = 2**24


class Formula:
    """Some terms as functions of the one number in the feeds that they depend on."""

    def __init__(self, tracer: Tracer, terms: list[Term], leaf: Ref, between: list[Ref]) -> None:
        self.leaf = leaf
        self.given = tracer.link(leaf).number
        self._terms = terms
        self._links = [(ref, tracer.link(ref)) for ref in between]

    @staticmethod
    def of(tracer: Tracer, terms: list[Term]) -> "Formula | None":
        """None unless it is one whole number, and the arithmetic on the way holds for other numbers too."""
        behind = tracer.ways([ref for term in terms for ref in term.operands], lambda link: link.operands)
        leaves = [ref for ref in behind if ref.value.role == "input" and not tracer.is_fixed(ref)]
        links = [tracer.link(ref) for ref in behind]
        if len(leaves) != 1 or len(behind) > 2000 or not isinstance(tracer.link(leaves[0]).number, int):
            return None
        if any(link.kind in ("data", "guess") or link.effect == "clamped" for link in links):
            return None
        if any(
            part.args and part.op not in _OPERATIONS for term in (*terms, *links) for part in term.parts()
        ):
            return None
        order = sorted(behind, key=lambda ref: (ref.value.at, ref.value.step is not None))
        return Formula(tracer, terms, leaves[0], order)

    def __call__(self, number: int) -> list[Any]:
        known: dict[Ref, Any] = {}

        def evaluate(term: Term) -> Any:
            if term.args:
                return _OPERATIONS[term.op](*map(evaluate, term.args))
            return known.get(term.ref, term.number) if term.ref else term.number

        for ref, link in self._links:
            known[ref] = number if ref == self.leaf else evaluate(link)
        return [evaluate(term) for term in self._terms]

    def holds(self, accept: Callable[..., bool], number: int) -> bool:
        try:
            return (number > 0 or self.leaf.kind != "axis") and accept(*self(number))
        except (ArithmeticError, ValueError, TypeError):
            return False

    def nearest(self, accept: Callable[..., bool], direction: int) -> int | None:
        """The closest number above (1) or below (-1) the given one that is accepted."""
        distances = [*range(1, 129), *(2**power for power in range(8, _FARTHEST.bit_length()))]
        bad = 0
        for good in distances:
            if self.holds(accept, self.given + direction * good):
                while good - bad > 1:
                    middle = (good + bad) // 2
                    good, bad = (
                        (middle, bad)
                        if self.holds(accept, self.given + direction * middle)
                        else (good, middle)
                    )
                return int(self.given + direction * good)
            bad = good
        return None

    def advice(self, accept: Callable[..., bool], directions: tuple[int, ...] = (1, -1)) -> str:
        """Such as `keep pos[0] at 0 or above`; empty if no number will do."""
        for direction in directions:
            if (number := self.nearest(accept, direction)) is not None:
                return f"keep {self.leaf.name} at {number} or {'above' if direction > 0 else 'below'}"
        return ""


def advise(
    tracer: Tracer, terms: list[Term], accept: Callable[..., bool], directions: tuple[int, ...] = (1, -1)
) -> str:
    formula = Formula.of(tracer, terms)
    return formula.advice(accept, directions) if formula else ""
