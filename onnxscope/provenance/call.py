"""What an operator's rule sees of a step, and the table that rules are entered in."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from onnxscope import words
from onnxscope.provenance.terms import Number, Ref, Term, empty_axes, term
from onnxscope.tensors import Array
from onnxscope.trace.steps import Step, Value

Dims = list[Term]


@dataclass(frozen=True)
class Conflict:
    """A requirement of the operator that its operands do not meet."""

    kind: Literal["mismatch", "size", "target", "copied", "index", "division", "rank"]
    text: str  # continues a sentence that begins with the node
    left: Term
    right: Term | None = None
    holds: Callable[[Any, Any], bool] = operator.eq  # what a mismatch requires of its two sides
    code: Literal["", "ambiguous-minus-one"] = ""  # tells apart conflicts of one kind


def multiple(size: int, factor: int) -> bool:
    return size % factor == 0


class Call:
    def __init__(
        self, step: Step, read: Callable[[Value], Array], item: Callable[[Value, int], Value]
    ) -> None:
        self.step = step
        self.op, self.opset = step.op, step.spec.opset
        self.conflicts: list[Conflict] = []
        self.item = item
        self.read = read

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.step.spec.attribute(name, default)

    def has(self, slot: int) -> bool:
        return slot < len(self.step.operands) and self.step.operands[slot] is not None

    @property
    def slots(self) -> list[int]:
        return [slot for slot, value in enumerate(self.step.operands) if value]

    def value(self, slot: int) -> Value:
        value = self.step.operands[slot]
        if value is None:
            raise LookupError(slot)
        return value

    def array(self, slot: int) -> Array:
        return self.read(self.value(slot))

    def shape(self, slot: int) -> Dims:
        return dims_of(self.value(slot))

    def recorded(self, slot: int = 0) -> tuple[int, ...] | None:
        """The shape that the step gave, for rules whose answer only the data or the runtime decides."""
        results = self.step.results
        return value.shape if slot < len(results) and (value := results[slot]) else None

    def result(self) -> Array:
        return self.read(self.step.outputs[0])

    def element_in(self, value: Value, position: tuple[int, ...] | list[int]) -> Term:
        at = int(np.ravel_multi_index(tuple(position), value.shape)) if value.shape else 0
        return Term(self.read(value).item(at), ref=Ref("element", value, at))

    def element(self, slot: int, at: int = 0) -> Term:
        return Term(self.array(slot).item(at), ref=Ref("element", self.value(slot), at))

    def numbers(self, slot: int, attribute: str = "") -> Dims:
        """The elements of an operand, or the attribute that held them in older opsets."""
        if (given := self.attribute(attribute) if attribute else None) is not None:
            return [Term(number) for number in (given if isinstance(given, list) else [given])]
        if not self.has(slot):
            return []
        array = self.array(slot)
        if array.size > 4096:
            raise ValueError("too long to be sizes")
        return [Term(array.item(at), ref=Ref("element", self.value(slot), at)) for at in range(array.size)]

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            self.object(
                "rank",
                f"works on axis {axis}, and its input {self.value(0).label} has no such axis",
                Term(rank),
            )
            raise IndexError(axis)
        return axis % rank

    def axes(self, slot: int, rank: int) -> list[int]:
        return [self.axis(int(axis.number), rank) for axis in self.numbers(slot, "axes")]

    def decided_by_data(self, number: int, note: str, *slots: int) -> Term:
        """A count of selected things. Selecting from nothing inherits the zero."""
        values = [self.value(slot) for slot in slots]
        also = tuple(Ref("data", value) for value in values)
        inherits = tuple(ref for value in values for ref in empty_axes(value))
        return Term(number, how="data", note=note, effect="selected", also=also, inherits=inherits)

    def object(
        self, kind: Any, text: str, left: Number, right: Number | None = None, holds: Any = operator.eq
    ) -> None:
        self.conflicts.append(Conflict(kind, text, term(left), None if right is None else term(right), holds))

    def agree(self, left: Term, right: Number, text: str) -> None:
        """Require two sizes to be equal. In the text, `{0}` and `{1}` are the sizes."""
        if left.number != term(right).number:
            self.object("mismatch", text.format(left.number, term(right).number), left, right)

    def need_rank(self, slot: int, rank: int) -> None:
        if (actual := len(self.value(slot).shape)) != rank:
            text = (
                f"needs an input with {words.count(rank, 'axis', 'axes')}, and got {self.value(slot).label}"
            )
            self.object("rank", text, Term(actual, also=(Ref("data", self.value(slot)),)), rank)
            raise ValueError(text)

    def at_least(self, size: Term, smallest: int, what: str) -> Term:
        if size.number < smallest:
            self.object("size", f"got {size.number} as {what}, which must be {smallest} or more", size)
        return size

    def in_range(self, slot: int, size: Term, where: str, column: int | None = None) -> None:
        """Require every index in an operand (or in one column of it) to lie on an axis."""
        indices = self.array(slot)
        bad = (indices < -size.number) | (indices >= size.number)
        if column is not None:
            bad &= np.arange(indices.shape[-1]) == column
        if bad.any():
            index = self.element(slot, int(bad.argmax()))
            valid = f"0 to {size.number - 1}" if size.number else "none"
            text = (
                f"got the index {index.number}, and {where} has "
                f"{words.count(size.number, 'entry', 'entries')} ({valid})"
            )
            worst = self.element(slot, int(np.where(bad, np.abs(indices.astype(float)), -1).argmax()))
            many = f"; {int(bad.sum()):,} are out of range, as far as {worst.number}" if bad.sum() > 1 else ""
            self.object("index", text + many, worst, size)


def dims_of(value: Value) -> Dims:
    return [Term(size, ref=Ref("axis", value, axis)) for axis, size in enumerate(value.shape)]


# A shape rule gives one shape for all outputs, or a tuple with one for each.
ShapeRule = Callable[[Call], Dims | tuple[Dims, ...]]
# An element rule explains the element at a position of one output; None if it cannot.
ElementRule = Callable[[Call, tuple[int, ...], int], Term | None]
SHAPES: dict[str, ShapeRule] = {}
ELEMENTS: dict[str, ElementRule] = {}
R = TypeVar("R")


def _entering(table: dict[str, Any], operators: str) -> Callable[[R], R]:
    def enter(rule: R) -> R:
        table.update(dict.fromkeys(operators.split(), rule))
        return rule

    return enter


def shape_of(operators: str) -> Callable[[R], R]:
    return _entering(SHAPES, operators)


def element_of(operators: str) -> Callable[[R], R]:
    return _entering(ELEMENTS, operators)


def element_at(call: Call, slot: int, position: tuple[int, ...] | list[int]) -> Term:
    """An operand's element at a position of the result, under broadcasting."""
    shape = call.value(slot).shape
    own = [
        0 if size == 1 else index
        for size, index in zip(shape, position[len(position) - len(shape) :], strict=True)
    ]
    return call.element_in(call.value(slot), own)
