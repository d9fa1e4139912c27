"""A node fails for a reason that no other rule explains.

onnxscope does not know the cause, so it gives you the facts: the runtime's own message, the node's
attributes, and where each operand comes from. The numbers of small operands are shown too. To look at a
large one, step to the node in the debugger.
"""

import math
from collections.abc import Iterator

from onnx import AttributeProto, helper

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.failures import _MOST_VALUES, whence, written
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.graph import text
from onnxscope.trace.steps import Step, Value

_MOST_OPERANDS = 24
_PLAIN = (
    AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS,
    AttributeProto.STRING, AttributeProto.STRINGS,
)  # fmt: skip


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        yield Symptom("node-fails", step, (step,))


def _attributes(step: Step) -> list[str]:
    """One line, or none for a node without attributes."""
    told = [
        f"{text(each.name)} = {written(helper.get_attribute_value(each))}"
        for each in step.spec.proto.attribute
        if each.type in _PLAIN and not each.ref_attr_name
    ]
    return [f"its attributes are {', '.join(told)}"] if told else []


def _operands(evidence: Evidence, step: Step) -> list[str]:
    """A line for each operand."""
    given = [(slot, value) for slot, value in enumerate(step.operands) if value]
    lines = [
        f"operand {slot}{_role(step, slot)} is {value.name}, {value.label}{_content(evidence, value)}, "
        + whence(evidence, value)
        for slot, value in given[:_MOST_OPERANDS]
    ]
    return lines + ([f"… and {len(given) - len(lines):,} more"] if len(given) > len(lines) else [])


def _role(step: Step, slot: int) -> str:
    formals = step.spec.schema.inputs if step.spec.schema else []
    return f" ({formals[slot].name})" if slot < len(formals) else ""


def _content(evidence: Evidence, value: Value) -> str:
    if not value.is_tensor or value.is_empty:
        return ""
    if math.prod(value.shape) <= _MOST_VALUES:
        array = evidence.provenance.read(value)
        return f" = {written(array.ravel().tolist() if value.shape else array.item())}"
    low, high = evidence.trace.summary(value)[:2]
    if low is None or high is None:
        return ""
    return f" with values from {words.number(low)} to {words.number(high)}"


def _advice(evidence: Evidence, step: Step) -> str:
    kind = step.spec.kind
    if evidence.provenance.predict(step).outcome == "no-rule":
        reason = f"it has no rule for {kind}"
    else:
        reason = f"its rule for {kind} finds nothing wrong"
    return f"onnxscope cannot tell the cause, since {reason}: hold the runtime's message against these facts"


@rule("other", "hold the runtime's message against the node's operands and attributes")
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    verb = {"compile": "is refused", "crash": "kills the runtime"}.get(step.stage or "", "fails")
    return self.finding(
        f"{step.title} {verb}: {words.shorten(step.error or '', 400)}",
        kind="load-error" if step.stage == "compile" else self.kind,
        help=_advice(evidence, step),
        place=Place.at(step),
        inputs=evidence.inputs(evidence.involved(step)) if step.stage != "compile" else (),
        cause=(*_attributes(step), *_operands(evidence, step)),
        roots=tuple(evidence.involved(step)),
    )
