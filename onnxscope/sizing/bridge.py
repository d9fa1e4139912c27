"""Run an operator's rule from `operators/` on symbolic operands.

The rule computes with the numbers of the walk's own sizes, and its terms are then read as expressions. Each
branch that it takes on a size becomes a branch of the walk.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from onnxscope import operators
from onnxscope.base import tensors
from onnxscope.operators.call import SHAPES, Call, Waiver
from onnxscope.operators.terms import BranchKind, DeclinedError, Number, Ref, Relation, Term
from onnxscope.provenance import running
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.ledger import DATA_DECIDES, CannotTellError, Check, Kind, relate
from onnxscope.sizing.site import Site
from onnxscope.sizing.symbolic import Dims, Symbolic
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Frame, Step, Value

__all__ = ["operators", "require_by", "shapes_by_provenance"]  # importing the operators enters their rules

_OPERATIONS: dict[str, Callable[..., Size]] = {
    "+": ex.add,
    "-": ex.subtract,
    "×": ex.multiply,
    "%": ex.modulo,
    "min": ex.least,
    "max": ex.greatest,
}


class _Unseen(int):
    """A size that a rule would have read off a recorded result."""


def _unreadable(*_: object) -> NoReturn:
    raise CannotTellError(DATA_DECIDES)


class _SymbolicCall(Call):
    def __init__(self, site: Site) -> None:
        self._site, self._ledger = site, site.ledger
        self._operands: dict[Value, Symbolic] = {}
        self._leaves: dict[Ref, Size] = {}
        self._loose: set[Ref] = set()  # bounds that the numbers may not reach
        self.uncertain: set[int | None] = set()  # axes of the results whose formulas the data may turn
        frame = Frame(site.node.graph)
        values = [self._value(slot, frame) if site.has(slot) else None for slot in range(len(site.operands))]
        super().__init__(Step(-1, site.node, frame, tuple(values)), _unreadable, _unreadable, _unreadable)

    def _value(self, slot: int, frame: Frame) -> Value:
        operand = self._site.operand(slot)
        content = Content("tensor", operand.element, tuple(map(self._ledger.value, self._site.dims(slot))))
        type_, name = tensors.tensor_type(operand.element), self._site.node.inputs[slot]
        value = Value(name, type_, content, "weight" if operand.is_literal else "result", frame, -1)
        self._operands[value] = operand
        return value

    def size_of(self, given: Number) -> Size:
        """A term as an expression."""
        if not isinstance(given, Term):
            return given
        if given.how == "data" or isinstance(given.number, _Unseen):
            return ex.unknown(low=0)
        if given.args:
            return self._computed(given)
        if given.ref and given.ref.kind == "axis":
            return (self._operands[given.ref.value].dims or ())[given.ref.at]
        number: Size = self._leaves[given.ref] if given.ref else given.number
        return number

    def _computed(self, term: Term) -> Size:
        inner = term.args[0]
        if term.op in ex.DIVISIONS and inner.op == "/":
            a, b = map(self.size_of, inner.args)
            if not (ex.is_float(a) or ex.is_float(b)):
                return ex.DIVISIONS[term.op](a, b)
        args = [self.size_of(arg) for arg in term.args]
        if term.op == "/":
            return ex.floor_divide(*args) if isinstance(term.number, int) else ex.divide(*args)
        if term.op in ex.DIVISIONS:
            return ex.rounded(term.op, args[0])
        made = _OPERATIONS[term.op](*args) if term.op in _OPERATIONS else ex.unknown()
        return ex.single(made) if ex.is_float(made) else made

    def _leaf(self, ref: Ref, size: Size) -> Term:
        self._leaves[ref] = size
        return Term(self._ledger.value(size), ref=ref)

    def element(self, slot: int, at: int = 0) -> Term:
        numbers = self._site.numbers(slot)
        self.expect(at < len(numbers), "more elements")
        return self._leaf(Ref("element", self.value(slot), at), numbers[at])

    def extremes(self, slot: int, column: int | None = None) -> tuple[Term, Term]:
        operand = self._site.operand(slot)
        if column is not None and operand.items is not None:
            operand = Symbolic(None, operand.element, operand.items[..., column : column + 1])
        is_column = column is not None and column < len(operand.columns)
        bounds = operand.columns[column or 0] if is_column else operand.range()
        low, high = (Ref("data", self.value(slot), 2 * (column or 0) + end) for end in range(2))
        mixes_columns = column is not None and not is_column and (operand.dims or (1,))[-1] != 1
        if bounds and (not bounds.exact or (mixes_columns and not bounds.is_uniform)):
            self._loose |= {low, high}
        ends = bounds[:2] if bounds else (ex.unknown(), ex.unknown())
        return self._leaf(low, ends[0]), self._leaf(high, ends[1])

    def named_extremes(self, slot: int) -> tuple[Term, Term]:
        return self.extremes(slot)

    def recorded(self, slot: int = 0) -> tuple[int, ...]:
        """Only classical models ask. A label is one number for each row, and all else is a table."""
        if self.step.spec.domain != "ai.onnx.ml":
            _unreadable()
        return (_Unseen(1),) * (1 if self.op.endswith("Classifier") and slot == 0 else 2)

    def branch(
        self, kind: BranchKind, left: Number, relation: Relation, right: Number, binding: bool = True
    ) -> bool:
        truth = relate(self.size_of(left), relation, self.size_of(right))
        if ex.is_known(truth) and not self._is_loose(left, right):
            return self._ledger.ask(truth)
        self._ledger.gap(DATA_DECIDES)
        if binding:
            self.uncertain.add(self._axis)
        return bool(self._ledger.value(truth))

    def violates(self, left: Number, relation: Relation, right: Number, unless: Waiver = None) -> bool:
        """A requirement that fails at the walk's own sizes ends the walk, so the rule never words one."""
        kind: Kind = "doubt" if self._is_lenient or self._is_loose(left, right) else "fails"
        a, b = self.size_of(left), self.size_of(right)
        holds = relate(a, relation, b)
        if unless:
            holds = ex.either(holds, ex.equal(*map(self.size_of, unless)))
        self._ledger.enter(Check(kind, holds, self._ledger.node, "", a, relation, b))
        return False

    def unstated(self, sizes: list[Term]) -> None:
        if not all(isinstance(self.size_of(size), int) for size in sizes):
            self._ledger.gap(running.excuse(self.step, "declined"))

    def _is_loose(self, *sides: Number) -> bool:
        terms = [side for side in sides if isinstance(side, Term)] if self._loose else []
        return any(ref in self._loose for term in terms for ref in term.operands)


