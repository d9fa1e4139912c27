"""Failed steps that neither a zero nor two differing sizes explain, and the words for their operands."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnx import AttributeProto, helper

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.rule import Explained, Symptom
from onnxscope.model.graph import text
from onnxscope.operators.terms import Conflict, Ref, Term
from onnxscope.operators.unchecked import UNCHECKED
from onnxscope.provenance import story
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.running import run_rule
from onnxscope.trace.steps import Step, Value

_BY_REASON = {
    "mixed-types": "type-conflict",
    "wrong-type": "type-conflict",
    "no-kernel": "no-kernel",
    "unknown-operator": "unknown-operator",
}
_BY_CONFLICT = {"rank": "wrong-rank", "index": "index-out-of-range"}  # in order of priority
_MOST_VALUES = 8
_MOST_OPERANDS = 24
_PLAIN = (
    AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS,
    AttributeProto.STRING, AttributeProto.STRINGS,
)  # fmt: skip


@dataclass(frozen=True)
class Broken:
    """A step, and the requirement that its operands break."""

    step: Step
    conflict: Conflict


def refused_nodes(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """Nodes whose operator or types the runtime does not take, whatever their operands hold."""
    for step in explained.others(evidence.failures):
        rule = _BY_REASON.get(step.reason) if step.stage == "compile" else None
        if rule and (step.inputs or rule != "type-conflict"):
            yield Symptom(rule, step, (step,))


def broken_requirements(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        conflicts = evidence.conflicts(step)
        ranked = [conflict for kind in _BY_CONFLICT for conflict in conflicts if conflict.kind == kind]
        if ranked:
            yield Symptom(_BY_CONFLICT[ranked[0].kind], Broken(step, ranked[0]), (step,))
        elif conflicts:
            yield Symptom(
                "bad-operand", Broken(step, conflicts[0]), (step,), prevents_loading(evidence, step)
            )


def prevents_loading(evidence: Evidence, step: Step) -> bool:
    """Whether a step's fault lies in the file, and the plain run refuses that and names no other node.

    A session packs its weights while it loads, so it refuses there what stepping refuses in the run.
    """
    failure, blamed = evidence.plain_failure, evidence.blamed
    if failure is None or failure.stage != "compile" or (blamed and blamed.spec is not step.spec):
        return False
    return not evidence.inputs(evidence.involved(step))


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


def _from_feeds(provenance: Provenance, side: Term) -> list[str]:
    """How a number follows from the feeds. Nothing for a constant, which the message names."""
    if not provenance.feeds_behind(side.operands):
        return []
    formula, leaves = story.spell(provenance, side, through_axes=True)
    number = words.number(side.number)
    if len(leaves) == 1 and formula == leaves[0].name:
        return [f"the {number} is {'the input ' * (leaves[0].value.role == 'input')}{formula}"]
    return [f"the {number} is {formula}{story.where(provenance, leaves)}"] if leaves else []


def unchecked(evidence: Evidence, explained: Explained) -> Iterator[Broken]:
    """The steps that ran on an operand which their kernel does not check, and which is wrong."""
    for step in explained.others(evidence.steps_of(" ".join(UNCHECKED))):
        call = evidence.provenance.call(step)
        run_rule(step, partial(UNCHECKED[step.spec.kind], call))
        if call.conflicts and not step.error:
            yield Broken(step, call.conflicts[0])


def about(evidence: Evidence, broken: Broken) -> dict[str, Any]:
    """The fields of a finding on a conflict that brings its own reason and advice."""
    step, conflict = broken.step, broken.conflict
    sides = [side for side in (conflict.left, conflict.right) if side]
    refs = [ref for side in sides for ref in side.sources]
    cause = [conflict.why, *(line for side in sides for line in _from_feeds(evidence.provenance, side))]
    if step.stage == "compile":  # such a refusal has seen no shapes, so it may have a reason of its own
        cause.append(f"the runtime says: {words.shorten(step.error or '', 400)}")
    return {
        "help": conflict.advice,
        "place": Place.at(step),
        "inputs": evidence.inputs(refs),
        "cause": list(dict.fromkeys(cause)),
        "roots": tuple(refs),
    }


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


def attributes_of(step: Step) -> list[str]:
    """One line, or none for a node without attributes."""
    told = [
        f"{text(each.name)} = {written(helper.get_attribute_value(each))}"
        for each in step.spec.proto.attribute
        if each.type in _PLAIN and not each.ref_attr_name
    ]
    return [f"its attributes are {', '.join(told)}"] if told else []


def operands_of(evidence: Evidence, step: Step) -> list[str]:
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
