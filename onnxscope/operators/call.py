"""What an operator's rule sees of a step, and the table that rules are entered in."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from onnxscope.base import words
from onnxscope.base.summary import Summary
from onnxscope.base.tensors import Array
from onnxscope.operators.terms import (
    RELATIONS,
    Branch,
    BranchKind,
    Conflict,
    ConflictCode,
    ConflictKind,
    DeclinedError,
    Number,
    Ref,
    Relation,
    Requirement,
    Term,
    among,
    empty_axes,
    exactly,
    greatest,
    term,
)
from onnxscope.trace.steps import Step, Value

Dims = list[Term]
Waiver = tuple[Number, Number] | None  # two sizes: where they are equal, a requirement does not apply
_MOST_ROWS = 64  # more lengths or positions than these are data, and only their extremes are looked at
_MOST_NUMBERS = 4096  # a longer operand is data, not a list of sizes


class Call:
    """A step's operands as terms, and the record of what its rule required and decided."""

    def __init__(
        self,
        step: Step,
        read: Callable[[Value], Array],
        item: Callable[[Value, int], Value],
        summary: Callable[[Value], Summary],
    ) -> None:
        self.step = step
        self.op, self.opset = step.op, step.spec.opset
        self.read, self.item, self.summary = read, item, summary
        self.requirements: list[Requirement] = []
        self.branches: list[Branch] = []
        self.conflicts: list[Conflict] = []
        self._axis: int | None = None
        self._is_lenient = False

    # Reading the step. Each of these declines where the step does not have what is asked for.

    def expect(self, sensible: object, what: str) -> None:
        """Decline unless something holds that the rest of the rule relies on."""
        if not sensible:
            raise DeclinedError(f"the rule for {self.op} expects {what}")

    def attribute(self, name: str, default: Any = None) -> Any:
        given = self.step.spec.attribute(name, default)
        self.expect(default is None or type(given) is type(default), f"another type for {name}")
        return given

    def integer(self, name: str) -> int:
        """An attribute that must be there, although the schema may not say so."""
        given = self.attribute(name)
        self.expect(isinstance(given, int), f"an integer {name}")
        return int(given)

    def integers(self, name: str, count: int, default: int) -> list[int]:
        """An attribute with a known number of entries."""
        given = self.attribute(name, []) or [default] * count
        self.expect(len(given) == count and all(isinstance(n, int) for n in given), f"{count} {name}")
        return given

    def has(self, slot: int) -> bool:
        return slot < len(self.step.operands) and self.step.operands[slot] is not None

    @property
    def slots(self) -> list[int]:
        return [slot for slot, value in enumerate(self.step.operands) if value]

    def value(self, slot: int) -> Value:
        value = self.step.operands[slot] if self.has(slot) else None
        if value is None:
            raise DeclinedError(f"operand {slot} is missing")
        return value

    def array(self, slot: int) -> Array:
        self.expect(self.value(slot).is_tensor, "a tensor")
        return self.read(self.value(slot))

    def shape(self, slot: int, rank: int | None = None, *, min_rank: int = 0) -> Dims:
        dims = dims_of(self.value(slot))
        self.expect(rank in (None, len(dims)) and len(dims) >= min_rank, "another rank")
        return dims

    def size(self, slot: int, axis: int) -> Term:
        """One axis of an operand."""
        return self.shape(slot, min_rank=axis + 1 if axis >= 0 else -axis)[axis]

    def recorded(self, slot: int = 0) -> tuple[int, ...] | None:
        """The shape that the step gave, for rules whose answer only the data or the runtime decides."""
        results = self.step.results
        return value.shape if slot < len(results) and (value := results[slot]) else None

    def result(self) -> Array:
        return self.read(self.step.outputs[0])

    def element_in(self, value: Value, position: tuple[int, ...] | list[int]) -> Term:
        inside = all(0 <= at < size for at, size in zip(position, value.shape, strict=True))
        self.expect(inside, "a position inside its operand")
        at = int(np.ravel_multi_index(tuple(position), value.shape)) if value.shape else 0
        return Term(self.read(value).item(at), ref=Ref("element", value, at))

    def element(self, slot: int, at: int = 0) -> Term:
        array = self.array(slot)
        self.expect(at < array.size, "more elements")
        return Term(array.item(at), ref=Ref("element", self.value(slot), at))

    def number(self, slot: int, at: int = 0) -> Term:
        """An element that a size is computed from, so it must be finite."""
        return self.finite(self.element(slot, at))

    def finite(self, given: Term) -> Term:
        self.expect(isinstance(given.number, int | float) and math.isfinite(given.number), "a finite number")
        return given

    def numbers(self, slot: int, attribute: str = "") -> Dims:
        """The elements of an operand, or the attribute that held them in older opsets."""
        if (given := self.attribute(attribute) if attribute else None) is not None:
            return [Term(number) for number in (given if isinstance(given, list) else [given])]
        if not self.has(slot):
            return []
        count = math.prod(self.value(slot).shape)
        self.expect(count <= _MOST_NUMBERS, "a short list of numbers")
        if not self.value(slot).is_literal:
            for size in self.shape(slot):
                self.pin(size)
        return [self.number(slot, at) for at in range(count)]

    def extremes(self, slot: int, column: int | None = None) -> tuple[Term, Term]:
        """The lowest and the highest index. The recorded summary has them without reading a large operand."""
        value = self.value(slot)
        self.expect(value.is_tensor and value.dtype.kind in "iu", "integer indices")
        counts = self.shape(slot) if column is None else self.shape(slot)[:-1]
        if all(self.branch("one", count, "==", 1, binding=False) for count in counts):
            only = self.element(slot, column or 0)
            return only, only
        low, high = self.summary(value)[:2]
        if low is None or high is None or column is not None:
            indices = self.array(slot) if column is None else self.array(slot)[..., column]
            low, high = int(indices.min()), int(indices.max())
        return among(value, low), among(value, high)

    def named_extremes(self, slot: int) -> tuple[Term, Term]:
        """The same as elements, which can be followed back, for an operand with one number for each row."""
        array, value = self.array(slot), self.value(slot)
        self.expect(array.size and array.dtype.kind in "iu", "some integers")
        if array.size > _MOST_ROWS and value.role != "input":
            return among(value, int(array.min())), among(value, int(array.max()))
        return self.element(slot, int(array.argmin())), self.element(slot, int(array.argmax()))

    def axis(self, axis: int, rank: int) -> int:
        """An axis counted from the front. One that does not exist is a conflict, and ends the rule."""
        if self.violates(rank, ">=", axis + 1 if axis >= 0 else -axis):
            text = f"works on axis {axis}, and its input {self.value(0).label} has no such axis"
            self.add_conflict("rank", text, rank)
            raise DeclinedError(text)
        return axis % rank

    def axes(self, slot: int, rank: int) -> list[int]:
        return [self.axis(int(self.pin(axis)), rank) for axis in self.numbers(slot, "axes")]

    def decided_by_data(self, number: int, note: str, *slots: int) -> Term:
        """A count of selected things. Selecting from nothing inherits the zero."""
        values = [self.value(slot) for slot in slots]
        also = tuple(Ref("data", value) for value in values)
        inherits = tuple(ref for value in values for ref in empty_axes(value))
        return Term(number, how="data", note=note, effect="selected", also=also, inherits=inherits)

    # Branches

    def branch(
        self, kind: BranchKind, left: Number, relation: Relation, right: Number, binding: bool = True
    ) -> bool:
        """Ask a question about a size, and record it. A rule writes `if call.branch(…)` for `if size…`."""
        if _may_vary(left) or _may_vary(right):
            self.branches.append(Branch(term(left), relation, term(right), kind, self._axis, binding))
        return bool(RELATIONS[relation](_plain(left), _plain(right)))

    @contextmanager
    def for_axis(self, axis: int | None) -> Iterator[None]:
        """The branches that are taken in here concern only this axis of the results."""
        outer, self._axis = self._axis, axis
        try:
            yield
        finally:
            self._axis = outer

    def pin(self, given: Term) -> Any:
        """The plain number, for a rule that cannot carry it along in a formula."""
        self.branch("pinned", given, "==", given.number)
        return given.number

    def not_negative(self, size: Term) -> Term:
        if self.branch("clamped", size, "<", 0, binding=size.number >= 0):
            return greatest(0, size)
        return size

    # Requirements

    def violates(self, left: Number, relation: Relation, right: Number, unless: Waiver = None) -> bool:
        """Record a requirement. If it is unmet, the rule goes on to word it with `add_conflict`."""
        if self._is_lenient and (self.conflicts or not self.step.error):
            return False
        if unless and self.branch("side", unless[0], "==", unless[1], binding=False):
            return False
        requirement = Requirement(term(left), relation, term(right))
        self.requirements.append(requirement)
        return not requirement.met

    @contextmanager
    def leniently(self) -> Iterator[None]:
        """For requirements that some kernels let pass. They explain only a failure that nothing else does."""
        outer, self._is_lenient = self._is_lenient, True
        try:
            yield
        finally:
            self._is_lenient = outer

    def unstated(self, sizes: Dims) -> None:
        """The kernel asks something of these sizes that the rule does not know."""

    def add_conflict(
        self,
        kind: ConflictKind,
        text: str,
        left: Number,
        right: Number | None = None,
        holds: Callable[[Any, Any], bool] = operator.eq,
        code: ConflictCode = "",
    ) -> None:
        other = None if right is None else term(right)
        self.conflicts.append(Conflict(kind, text, term(left), other, holds, code))

    def require(
        self, left: Term, relation: Relation, right: Number, text: str, unless: Waiver = None
    ) -> None:
        """Require a relation of two sizes. In the text, `{0}` and `{1}` are the sizes."""
        if self.violates(left, relation, right, unless):
            worded = text.format(left.number, term(right).number)
            self.add_conflict("mismatch", worded, left, right, RELATIONS[relation])

    def agree(self, left: Term, right: Number, text: str) -> None:
        self.require(left, "==", right, text)

    def divide(self, size: Term, factor: Number) -> Term:
        """A division that the operator requires to leave nothing over."""
        self.require(size, "multiple-of", factor, "needs a multiple of {1}, and got an axis of {0}")
        return exactly(size, factor)

    def need_rank(self, slot: int, rank: int) -> None:
        self._need_rank(slot, "==", rank, words.count(rank, "axis", "axes"))

    def need_ranks(self, slot: int, lowest: int, highest: int | None = None) -> None:
        """Require an operand's rank to lie in a range, which may be open at the top."""
        if highest == lowest:
            self.need_rank(slot, lowest)
        elif highest is None:
            self._need_rank(slot, ">=", lowest, f"at least {words.count(lowest, 'axis', 'axes')}")
        else:
            wanted = f"{lowest} {'or' if highest == lowest + 1 else 'to'} {highest} axes"
            self._need_rank(slot, ">=", lowest, wanted)
            self._need_rank(slot, "<=", highest, wanted)

    def _need_rank(self, slot: int, relation: Relation, rank: int, wanted: str) -> None:
        value = self.value(slot)
        if self.violates(len(value.shape), relation, rank):
            text = f"needs an input with {wanted}, and got {value.label}"
            if slot:
                text = f"needs {value.name} to have {wanted}, and it is {value.label}"
            self.add_conflict("rank", text, Term(len(value.shape), also=(Ref("data", value),)), rank)
            raise DeclinedError(text)

    def at_least(self, size: Term, smallest: int, what: str) -> Term:
        if self.violates(size, ">=", smallest):
            self.add_conflict("size", f"got {size.number} as {what}, which must be {smallest} or more", size)
        return size


