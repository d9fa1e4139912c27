"""The guard that suits a node which makes NaN or Inf, and the cases where one would hide another fault."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.nan_and_inf import zero_from_sizes
from onnxscope.model import passing
from onnxscope.model.graph import Node
from onnxscope.model.rewiring import Splice
from onnxscope.repair.additions import Additions
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace
from onnxscope.trials.case import DeclinedError

_finfo: Callable[[Any], Any] = ml_dtypes.finfo
# The first that lies below all positive operands is taken. The inverse of each fits its type.
_EPSILONS, _FLOAT16_EPSILONS = (1e-12, 1e-20, 1e-30), (1e-4, 2e-5)
_ROUNDING = 0.01  # the share of its terms by which rounding, also of the data, may put a sum off
_LARGE, _FLOAT16_LARGE = 1e9, 1e4  # a mask of this size leaves room for what is added to it
_ROLES = {"Div": "divisor", "Mul": "factor", "Pow": "base", "Reciprocal": "divisor"}
_DEEPEST_SUM = 4
_KEEP_SCALE = passing.REARRANGING - {"Flatten"} | {"Add", "Cast", "ReduceMean", "Sub"}


def largest(element: int) -> float:
    return float(_finfo(tensors.dtype_of(element)).max)


def smallest_normal(element: int) -> float:
    return float(_finfo(tensors.dtype_of(element)).smallest_normal)


def just_below_one(element: int) -> float:
    return 1 - float(_finfo(tensors.dtype_of(element)).epsneg)


@dataclass(frozen=True)
class Guard:
    """It clamps an operand, or puts `for_zero` in the place of its zeros, or `for_infinity` in its place."""

    node: Node
    slot: int
    element: int
    low: float | None = None
    high: float | None = None
    for_zero: float | None = None
    for_infinity: float | None = None
    rank: int = 0  # of the constant that `for_infinity` replaces
    moved: int = 0  # how many operands it changes that gave a finite result

    @property
    def bounds(self) -> str:
        if self.for_zero is not None:
            return f"{self.for_zero:g} in place of 0"
        if self.for_infinity is not None:
            return f"{self.for_infinity:g} in place of {'-' if self.for_infinity < 0 else ''}Inf"
        assert self.low is not None
        low = words.number(self.low)
        return f"at least {low}" if self.high is None else f"between {low} and {words.number(self.high)}"

    @property
    def operand(self) -> str:
        return f"the {_ROLES.get(self.node.op, 'argument')} of {self.node}"

    @property
    def instruction(self) -> str:
        if self.low is None:
            return f"use {self.bounds} as {self.operand}"
        return f"clamp {self.operand} {'' if self.high else 'to '}{self.bounds}"

    @property
    def change(self) -> str:
        return f"{self.operand}: {self.bounds}"


def guard_for(evidence: Evidence, step: Step) -> Guard | None:
    """None if no guard fits the node. Raises DeclinedError if one would only hide another fault."""
    trace, make = evidence.trace, _GUARDS.get(step.spec.kind)
    if step.spec.kind == "Mul":
        return _for_infinite_factor(trace, step)
    if not (make and step.outputs and all(numerics.is_finite(trace, value) for value in step.inputs)):
        return None
    slot = int(step.op == "Div")
    operand = step.inputs[slot]
    numbers = _numbers(trace, operand)
    guard = make(Guard(step.spec, slot, operand.content.element), numbers, trace, step)
    if guard is None:
        return None
    _decline_other_faults(evidence, step, operand)
    _decline_gross_errors(trace, guard, operand)
    if guard.low is None:
        return guard
    is_moved = np.clip(numbers, guard.low, guard.high) != numbers
    return replace(guard, moved=int((is_moved & np.isfinite(_numbers(trace, step.outputs[0]))).sum()))


def spliced(guard: Guard, additions: Additions) -> Splice:
    node, name = guard.node, guard.node.inputs[guard.slot]
    if guard.for_zero is not None:
        name = _without_zeros(guard, name, additions)
    elif guard.for_infinity is not None:
        shape = (1,) * guard.rank
        name = additions.constant(np.full(shape, guard.for_infinity), guard.element, f"{node.name}_factor")
    elif node.opset < 8:  # Max and Min do not broadcast yet
        name = additions.node("Clip", [name], f"{node.name}_guard", min=guard.low, max=guard.high or np.inf)
    else:  # a Clip without a maximum would make +Inf finite
        for op, end, bound in (("Max", "low", guard.low), ("Min", "high", guard.high)):
            if bound is not None:
                constant = additions.constant(bound, guard.element, f"{node.name}_{end}")
                name = additions.node(op, [name, constant], f"{node.name}_guard_{end}")
    return Splice(node.id, additions.take(), ((guard.slot, name),))


def _without_zeros(guard: Guard, name: str, additions: Additions) -> str:
    """A divisor may be negative, so it is not clamped."""
    assert guard.for_zero
    prefix = guard.node.name
    epsilon = additions.constant(guard.for_zero, guard.element, f"{prefix}_epsilon")
    is_not_zero = additions.node("Cast", [name], f"{prefix}_is_not_zero", to=TensorProto.BOOL)
    if guard.node.opset >= 9:
        return additions.node("Where", [is_not_zero, name, epsilon], f"{prefix}_guard")
    is_zero = additions.node("Not", [is_not_zero], f"{prefix}_is_zero")
    ones = additions.node("Cast", [is_zero], f"{prefix}_ones", to=guard.element)
    added = additions.node("Mul", [ones, epsilon], f"{prefix}_added")
    return additions.node("Add", [name, added], f"{prefix}_guard")


def _numbers(trace: Trace, value: Value) -> Array:
    return tensors.as_numbers(trace.read(value)).astype(np.float64)


def _epsilon(guard: Guard, numbers: Array) -> float:
    choices = _FLOAT16_EPSILONS if guard.element == TensorProto.FLOAT16 else _EPSILONS
    smallest = np.abs(numbers).min(initial=np.inf, where=numbers != 0)
    return next((epsilon for epsilon in choices if epsilon <= smallest), choices[-1])


def _for_log(guard: Guard, numbers: Array, trace: Trace, step: Step) -> Guard | None:
    return replace(guard, low=_epsilon(guard, numbers))


def _for_root(guard: Guard, numbers: Array, trace: Trace, step: Step) -> Guard | None:
    return replace(guard, low=0.0)


def _for_divisor(guard: Guard, numbers: Array, trace: Trace, step: Step) -> Guard | None:
    """Without a zero, the quotient overflows."""
    return None if numbers.all() else replace(guard, for_zero=_epsilon(guard, numbers))


def _for_base(guard: Guard, numbers: Array, trace: Trace, step: Step) -> Guard | None:
    """A negative base is right for a whole exponent, so only a root may be clamped."""
    exponents = _numbers(trace, step.inputs[1])
    inverts = exponents.min() < 0
    if (exponents % 1).all() and numbers.min() < 0:
        return replace(guard, low=_epsilon(guard, numbers) if inverts else 0.0)
    return _for_divisor(guard, numbers, trace, step) if inverts else None


def _for_angle(guard: Guard, numbers: Array, trace: Trace, step: Step) -> Guard | None:
    return replace(guard, low=-1.0, high=1.0)


def _for_atanh(guard: Guard, numbers: Array, trace: Trace, step: Step) -> Guard | None:
    below_one = just_below_one(guard.element)
    return replace(guard, low=-below_one, high=below_one)


def _for_infinite_factor(trace: Trace, step: Step) -> Guard | None:
    """A mask such as (1 - mask) × -Inf. A conversion to float16 makes that of float32's lowest number."""
    for slot, (factor, other) in enumerate(permutations(step.inputs)):
        if _source(factor).is_literal and factor.content.count == 1 and numerics.is_finite(trace, other):
            number, element = _numbers(trace, factor).item(), factor.content.element
            large = _FLOAT16_LARGE if element == TensorProto.FLOAT16 else _LARGE
            if np.isinf(number) and np.isin(_numbers(trace, other), (-1, 0, 1)).all():
                finite = math.copysign(large, number)
                return Guard(step.spec, slot, element, for_infinity=finite, rank=len(factor.shape))
    return None


