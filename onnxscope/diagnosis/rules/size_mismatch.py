"""Two sizes that must be equal are different.

onnxscope follows both sizes back to the point where they were still the same. The origin is the node after
that point which changed one of them. If there is no such node, the origin is the node that fails. If both
sizes come straight from the inputs, the inputs are at fault.

If another axis of an operand has the size that is needed, the finding names the Transposes on its way.
"""

import operator
from dataclasses import replace

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import frozen, mismatches
from onnxscope.diagnosis.families.mismatches import Mismatch
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.source import exporter_of
from onnxscope.operators.terms import multiple
from onnxscope.provenance import story
from onnxscope.trace.steps import Step

_RELATIONS = {
    operator.eq: "equal",
    operator.lt: "be less than",
    operator.le: "be at most",
    operator.gt: "be more than",
    operator.ge: "be at least",
    operator.ne: "differ from",
    multiple: "be a multiple of",
}


_SQUEEZE = "a Squeeze takes only an axis of 1: for other sizes, the model must pool that axis, or keep it"
_LONGEST_CONDITION = 80


def _condition(evidence: Evidence, mismatch: Mismatch) -> str:
    """What the node needs, if that can be said shortly and of the inputs alone."""
    provenance, conflict = evidence.provenance, mismatch.conflict
    if not conflict.right or conflict.holds not in _RELATIONS or mismatch.parting:
        return ""
    (left, ours), (right, theirs) = (
        story.spell(provenance, side, through_axes=True) for side in (conflict.left, conflict.right)
    )
    leaves = [*ours, *theirs]
    is_of_inputs = all(ref.value.role == "input" for ref in leaves) and not all(
        map(provenance.is_fixed, leaves)
    )
    if not is_of_inputs or len(left + right) > _LONGEST_CONDITION:
        return ""
    if conflict.holds is operator.eq and not ours:
        left, right = right, left
    return f"this node needs {left} to {_RELATIONS[conflict.holds]} {right}"


def _with_perm(transpose: Step) -> str:
    perm = transpose.spec.attribute("perm")
    return f"{transpose.node} (perm {words.brackets(perm)})" if perm else transpose.node


def _order_of_axes(mismatch: Mismatch) -> str:
    """The Transposes behind an operand that has the wanted size on another axis."""
    sides = (mismatch.side, mismatch.other)
    axis = mismatches.misplaced_axis(*sides)
    if axis is None or mismatch.conflict.holds is not operator.eq or mismatch.step.op == "Reshape":
        return ""
    steps = [[ref.value.step for ref in side.ways if ref.value.step] for side in sides]
    nearest = dict.fromkeys(step for way in steps for step in [s for s in way if s.op == "Transpose"][:1])
    perms = [_with_perm(step) for step in sorted(nearest, key=lambda step: step.index)]
    size = axis.value.shape[axis.at]
    where = f"{words.brackets(axis.value.shape)} has the {size} on axis {axis.at}"
    return f"{where}, so its axes may be in the wrong order: check {words.listing(perms)}" if perms else ""


def _on_the_constant(evidence: Evidence, mismatch: Mismatch, condition: str) -> list[str]:
    """The file does not say whether a table was learned, or computed while the model was traced."""
    if mismatch.side.varies == mismatch.other.varies or mismatch.step.op == "Reshape":
        return [condition]
    held = frozen.holder(evidence, mismatch.step, mismatch.fixed)
    if held is None or held.kind == "built":
        return [condition]
    name, size = held.axis.value.name, held.axis.value.shape[held.axis.at]
    if held.kind == "weights":
        return [", since ".join(filter(None, [condition, f"the weight {name} is made for {size}"]))]
    advice = [
        f"if {name} is a table of {size} positions, the model must slice or interpolate it for other sizes"
    ]
    if exporter_of(evidence.model):
        advice.append("if its code does that only at some sizes, export from an example of such a size")
    return [condition, *advice]


def _advice(evidence: Evidence, mismatch: Mismatch) -> list[str]:
    step = mismatch.origin and mismatch.origin.value.step
    if step and mismatch.effect == "selected":
        return [
            f"the data decides how many {step.node} keeps: compute the other size from that count, or pad "
            "to a fixed one"
        ]
    if mismatch.step.op == "Squeeze":
        return [_SQUEEZE]
    if order := _order_of_axes(mismatch):
        return [order]
    return _on_the_constant(evidence, mismatch, _condition(evidence, mismatch))


@rule("shape-mismatch", lesson="05-sizes-that-do-not-fit.ipynb")
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    finding = mismatches.finding(self, evidence, mismatch, help=_advice(evidence, mismatch))
    is_sliced = finding.origin and finding.origin.op == "Slice"
    is_about_strides = mismatch.origin and mismatch.effect not in ("selected", "inferred") and not is_sliced
    return finding if is_about_strides else replace(finding, lesson="")
