"""Follow NaN and Inf in an output back to the node that made them from finite numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.base.summary import Summary
from onnxscope.base.walks import reached, way_from, ways_back
from onnxscope.comparing.measure import is_mask
from onnxscope.diagnosis.like_symptoms import follow_the_first
from onnxscope.model.passing import CASTING
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

SOFTMAXES = ("Softmax", "LogSoftmax")
FLOAT16_MAX = 65504
HIDING_NAN = "ArgMax ArgMin Cast CastLike Greater GreaterOrEqual Less LessOrEqual"
_MASKING = ("And", "Clip", "Compress", "Max", "Min", "Mul", "Or", "Shape", "Size", "Slice", "Split", "Where")


@dataclass(frozen=True)
class NonFinite:
    """A value with NaN or Inf, mostly an output, and their way there. The route begins at the birth."""

    output: Value
    message: str
    route: tuple[Value, ...]
    origin: Step | None  # None if they came in with a feed
    deliberate: bool  # an infinity that the model spells out, such as a mask, and nothing worse
    unfollowed: tuple[Value, ...] = ()  # later outputs that look the same


def oddities(summary: Summary) -> str:
    counts = {"NaN": summary.nan, "+Inf": summary.posinf, "-Inf": summary.neginf}
    return words.listing([f"{amount:,} {name}" for name, amount in counts.items() if amount])


def holds_floats(value: Value) -> bool:
    """Also inside a sequence or a map."""
    content = value.content
    if content.kind == "sequence" and content.shape[0]:
        content = content.data[0]
    if content.kind == "map":
        return isinstance(next(iter(content.data.values()), None), float | np.floating)
    return tensors.is_float(content.element)


def is_finite(trace: Trace, value: Value) -> bool:
    return not holds_floats(value) or trace.summary(value).finite


def is_undefined_cast(trace: Trace, step: Step) -> bool:
    to_integer = step.op in CASTING and any(v.is_tensor and v.dtype.kind in "iu" for v in step.outputs)
    return to_integer and not is_finite(trace, step.inputs[0])


def follow(trace: Trace, output: Value) -> NonFinite:
    """Find where a value's NaN or Inf were born. A birth that nobody meant counts before one that was."""

    def is_meant(value: Value) -> bool:
        return not trace.summary(value).nan and _is_spelled_out(trace, value)

    starts, towards = _births(trace, output)
    route = way_from(min(starts, key=lambda value: (is_meant(value), value.at)), towards)
    summary, meant = trace.summary(output), is_meant(route[0])
    if meant and summary.nan:  # the infinity was meant; the fault is where it turned into NaN
        route = route[next(at for at, value in enumerate(route) if trace.summary(value).nan) :]
    computed = (value.step for value in route if value.step and not value.is_literal)
    origin = None if route[0].role == "input" else next(computed, None)
    among = words.count(output.content.count, "value")
    message = f"The output “{output.name}” has {oddities(summary)} among its {among}"
    deliberate = meant and not summary.nan and summary.low is not None
    return NonFinite(output, message, tuple(route), origin, deliberate)


def follow_outputs(trace: Trace, outputs: list[Value]) -> tuple[NonFinite, ...]:
    def likeness(output: Value) -> tuple[object, ...]:
        summary = trace.summary(output)
        return output.step and output.step.op, bool(summary.nan), bool(summary.posinf), bool(summary.neginf)

    followed = follow_the_first(outputs, likeness, partial(follow, trace), lambda found: not found.deliberate)
    return tuple(replace(found, unfollowed=tuple(later)) for found, later in followed)


def births(trace: Trace, output: Value) -> list[Value]:
    """All the values in which the NaN or Inf of this one begin."""
    return _births(trace, output)[0]


def ways_from_births(trace: Trace, output: Value) -> list[list[Value]]:
    starts, towards = _births(trace, output)
    return [way_from(start, towards) for start in starts]


def _births(trace: Trace, output: Value) -> tuple[list[Value], dict[Value, Value | None]]:
    """Where a value's NaN or Inf begin, and for each value on their way, the next one."""
    sources = cache(partial(_sources, trace))
    towards = ways_back([output], sources)
    return [value for value in towards if not sources(value)], towards


def _is_spelled_out(trace: Trace, value: Value) -> bool:
    """A constant infinity, a fed mask, or a float32 "minus a lot" that is cast down."""
    step = value.step
    if value.role == "input":
        return not trace.summary(value).posinf
    if step and step.op in CASTING and value.role == "result":
        lowest = trace.summary(step.inputs[0]).low or 0
        return not trace.summary(value).posinf and bool(is_mask(lowest, scores=0))
    return value.is_literal or bool(step and step.op == "ConstantOfShape")