def _plain(given: Number) -> Any:
    return given.number if isinstance(given, Term) else given


def _may_vary(given: Number) -> bool:
    """Whether anything but constants of the model goes into it."""
    if not isinstance(given, Term):
        return False
    if given.ref:
        return not given.ref.value.is_literal
    return given.how == "data" or any(map(_may_vary, given.args))


def dims_of(value: Value) -> Dims:
    return [Term(size, ref=Ref("axis", value, axis)) for axis, size in enumerate(value.shape)]


# A shape rule gives one shape for all outputs, or a tuple with one for each.
ShapeRule = Callable[[Call], Dims | tuple[Dims, ...]]
# An element rule explains the element at a position of one output; None if it cannot.
ElementRule = Callable[[Call, tuple[int, ...], int], Term | None]
SHAPES: dict[str, ShapeRule] = {}
ELEMENTS: dict[str, ElementRule] = {}
R = TypeVar("R")


def rule_in(table: dict[str, Any], operators: str) -> Callable[[R], R]:
    """A decorator that enters a rule in a table, for each of these operators."""

    def enter(rule: R) -> R:
        table.update(dict.fromkeys(operators.split(), rule))
        return rule

    return enter


def shape_of(operators: str) -> Callable[[R], R]:
    return rule_in(SHAPES, operators)


def element_of(operators: str) -> Callable[[R], R]:
    return rule_in(ELEMENTS, operators)


def element_at(call: Call, slot: int, position: tuple[int, ...] | list[int]) -> Term:
    """An operand's element at a position of the result, under broadcasting."""
    shape = call.value(slot).shape
    call.expect(len(position) >= len(shape), "an operand that broadcasts to its result")
    trailing = position[len(position) - len(shape) :]
    own = [0 if size == 1 else index for size, index in zip(shape, trailing, strict=True)]
    return call.element_in(call.value(slot), own)
