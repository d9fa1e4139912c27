"""NaN and Inf in the outputs, and overflows of float16 that a later node hides."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from onnx import TensorProto

from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom
from onnxscope.model.graph import Node
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

# Operators for which -inf is as good as a very low number.
_TAKES_MASKS = (
    *numerics.SOFTMAXES, "Attention", "Clip", "Equal", "Exp", "Greater", "IsInf", "Less", "Max", "ReduceMax",
    "Shape", "Where",
)  # fmt: skip


@dataclass(frozen=True)
class HiddenOverflow:
    birth: Value
    hidden_by: Step | None  # the first step that turns the Inf back into a number


def non_finite_outputs(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    trace = evidence.trace
    for found in evidence.non_finite:
        steps, alike = (found.output.step,), Place.of_outputs(found.unfollowed)
        from_empty = found.origin and any(value.is_empty for value in found.origin.inputs)
        if found.origin in explained.steps:
            continue  # a step that already has a finding, such as one that returns unwritten memory
        if numerics.is_masked_softmax(trace, found):
            yield Symptom("masked-softmax", found, steps, unfollowed=alike)
        elif numerics.overflowed(trace, found.route[0]):
            yield Symptom("float16-overflow", found, steps, unfollowed=alike)
        elif not (from_empty and found.output.step in explained.steps):
            yield Symptom("non-finite", found, () if found.deliberate else steps, unfollowed=alike)


def hidden_overflows(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """These are looked for only if no overflow reaches an output."""
    trace = evidence.trace
    if any(numerics.overflowed(trace, found.route[0]) for found in evidence.non_finite):
        return
    for birth in _first_overflows(trace):
        absorbers = _absorbers(trace, birth)
        is_mask = not trace.summary(birth).posinf and all(step.op in _TAKES_MASKS for step in absorbers)
        is_caught = absorbers and all(_guards(trace, step, birth) for step in absorbers)
        if not (is_mask or is_caught):
            hidden_by = next((step for step in absorbers if step.op != "Shape"), None)
            yield Symptom("float16-overflow", HiddenOverflow(birth, hidden_by), (birth.step,))


def _first_overflows(trace: Trace) -> Iterable[Value]:
    """Each node's first result that overflows."""
    found: dict[Node, Value] = {}
    for step in trace.steps:
        for value in step.results:
            is_half = value and value.content.element == TensorProto.FLOAT16
            if value and is_half and step.spec not in found and numerics.overflowed(trace, value):
                found[step.spec] = value
    return found.values()


def _absorbers(trace: Trace, birth: Value) -> list[Step]:
    """The steps that take the infinities in and give finite results."""
    carrying, found = {birth.content}, []
    for step in trace.steps[birth.at + 1 :]:
        if not step.inner and any(value.content in carrying for value in step.inputs):
            infinite = [value.content for value in step.outputs if not numerics.is_finite(trace, value)]
            carrying.update(infinite)
            found += [] if infinite else [step]
    return found


def _guards(trace: Trace, step: Step, birth: Value) -> bool:
    """A Clip just under the largest float16 is there to catch this, and gives what float32 would."""
    if step.op != "Clip" or not step.outputs or birth not in step.inputs:
        return False
    summary = trace.summary(step.outputs[0])
    return max(abs(summary.low or 0), abs(summary.high or 0)) > 0.9 * numerics.FLOAT16_MAX
