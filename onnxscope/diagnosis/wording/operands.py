"""Word the plain facts of a step: its attributes, and its operands with their values and sources."""

import math
from collections.abc import Sequence

from onnx import AttributeProto, helper

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.model.graph import text
from onnxscope.provenance.terms import Ref
from onnxscope.trace.steps import Step, Value

_MOST_VALUES = 8
_MOST_OPERANDS = 24
_PLAIN = (
    AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS,
    AttributeProto.STRING, AttributeProto.STRINGS,
)  # fmt: skip


def written(given: object) -> str:
    """A number, a text, or the start of a list of them."""
    if isinstance(given, bytes | str):
        return f"“{words.shorten(text(given), 60)}”"
    if isinstance(given, Sequence):
        more = [f"… {len(given) - _MOST_VALUES:,} more"] if len(given) > _MOST_VALUES else []
        return words.brackets([*map(written, given[:_MOST_VALUES]), *more])
    if isinstance(given, int | float) and not isinstance(given, bool):
        return words.number(given)
    return str(given)


def attributes(step: Step) -> list[str]:
    """One line, or none for a node without attributes."""
    told = [
        f"{text(each.name)} = {written(helper.get_attribute_value(each))}"
        for each in step.spec.proto.attribute
        if each.type in _PLAIN and not each.ref_attr_name
    ]
    return [f"its attributes are {', '.join(told)}"] if told else []


def operands(evidence: Evidence, step: Step) -> list[str]:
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


def whence(evidence: Evidence, value: Value) -> str:
    """Where a value comes from, to follow its name."""
    while value.role == "alias":
        value = value.sources[0]
    if value.role == "input":
        return "an input of the model"
    if value.is_literal:
        return "a constant of the model"
    feeds = evidence.inputs([Ref("data", value)])
    behind = f"the input{'s' * (len(feeds) > 1)} {words.listing(feeds)}" if feeds else "no input"
    return f"made by {value.step.title} from {behind}" if value.step else f"made from {behind}"