def shapes_by_provenance(site: Site) -> list[Dims]:
    """One shape for each result that the rule covers."""
    kind = site.node.kind
    if kind not in SHAPES:
        raise CannotTellError(f"onnxscope has no rule for {kind}")
    call = _SymbolicCall(site)
    try:
        made: Any = SHAPES[kind](call)
    except DeclinedError:
        raise CannotTellError(running.excuse(call.step, "declined")) from None
    if None in call.uncertain and site.node.op == "Squeeze":
        _unreadable()
    shapes = [made] * len(site.node.outputs) if isinstance(made, list) else made
    return [tuple(_axis(call, dims, at) for at in range(len(dims))) for dims in shapes]


def require_by(site: Site, requirements: Callable[[Call], object]) -> None:
    """Enter what a part of an operator's rule requires, for a node whose shape has a symbolic rule."""
    try:
        requirements(_SymbolicCall(site))
    except DeclinedError:
        site.ledger.gap(f"onnxscope's rule for {site.node.kind} does not cover these operands")
    except CannotTellError as reason:
        site.ledger.gap(str(reason))


def _axis(call: _SymbolicCall, dims: list[Term], at: int) -> Size:
    is_uncertain = call.uncertain & {None, at, at - len(dims)}
    return ex.unknown(low=0) if is_uncertain else call.size_of(dims[at])
