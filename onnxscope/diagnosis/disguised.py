"""NaN that a node turns into a plausible index, integer or truth value, which then reaches an output."""

from collections.abc import Callable, Iterator
from functools import cache

from onnxscope.base import tensors
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

OPERATORS = "ArgMax ArgMin Cast CastLike Greater GreaterOrEqual Less LessOrEqual"
_MASKING = ("And", "Clip", "Compress", "Max", "Min", "Mul", "Or", "Shape", "Size", "Slice", "Split", "Where")


def disguised(trace: Trace, steps: list[Step], reaching: Callable[[], set[Value]]) -> Iterator[NonFinite]:
    """Among steps of the OPERATORS. `reaching` gives the values whose data ends up in an output."""
    unmasked = cache(lambda: _unmasked(trace))
    for step in steps:
        value = next((value for value in step.inputs if not numerics.is_finite(trace, value)), None)
        if not (value and step.outputs) or tensors.is_float(step.outputs[0].content.element):
            continue
        result, what = step.outputs[0], _what_it_does(trace, step, value)
        if what and result in (reaching() if step.op.startswith("Arg") else unmasked()):
            found = numerics.follow(trace, value)
            yield NonFinite(result, f"{step.title} {what}", (*found.route, result), found.origin, False)


def _what_it_does(trace: Trace, step: Step, value: Value) -> str:
    """Empty where the result still means something."""
    summary = trace.summary(value)
    if step.op.startswith("Arg"):
        return f"chooses among {summary.nan:,} NaN, so its index means nothing" if summary.nan else ""
    if numerics.is_undefined_cast(trace, step):
        return (
            f"turns {numerics.oddities(summary)} into {step.outputs[0].dtype}, so those numbers mean nothing"
        )
    if summary.nan and summary.low is None:
        return f"got only NaN in {value.name}, so its result means nothing"
    return ""


def _unmasked(trace: Trace) -> set[Value]:
    """The values that reach an output without passing a node that could pick or bound their elements.

    T5, for one, casts the logarithm of 0 to an integer, and then chooses another number with Where.
    """
    pending = [value for value in trace.results if value]
    found = set(pending)
    while pending:
        new = set(_shown_in(pending.pop())) - found
        found |= new
        pending += new
    return found


def _shown_in(value: Value) -> tuple[Value, ...]:
    """The operands whose every element bears on a value."""
    if value.sources or not value.step:
        return value.sources
    if value.step.op in _MASKING:
        return ()
    return value.step.inputs[1:] if value.step.op.startswith("Gather") else value.step.inputs
