"""Arithmetic that remembers itself, and the requirements, branches and conflicts that rules record with it.

A rule computes with terms instead of numbers, so the formula that is shown is the one that was evaluated.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from onnxscope.base import words
from onnxscope.trace.steps import Value

How = Literal["copied", "computed", "constant", "input", "data", "guess"]
# What a node did to a size, as far as it makes the node a suspect for a mismatch.
Effect = Literal[
    "", "changed", "strided", "rounded", "clamped", "inferred", "swallowed", "frozen", "selected"
]
Relation = Literal["==", "!=", "<=", "<", ">=", ">", "multiple-of"]
ConflictKind = Literal["mismatch", "size", "target", "copied", "index", "division", "rank", "operand"]
ConflictCode = Literal["", "ambiguous-minus-one"]
BranchKind = Literal[
    "broadcast",  # which operand's axis the result takes
    "clamped",  # a number is cut to a limit, as a Slice's end is, or by max(0, …)
    "direction",  # the sign of a step or of a quotient
    "exact",  # a division or a rounding leaves nothing over
    "fits",  # a window or a chunk fits into its axis
    "from-end",  # a negative position counts from the end
    "inferred",  # a -1 in a Reshape's target
    "one",  # an axis of 1 is stretched, removed or left out of a product
    "open-end",  # a bound so large that it means "to the end"
    "pinned",  # the rule used a number as it is, so the formula does not follow it
    "regrouped",  # some axes of a Reshape hold the same elements before and after
    "side",  # the side that a Where, Min, Max or If took
    "zero",  # a number is 0, as in a Reshape's target
]


class DeclinedError(Exception):
    """A rule has nothing true to say, because the operands make no sense or are beyond it."""


class Ref(NamedTuple):
    """One axis of a value, one of its elements (by flat position), or all of its data."""

    kind: Literal["axis", "element", "data"]
    value: Value
    at: int = 0

    @property
    def name(self) -> str:
        name, shape = self.value.name, self.value.shape
        if self.value.role == "counter":
            return "iteration"
        if self.value.role == "input" and self.value.sources:  # one tensor of a sequence that was fed
            name += f"[{self.value.slot}]"
        if self.kind == "axis":
            return f"{name}.shape[{self.at}]" if self.value.is_tensor else f"len({name})"
        if self.kind == "element" and shape:
            return name + words.brackets(int(index) for index in np.unravel_index(self.at, shape))
        return name


def empty_axes(value: Value) -> tuple[Ref, ...]:
    return tuple(Ref("axis", value, axis) for axis, size in enumerate(value.shape) if size == 0)


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    number: Any
    op: str = ""
    args: tuple[Term, ...] = ()
    ref: Ref | None = None  # of a leaf: what it reads
    how: How | None = None  # where that does not follow from its form
    note: str = ""
    effect: Effect = ""
    before: Term | None = None  # the size that it was made from
    named: tuple[tuple[str, Term], ...] = ()  # operands worth telling about, such as a Slice's start
    also: tuple[Ref, ...] = ()  # what decides it without being in the formula
    inherits: tuple[Ref, ...] = ()  # empty axes that make it zero without being in the formula

    def __add__(self, other: Number) -> Term:
        other = term(other)
        if self._is(0) or other._is(0):
            return other if self._is(0) else self
        return Term(self.number + other.number, "+", (self, other))

    def __sub__(self, other: Number) -> Term:
        other = term(other)
        return self if other._is(0) else Term(self.number - other.number, "-", (self, other))

    def __mul__(self, other: Number) -> Term:
        other = term(other)
        if self._is(1) or other._is(1):
            return other if self._is(1) else self
        return Term(self.number * other.number, "×", (self, other))

    def __truediv__(self, other: Number) -> Term:
        other = _divisor(other)
        return Term(self.number / other.number, "/", (self, other))

    def __floordiv__(self, other: Number) -> Term:
        return divided(self, other, "floor")

    def _is(self, number: int) -> bool:
        return bool(self.number == number and not (self.ref or self.args or self.also or self.note))

    def but(self, **changes: Any) -> Term:
        return replace(self, **changes)

    def parts(self) -> Iterator[Term]:
        pending = [self]
        while pending:
            yield (part := pending.pop())
            pending += reversed(part.args)

    @property
    def operands(self) -> list[Ref]:
        """What the formula reads."""
        return list(dict.fromkeys(part.ref for part in self.parts() if part.ref))

    @property
    def sources(self) -> list[Ref]:
        """Everything that decides it."""
        named = [ref for _, operand in self.named for ref in operand.operands]
        also = [ref for part in self.parts() for ref in part.also]
        return list(dict.fromkeys([*self.operands, *named, *also]))

    @property
    def kind(self) -> How:
        if self.how:
            return self.how
        if self.ref:
            return "copied"
        return "computed" if self.args else "constant"

    def carriers(self) -> list[Ref]:
        """The zeros that make this zero: a factor or a numerator, but not a start or a padding."""
        if self.number != 0:
            return []
        found = [*self.inherits, *([self.ref] if self.ref else [])]
        for arg in self.args[:1] if self.op in ("-", "/", "%") else self.args:
            found += arg.carriers()
        found += [p.ref for p in self.parts() if p.ref and p.ref.kind == "axis" and p.number == 0]
        return list(dict.fromkeys(found))

    def write(self, leaf: Callable[[Term], Term | str] | None = None) -> str:
        """The formula. `leaf` may put a name, or another formula, in the place of an operand."""
        return _write(self, leaf)[0]

    @property
    def equation(self) -> str:
        if self.args and self.op in _COMPARISONS:
            return f"{self.write()}, which is {'true' if self.number else 'false'}"
        return f"{self.write()} = {words.number(self.number)}" if self.args else words.number(self.number)


Number = Term | int | float
_COMPARISONS = ("==", "<", ">", "<=", ">=")
_STRENGTH = dict.fromkeys(_COMPARISONS, 0) | {"+": 1, "-": 1, "×": 2, "/": 2, "%": 2}
_ATOM = 3
_MOST_WRITTEN = 16  # operands of one sum


def _write(part: Term, leaf: Callable[[Term], Term | str] | None) -> tuple[str, int]:
    if not part.args:
        other = leaf(part) if leaf and part.ref else words.number(part.number)
        return (other, _ATOM) if isinstance(other, str) else _write(other, leaf)
    parts = [_write(arg, leaf) for arg in part.args]
    if len(parts) > _MOST_WRITTEN:
        parts[3:-2] = [(f"… {len(parts) - 5:,} more …", _ATOM)]
    if part.op not in _STRENGTH:
        return f"{part.op}({', '.join(text for text, _ in parts)})", _ATOM
    strength, texts = _STRENGTH[part.op], []
    for at, (text, inner) in enumerate(parts):
        loose = inner < strength or (at and (text[0] == "-" or (inner == strength and part.op != "+")))
        texts.append(f"({text})" if loose else text)
    return f" {part.op} ".join(texts), strength


def term(number: Number) -> Term:
    return number if isinstance(number, Term) else Term(number)


def written(sizes: Iterable[Number]) -> str:
    """The numbers of a shape, such as `[1,3,224]`."""
    return words.brackets(term(size).number for size in sizes)


def among(value: Value, number: Number) -> Term:
    """An extreme of a value's elements. Which element that is depends on the data, so it has no formula."""
    if value.is_literal:
        return Term(number)
    return Term(number, how="data", also=(Ref("data", value),))


