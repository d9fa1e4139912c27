"""A float16 result exceeds 65504, the largest number of that type, and becomes Inf.

onnxscope rounds to float16 after every node, as float16 hardware does. An ordinary run on a CPU keeps
float32 between many nodes. So it can hide the overflow, or show it only after the optimizer has rewritten
the graph.

An overflow is reported even if a later node turns the Inf back into a number, because that number is wrong.
Two kinds are harmless and are not reported: a mask that overflows to -inf on its way into a Softmax, and an
overflow that is immediately clipped to just under 65504.
"""

from collections.abc import Iterable, Iterator

from onnx import TensorProto

from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.graph import Node
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

# Operators for which -inf is as good as a very low number.
_TAKES_MASKS = (
    *numerics.SOFTMAXES, "Attention", "Clip", "Equal", "Exp", "Greater", "IsInf", "Less", "Max", "ReduceMax",
    "Shape", "Where",
)  # fmt: skip


def find_hidden(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """These are looked for only if no overflow reaches an output."""
    trace = evidence.trace
    if any(numerics.overflowed(trace, found.route[0]) for found in evidence.non_finite):
        return
    for step, birth in _first_overflows(trace):
        absorbers = _absorbers(trace, birth)
        is_mask = not trace.summary(birth).posinf and all(step.op in _TAKES_MASKS for step in absorbers)
        is_caught = absorbers and all(_guards(trace, step, birth) for step in absorbers)
        if not (is_mask or is_caught):
            hiding = next((step for step in absorbers if step.op != "Shape"), None)
            hidden = f", and {hiding.title} turns the Inf back into a number" if hiding else ""
            message = f"{step.title} overflows float16{hidden}"
            yield Symptom("float16-overflow", NonFinite(birth, message, (birth,), step, False), (step,))


def _first_overflows(trace: Trace) -> Iterable[tuple[Step, Value]]:
    """Each node's first result that overflows."""
    found: dict[Node, tuple[Step, Value]] = {}
    for step in trace.steps:
        for value in step.results:
            is_half = value and value.content.element == TensorProto.FLOAT16
            if value and is_half and step.spec not in found and numerics.overflowed(trace, value):
                found[step.spec] = value.step or step, value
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


@rule(
    "non-finite",
    "keep this part of the model in float32 or bfloat16, or scale its values down first",
    "07-nan-and-inf.ipynb",
)
def word(self: Rule, evidence: Evidence, found: NonFinite) -> Finding:
    message, symptom, route = found.message, found.output.step, found.route
    trace, birth, step = evidence.trace, route[0], route[0].step
    assert step
    kind, also = self.kind, []
    if level := evidence.lowest_bad_level:
        kind = "optimizer"
        also.append(
            f"a plain run on this CPU shows it from {level} up; without optimizations it carries "
            "float32 and hides it"
        )
    elif evidence.plain_is_finite:
        kind = "portability"
        message += ", when each node rounds to float16" if route[1:] else ""
        also.append(
            "a plain run on this CPU has finite outputs; the values shown are stepped, rounded as on "
            "float16 hardware"
        )
    made = numerics.oddities(trace.summary(birth))
    return self.finding(
        message,
        "warning",
        kind=kind,
        symptom=symptom and Place.at(symptom),
        origin=Place.at(step, birth),
        inputs=evidence.inputs(numerics.behind(step)),
        cause=(
            f"{step.title}: it made {made}, because float16 ends at {numerics.FLOAT16_MAX}",
            numerics.ranges(trace, step),
        ),
        also=tuple(also),
        routes=(route,),
        roots=tuple(numerics.behind(step)),
    )