def _sources(trace: Trace, value: Value) -> list[Value]:
    """The operands that a value has its NaN from or, if they have none, its infinities. None at a birth."""
    step, summary = value.step, trace.summary(value)
    operands = value.sources or ((*step.inputs, *step.related) if step else ())
    odd = [operand for operand in operands if not is_finite(trace, operand)]
    if step and not value.sources:
        if step.op == "Where" and len(odd) > 1:
            odd = _chosen(trace, step)
        is_new = summary.nan if step.op in SOFTMAXES else step.op in ("Add", "Sum") and summary.posinf
        if is_new and all(_only_minus_inf(trace.summary(v)) for v in odd):
            return []
    if summary.nan:
        return [operand for operand in odd if trace.summary(operand).nan] or odd
    return [operand for operand in odd if trace.summary(operand).posinf or trace.summary(operand).neginf]


def _only_minus_inf(summary: Summary) -> bool:
    return not (summary.nan or summary.posinf)


def _chosen(trace: Trace, step: Step) -> list[Value]:
    condition = trace.read(step.inputs[0])
    picks = zip(step.inputs[1:], (condition, ~condition), strict=True)
    return [
        value for value, taken in picks if (taken & ~np.isfinite(tensors.as_numbers(trace.read(value)))).any()
    ]


def overflowed(trace: Trace, value: Value) -> bool:
    """Whether a float16 result became infinite by sheer size, and not by a pole such as x / 0."""
    step = value.step
    if value.content.element != TensorProto.FLOAT16 or value.role != "result" or not step or value.is_literal:
        return False
    summary = trace.summary(value)
    if not (summary.posinf or summary.neginf) or _sources(trace, value) or _is_spelled_out(trace, value):
        return False
    if step.op in ("Div", "Reciprocal"):
        return bool(trace.read(step.inputs[-1]).all())
    return step.op not in ("Log", "Atanh", "ReduceLogSum") and not any(v.is_empty for v in step.inputs)


def is_masked_softmax(trace: Trace, found: NonFinite) -> bool:
    step, birth = found.origin, found.route[0]
    if not step or step.op not in SOFTMAXES or birth.step is not step:
        return False
    return bool(trace.summary(birth).nan and trace.summary(step.inputs[0]).neginf)


def ranges(trace: Trace, step: Step) -> str:
    """The operands of a step in numbers: `x runs from -3 to 5, and c is 2`."""
    told = []
    operands = list(dict.fromkeys(step.inputs))
    for at in words.telling([is_finite(trace, value) for value in operands], 5):
        value = operands[at]
        summary = trace.summary(value)
        if summary.low is None or summary.high is None:
            told += [f"{value.name} has only {oddities(summary)}"] if not summary.finite else []
        elif tensors.is_float(value.content.element) or step.op.startswith("Cast"):
            low, high = words.number(summary.low), words.number(summary.high)
            span = f"is {low}" if low == high else f"runs from {low} to {high}"
            told.append(
                f"{value.name} {span}" + (f" and has {oddities(summary)}" if not summary.finite else "")
            )
    return "; ".join(told)


def behind(step: Step) -> list[Ref]:
    return [Ref("data", value) for value in step.inputs]


def turned_into_numbers(
    trace: Trace, steps: list[Step], reaching: Callable[[], set[Value]]
) -> Iterator[NonFinite]:
    """NaN that one of these steps turns into a plausible index, integer or truth value in an output.

    `reaching` gives the values whose data ends up in an output.
    """
    unmasked = cache(lambda: _unmasked(trace))
    for step in steps:
        value = next((value for value in step.inputs if not is_finite(trace, value)), None)
        if not (value and step.outputs) or tensors.is_float(step.outputs[0].content.element):
            continue
        result, what = step.outputs[0], _what_it_does(trace, step, value)
        if what and result in (reaching() if step.op.startswith("Arg") else unmasked()):
            found = follow(trace, value)
            yield NonFinite(result, f"{step.title} {what}", (*found.route, result), found.origin, False)


def _what_it_does(trace: Trace, step: Step, value: Value) -> str:
    """Empty where the result still means something."""
    summary = trace.summary(value)
    if step.op.startswith("Arg"):
        return f"chooses among {summary.nan:,} NaN, so its index means nothing" if summary.nan else ""
    if is_undefined_cast(trace, step):
        return f"turns {oddities(summary)} into {step.outputs[0].dtype}, so those numbers mean nothing"
    if summary.nan and summary.low is None:
        return f"got only NaN in {value.name}, so its result means nothing"
    return ""


def _unmasked(trace: Trace) -> set[Value]:
    """The values that reach an output without passing a node that could pick or bound their elements.

    T5, for one, casts the logarithm of 0 to an integer, and then chooses another number with Where.
    """
    return set(reached(filter(None, trace.results), _shown_in))


def _shown_in(value: Value) -> tuple[Value, ...]:
    """The operands whose every element bears on a value."""
    if value.sources or not value.step:
        return value.sources
    if value.step.op in _MASKING:
        return ()
    return value.step.inputs[1:] if value.step.op.startswith("Gather") else value.step.inputs
