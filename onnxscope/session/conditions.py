"""Read a typed condition, such as `op == "Conv" and max > 100`. It is parsed, and never run as Python."""

import ast
import math
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError, not_found
from onnxscope.base.summary import Summary
from onnxscope.model.graph import Model
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_LONGEST = 300  # characters, which also bounds how deep a condition nests
_EXAMPLE = 'such as max > 100, or op == "Conv" and shape[1] != 64'


@dataclass(frozen=True)
class _Result:
    """One result of a step. What it does not have, such as the largest of no numbers, is None."""

    trace: Trace
    step: Step
    value: Value | None

    @property
    def iteration(self) -> int | None:
        numbers = [at for _, at in self.step.path if at is not None]
        return numbers[-1] if numbers else None

    @property
    def shape(self) -> list[int] | None:
        return list(self.value.shape) if self.value and self.value.is_tensor else None

    @property
    def summary(self) -> Summary | None:
        has_numbers = self.value and self.value.is_tensor and self.value.dtype.kind not in "OSUc"
        return self.trace.summary(self.value) if self.value and has_numbers else None

    def extreme(self, choose: Callable[[list[float]], float]) -> float | None:
        if (summary := self.summary) is None:
            return None
        numbers = [self._as_printed(end) for end in (summary.low, summary.high) if end is not None]
        numbers += [math.inf] * bool(summary.posinf) + [-math.inf] * bool(summary.neginf)
        return choose(numbers) if numbers else None

    def _as_printed(self, number: float) -> float:
        """The float32 that is printed as 0.1 equals a typed 0.1."""
        if self.value and self.value.dtype.kind == "f" and not float(number).is_integer():
            return float(str(self.value.dtype.type(number)))
        return number


class _Term(NamedTuple):
    kind: str  # number, text, list or truth
    of: Callable[[_Result], Any]  # None where the step has no such thing


_NAMES = {
    "op": _Term("text", lambda result: result.step.op),
    "node": _Term("text", lambda result: result.step.node),
    "iteration": _Term("number", lambda result: result.iteration),
    "shape": _Term("list", lambda result: result.shape),
    "rank": _Term("number", lambda result: None if result.shape is None else len(result.shape)),
    "size": _Term("number", lambda result: None if result.shape is None else math.prod(result.shape)),
    "min": _Term("number", lambda result: result.extreme(min)),
    "max": _Term("number", lambda result: result.extreme(max)),
    "nans": _Term("number", lambda result: (found := result.summary) and found.nan),
    "infs": _Term("number", lambda result: (found := result.summary) and found.posinf + found.neginf),
}
_ALIKE, _NUMBERS = {(kind, kind) for kind in ("number", "text", "list")}, {("number", "number")}
_PARTS = {("number", "list"), ("text", "text")}
_COMPARISONS: dict[type, tuple[Callable[[Any, Any], bool], set[tuple[str, str]]]] = {
    ast.Eq: (operator.eq, _ALIKE),
    ast.NotEq: (operator.ne, _ALIKE),
    ast.Lt: (operator.lt, _NUMBERS),
    ast.LtE: (operator.le, _NUMBERS),
    ast.Gt: (operator.gt, _NUMBERS),
    ast.GtE: (operator.ge, _NUMBERS),
    ast.In: (lambda part, whole: part in whole, _PARTS),
    ast.NotIn: (lambda part, whole: part not in whole, _PARTS),
}


def condition(text: str, trace: Callable[[], Trace]) -> Callable[[Step], bool]:
    """It holds for a step if it is known to hold for one of the step's results."""
    if len(text) > _LONGEST:
        raise OnnxscopeError(f"A condition has at most {_LONGEST} characters.")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise OnnxscopeError(f"“{text}” is not a condition. Type a comparison, {_EXAMPLE}.") from None
    term = _truth(tree)
    _check_names(tree, trace().model)
    return lambda step: any(term.of(_Result(trace(), step, value)) for value in step.outputs or [None])


def _truth(tree: ast.expr) -> _Term:
    match tree:
        case ast.BoolOp(op=op, values=parts):
            return _joined([_truth(part) for part in parts], decisive=isinstance(op, ast.Or))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            inner = _truth(operand)
            return _Term("truth", lambda result: None if (holds := inner.of(result)) is None else not holds)
        case ast.Compare(left=left, ops=ops, comparators=others):
            pairs = zip(ops, pairwise([left, *others]), strict=True)
            return _joined([_comparison(op, *sides) for op, sides in pairs], decisive=False)
    raise OnnxscopeError(f"“{ast.unparse(tree)}” compares nothing. Type a comparison, {_EXAMPLE}.")


def _joined(parts: list[_Term], decisive: bool) -> _Term:
    """`or` is decided by one true part, and `and` by one false part. Else an unknown part leaves it open."""

    def of(result: _Result) -> bool | None:
        is_open = False
        for part in parts:
            holds: object = part.of(result)
            if holds is decisive:
                return decisive
            is_open |= holds is None
        return None if is_open else not decisive

    return _Term("truth", of)


def _comparison(op: ast.cmpop, first: ast.expr, second: ast.expr) -> _Term:
    left, right = _term(first), _term(second)
    if type(op) not in _COMPARISONS or (left.kind, right.kind) not in _COMPARISONS[type(op)][1]:
        typed = ast.unparse(ast.Compare(first, [op], [second]))
        raise OnnxscopeError(f"“{typed}” cannot compare a {left.kind} with a {right.kind} in that way.")
    compare = _COMPARISONS[type(op)][0]

    def of(result: _Result) -> bool | None:
        one, other = left.of(result), right.of(result)
        return None if one is None or other is None else bool(compare(one, other))

    return _Term("truth", of)


def _term(tree: ast.expr) -> _Term:
    match tree:
        case ast.Name(id=name) if name in _NAMES:
            return _NAMES[name]
        case ast.Name(id=name):
            known = words.listing(list(_NAMES), len(_NAMES))
            raise OnnxscopeError(f"A condition knows {known}, and not “{name}”. Put text in quotes.")
        case ast.Subscript(value=ast.Name(id="shape"), slice=at) if isinstance(axis := _literal(at), int):
            return _Term("number", lambda result: _size_of(result.shape or [], axis))
    literal = _literal(tree)
    if isinstance(literal, list | tuple) and all(isinstance(item, int) for item in literal):
        return _Term("list", lambda _: list(literal))
    if isinstance(literal, int | float | str):
        return _Term("text" if isinstance(literal, str) else "number", lambda _: literal)
    raise OnnxscopeError(f"A condition cannot hold “{ast.unparse(tree)}”. Type a comparison, {_EXAMPLE}.")


def _literal(tree: ast.expr) -> Any:
    with suppress(ValueError, TypeError):
        return ast.literal_eval(tree)
    return None


def _size_of(shape: list[int], axis: int) -> int | None:
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def _check_names(tree: ast.expr, model: Model) -> None:
    """A misspelt operator or node would never stop, which would read as an answer."""
    for part in ast.walk(tree):
        match part:
            case ast.Compare(ast.Name(id="op"), [ast.Eq() | ast.NotEq()], [ast.Constant(str(name))]):
                if name not in (operators := {node.op for node in model.nodes}):
                    raise not_found("node with the operator", name, operators)
            case ast.Compare(ast.Name(id="node"), [ast.Eq() | ast.NotEq()], [ast.Constant(str(name))]):
                model.named(name)
