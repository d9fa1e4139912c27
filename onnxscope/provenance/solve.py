"""Work the recorded arithmetic again with another number in one place, to find one that would do."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from onnxscope.provenance.conditions import RELATIONS, Branch
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.terms import Ref, Term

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
    "abs": abs,
    "bool": bool,
    "not": operator.not_,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "xor": lambda a, b: bool(a) != bool(b),
    **{str(sign): holds for sign, holds in RELATIONS.items()},
}
_FARTHEST = 2**24


def _when_made(ref: Ref) -> tuple[int, bool]:
    return ref.value.at, ref.value.step is not None


def evaluate(term: Term, known: dict[Ref, Any]) -> Any:
    """A term's number when some of its operands have other numbers."""
    if term.args:
        return _OPERATIONS[term.op](*(evaluate(arg, known) for arg in term.args))
    return known.get(term.ref, term.number) if term.ref else term.number


def _is_computable(term: Term) -> bool:
    return all(part.op in _OPERATIONS for part in term.parts() if part.args)


def _operands(branch: Branch) -> list[Ref]:
    return [*branch.left.operands, *branch.right.operands]


class _Replay:
    """The links that change with some leaves. Chains of copies are cut short, since most links are copies."""

    def __init__(self, provenance: Provenance, leaves: list[Ref], refs: Iterable[Ref]) -> None:
        self._leaves = leaves
        self._computed: list[tuple[Ref, Term, list[Ref]]] = []
        # For each ref that changes: the leaf or computed ref whose number it has.
        self.source: dict[Ref, Ref] = dict.fromkeys(leaves, leaves[0])
        for ref in sorted(refs, key=_when_made):
            link = provenance.link(ref)
            changing = [operand for operand in link.operands if operand in self.source]
            if ref in leaves or not changing:
                continue
            self.source[ref] = ref if link.args else self.source[changing[0]]
            if link.args:
                self._computed.append((ref, link, changing))
        self._computable = all(_is_computable(link) for _, link, _ in self._computed)

    def numbers(self, terms: list[Term], number: int) -> list[Any] | None:
        """The terms when the leaves have this number; None where the arithmetic is undefined."""
        known: dict[Ref, Any] = {self._leaves[0]: number}

        def work_out(term: Term, operands: list[Ref]) -> Any:
            return evaluate(term, {ref: known[self.source[ref]] for ref in operands if ref in self.source})

        if not self._computable:
            return None
        try:
            for ref, link, changing in self._computed:
                known[ref] = work_out(link, changing)
            return [work_out(term, term.operands) for term in terms]
        except (ArithmeticError, ValueError):
            return None


class _Branches:
    """The binding branches on the way to some refs, and on the way to what those branches ask about."""

    def __init__(self, provenance: Provenance, leaves: list[Ref], between: list[Ref]) -> None:
        refs, seen = list(between), {*between, *leaves}
        branches: list[Branch] = []
        for ref in refs:
            if ref not in leaves:
                binding = [branch for branch in provenance.branches(ref) if branch.binding]
                branches += binding
                further = [
                    *provenance.link(ref).operands,
                    *(r for branch in binding for r in _operands(branch)),
                ]
                refs += [r for r in dict.fromkeys(further) if r not in seen]
                seen.update(further)
        self._replay = _Replay(provenance, leaves, refs)
        self._branches = [branch for branch in branches if self._may_turn(branch)]
        self._sides = [side for branch in self._branches for side in (branch.left, branch.right)]
        # A branch may ask about a number that has no formula and yet changes with the leaves.
        opaque = [ref for ref in refs[len(between) :] if provenance.link(ref).kind in ("data", "guess")]
        deciding = {ref.value for ref in provenance.ways(opaque, lambda link: link.sources)}
        self._unknown = any(leaf.value in deciding for leaf in leaves)

    def _may_turn(self, branch: Branch) -> bool:
        source = self._replay.source
        if branch.left.ref in source and branch.right.ref in source:
            return source[branch.left.ref] != source[branch.right.ref]
        return any(ref in source for ref in _operands(branch))

    def stay(self, number: int) -> bool:
        """Whether all of them are known to go the same way when the leaves have this number."""
        sides = None if self._unknown else self._replay.numbers(self._sides, number)
        return sides is not None and all(
            RELATIONS[branch.relation](left, right) == branch.met
            for branch, left, right in zip(self._branches, sides[::2], sides[1::2], strict=True)
        )


class Formula:
    """Some terms as functions of one number in the feeds, or of equal ones, such as the sides of a square."""

    def __init__(
        self, provenance: Provenance, terms: list[Term], leaves: list[Ref], between: list[Ref]
    ) -> None:
        self.leaves = leaves
        self.given = provenance.link(leaves[0]).number
        self._terms = terms
        self._provenance, self._between = provenance, between
        self._replay = _Replay(provenance, leaves, between)

    @cached_property
    def _branches(self) -> _Branches:
        return _Branches(self._provenance, self.leaves, self._between)

    @staticmethod
    def all_of(provenance: Provenance, terms: list[Term]) -> list["Formula"]:
        """One for each thing that could be changed, the likeliest first.

        There are none if the arithmetic on the way might not hold for other numbers.
        """
        behind = provenance.ways([ref for term in terms for ref in term.operands], lambda link: link.operands)
        links = [provenance.link(ref) for ref in behind]
        if len(behind) > 2000 or any(
            link.kind in ("data", "guess") or link.effect == "clamped" for link in links
        ):
            return []
        if not all(map(_is_computable, (*terms, *links))):
            return []
        groups: dict[object, list[Ref]] = {}
        for ref in behind:
            number = provenance.link(ref).number
            if ref.value.role == "input" and not provenance.is_fixed(ref) and isinstance(number, int):
                groups.setdefault((ref.value, number) if ref.kind == "axis" and ref.at else ref, []).append(
                    ref
                )
        copied = {provenance.root(term.ref) for term in terms if term.ref}
        order = sorted(behind, key=_when_made)
        choices = sorted(
            groups.values(), key=lambda g: (g[0] not in copied, g[0].kind == "axis" and not g[0].at)
        )
        return [
            Formula(provenance, terms, sorted(group, key=lambda ref: ref.at), order) for group in choices[:4]
        ]

    def holds(self, accept: Callable[..., bool], number: int) -> bool:
        """Whether the terms are accepted at this number. They never are where a branch on their way turns."""
        if (number <= 0 and self.leaves[0].kind == "axis") or not all(map(_is_computable, self._terms)):
            return False
        numbers = self._replay.numbers(self._terms, number)
        if numbers is None or not all(map(math.isfinite, numbers)):
            return False
        return bool(accept(*numbers)) and self._branches.stay(number)

    def nearest(self, accept: Callable[..., bool], direction: int) -> int | None:
        """The closest number above (1) or below (-1) the given one that is accepted."""
        distances = [*range(1, 129), *(2**power for power in range(8, _FARTHEST.bit_length()))]
        if direction < 0 < self.given:  # or the leaps would pass 0
            distances = sorted(
                {*distances, *(self.given - (self.given >> halvings) for halvings in range(1, 24))} - {0}
            )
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