_GUARDS: dict[str, Callable[[Guard, Array, Trace, Step], Guard | None]] = {
    "Acos": _for_angle,
    "Asin": _for_angle,
    "Atanh": _for_atanh,
    "Div": _for_divisor,
    "Log": _for_log,
    "Pow": _for_base,
    "Reciprocal": _for_divisor,
    "Sqrt": _for_root,
}


def _decline_other_faults(evidence: Evidence, step: Step, operand: Value) -> None:
    if _source(operand).is_literal:
        raise DeclinedError(f"{operand.name} is a constant, so the fault is in the model's own numbers")
    if zero_from_sizes(evidence, step):
        raise DeclinedError("the 0 comes from a size, and a guard would only hide that")
    if empty := _empty_behind(evidence.trace, operand):
        raise DeclinedError(
            f"the 0 comes from the empty tensor {empty.name}, and a guard would only hide that"
        )


def _source(value: Value) -> Value:
    """What a value stands for outside its body."""
    while len(value.sources) == 1:
        value = value.sources[0]
    return value


def _empty_behind(trace: Trace, operand: Value) -> Value | None:
    """Follow zeros back to a sum or a count of nothing."""
    pending, seen = [operand], {operand}
    while pending:
        value = _source(pending.pop())
        if not (value.step and value.step.inputs and value.is_tensor) or trace.read(value).all():
            continue
        if value.step.inputs[0].is_empty and value.step.op != "Concat":
            return value.step.inputs[0]
        pending += [source for source in value.step.inputs if source not in seen and not source.is_empty]
        seen.update(value.step.inputs)
    return None


def _decline_gross_errors(trace: Trace, guard: Guard, operand: Value) -> None:
    """A clamp is for what rounding has put just outside the range."""
    summary = trace.summary(operand)
    if guard.low is None or summary.low is None or summary.high is None:
        return
    if guard.high is None:
        worst, room = summary.low, _ROUNDING * _scale(trace, operand, _DEEPEST_SUM)
        is_gross = worst < -room
    else:
        worst = max(summary.low, summary.high, key=abs)
        is_gross = abs(worst) > 1 + _ROUNDING
    if is_gross:
        raise DeclinedError(
            f"{operand.name} reaches {words.number(worst)}, too far out to be rounding, "
            "so the fault lies before this node"
        )


def _scale(trace: Trace, value: Value, depth: int) -> float:
    """The largest magnitude of a value and of the terms that it is the sum of, which may have cancelled."""
    value = _source(value)
    summary, step = trace.summary(value), value.step
    own = max(abs(summary.low or 0), abs(summary.high or 0))
    if not (depth and step and step.op in _KEEP_SCALE):
        return own
    return max(
        [own, *(_scale(trace, term, depth - 1) for term in step.inputs if numerics.holds_floats(term))]
    )