def _divisor(number: Number) -> Term:
    if term(number).number == 0:
        raise DeclinedError("a division by 0")
    return term(number)


def divided(a: Term, b: Number, rounding: Literal["floor", "ceil", "trunc"]) -> Term:
    b = _divisor(b)
    if b._is(1):
        return a
    down = rounding == "floor" or (rounding == "trunc" and (a.number < 0) == (b.number < 0))
    name = "floor" if down else rounding
    return Term(int(a.number // b.number if down else -(-a.number // b.number)), name, (a / b,))


def exactly(a: Term, b: Number) -> Term:
    """A division that should leave nothing over. The caller records that, as a requirement or a branch."""
    b = _divisor(b)
    if b._is(1):
        return a
    if a.number % b.number:
        return a // b
    return Term(a.number // b.number, "/", (a, b))


def least(*terms: Number) -> Term:
    args = tuple(map(term, terms))
    return Term(min(arg.number for arg in args), "min", args)


def greatest(*terms: Number) -> Term:
    args = tuple(map(term, terms))
    return Term(max(arg.number for arg in args), "max", args)


def product(terms: Iterable[Term]) -> Term:
    return reduce(Term.__mul__, terms, Term(1))


def total(terms: Iterable[Term]) -> Term:
    """A sum, kept flat: a Concat may have thousands of operands."""
    args = tuple(terms)
    if len(args) > 1:
        return Term(sum(arg.number for arg in args), "+", args)
    return args[0] if args else Term(0)


def multiple(size: Any, factor: Any) -> bool:
    """Only 0 is a multiple of 0."""
    return bool(size % factor == 0 if factor else size == 0)


RELATIONS: dict[Relation, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "multiple-of": multiple,
}


@dataclass(frozen=True, slots=True)
class Condition:
    """A relation between two terms."""

    left: Term
    relation: Relation
    right: Term

    @property
    def met(self) -> bool:
        """Whether it holds for the recorded numbers."""
        return bool(RELATIONS[self.relation](self.left.number, self.right.number))


@dataclass(frozen=True, slots=True)
class Requirement(Condition):
    """Something that the operator demands of its operands, whether or not they meet it."""


@dataclass(frozen=True, slots=True)
class Branch(Condition):
    """A question that a rule asked about a size. `met` is the answer."""

    kind: BranchKind
    axis: int | None = None  # the one axis of the results that it concerns; negative from the end
    # False if the formulas hold on both sides: they spell out the min or max, or only requirements differ.
    binding: bool = True


@dataclass(frozen=True)
class Conflict:
    """An unmet requirement, with its wording and the numbers to follow back."""

    kind: ConflictKind
    text: str  # continues a sentence that begins with the node
    left: Term
    right: Term | None = None
    holds: Callable[[Any, Any], bool] = operator.eq  # what a mismatch requires of its two sides
    code: ConflictCode = ""  # tells apart conflicts of one kind
    why: str = ""  # for the kind "operand": the formula or the reason behind the requirement
    advice: str = ""  # and what to change
