"""Work the recorded arithmetic again with another number in one place, to find one that would do."""

import itertools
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
_FARTHEST, _LONGEST_RUN = 2**24, 1024


def _when_made(ref: Ref) -> tuple[int, bool]:
    return ref.value.at, ref.value.step is not None


class Formula:
    """Some terms as functions of one number in the feeds, or of equal ones, such as the sides of a square."""

    def __init__(self, tracer: Tracer, terms: list[Term], leaves: list[Ref], between: list[Ref]) -> None:
        self.leaves = leaves
        self.name = " and ".join(leaf.name for leaf in leaves)
        self.given = tracer.link(leaves[0]).number
        self._terms = terms
        self._links = [(ref, tracer.link(ref)) for ref in between]

    @staticmethod
    def all_of(tracer: Tracer, terms: list[Term]) -> list["Formula"]:
        """One for each thing that could be changed, the likeliest first.

        There are none if the arithmetic on the way might not hold for other numbers.
        """
        behind = tracer.ways([ref for term in terms for ref in term.operands], lambda link: link.operands)
        links = [tracer.link(ref) for ref in behind]
        if len(behind) > 2000 or any(
            link.kind in ("data", "guess") or link.effect == "clamped" for link in links
        ):
            return []
        if any(
            part.args and part.op not in _OPERATIONS for term in (*terms, *links) for part in term.parts()
        ):
            return []
        groups: dict[object, list[Ref]] = {}
        for ref in behind:
            number = tracer.link(ref).number
            if ref.value.role == "input" and not tracer.is_fixed(ref) and isinstance(number, int):
                groups.setdefault((ref.value, number) if ref.kind == "axis" and ref.at else ref, []).append(
                    ref
                )
        copied = {tracer.root(term.ref) for term in terms if term.ref}
        order = sorted(behind, key=_when_made)
        choices = sorted(
            groups.values(), key=lambda g: (g[0] not in copied, g[0].kind == "axis" and not g[0].at)
        )
        return [Formula(tracer, terms, sorted(group, key=lambda ref: ref.at), order) for group in choices[:4]]

    @staticmethod
    def of(tracer: Tracer, terms: list[Term], leaf: Ref) -> "Formula":
        """The terms as functions of one number on their way."""
        starts, last = [ref for term in terms for ref in term.operands], tracer.link(leaf)
        behind = tracer.ways(starts, lambda link: () if link is last else link.operands)
        return Formula(tracer, terms, [leaf], sorted(behind, key=_when_made))

    def __call__(self, number: int) -> list[Any]:
        known: dict[Ref, Any] = {}

        def evaluate(term: Term) -> Any:
            if term.args:
                return _OPERATIONS[term.op](*map(evaluate, term.args))
            return known.get(term.ref, term.number) if term.ref else term.number

        for ref, link in self._links:
            known[ref] = number if ref in self.leaves else evaluate(link)
        return [evaluate(term) for term in self._terms]

    def holds(self, accept: Callable[..., bool], number: int) -> bool:
        try:
            return (number > 0 or self.leaves[0].kind != "axis") and accept(*self(number))
        except (ArithmeticError, ValueError, TypeError, KeyError):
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

    def stretch(self, accept: Callable[..., bool], direction: int) -> str:
        """The closest run of accepted numbers in a direction, such as `28 to 31` or `9 or more`."""
        near = far = self.nearest(accept, direction)
        if near is None or far is None:
            return ""
        while self.holds(accept, far + direction):
            far += direction
            if abs(far - near) > _LONGEST_RUN:
                return f"{near} or {'more' if direction > 0 else 'less'}"
        return str(near) if near == far else f"{min(near, far)} to {max(near, far)}"

    def has_gaps(self, accept: Callable[..., bool]) -> bool:
        """Whether the accepted numbers near the given one come in more runs than the two nearest."""
        for direction in (-1, 1):
            accepted = (self.holds(accept, self.given + direction * step) for step in range(1, 129))
            if sum(bool(holds) for holds, _ in itertools.groupby(accepted)) > 1:
                return True
        return False

    def advice(self, accept: Callable[..., bool], directions: tuple[int, ...] = (1, -1)) -> str:
        """Such as `keep pos[0] at 0 or above`; empty if no number will do."""
        for direction in directions:
            if (number := self.nearest(accept, direction)) is not None:
                return f"keep {self.name} at {number} or {'above' if direction > 0 else 'below'}"
        return ""


def advise(
    tracer: Tracer, terms: list[Term], accept: Callable[..., bool], directions: tuple[int, ...] = (1, -1)
) -> str:
    return next(
        filter(None, (formula.advice(accept, directions) for formula in Formula.all_of(tracer, terms))), ""
    )
