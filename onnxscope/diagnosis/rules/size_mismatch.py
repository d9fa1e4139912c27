"""Two sizes that must be equal are different.

onnxscope follows both sizes back to the point where they were still the same. The origin is the node after
that point which changed one of them. If there is no such node, the origin is the node that fails. If both
sizes come straight from the inputs, the inputs are at fault.
"""

import operator
from dataclasses import replace

from onnxscope.base.claims import Claim
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import frozen, mismatches
from onnxscope.diagnosis.families.mismatches import Mismatch, between_feeds
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.operators.terms import multiple
from onnxscope.provenance import story

_RELATIONS = {
    operator.eq: "equal",
    operator.lt: "be less than",
    operator.le: "be at most",
    operator.gt: "be more than",
    operator.ge: "be at least",
    operator.ne: "differ from",
    multiple: "be a multiple of",
}


def _advice(evidence: Evidence, mismatch: Mismatch) -> str | list[Claim]:
    provenance, conflict = evidence.provenance, mismatch.conflict
    if between_feeds(provenance, mismatch) and conflict.right and conflict.holds in _RELATIONS:
        left, right = (
            story.spell(provenance, side, through_axes=True)[0] for side in (conflict.left, conflict.right)
        )
        return f"this node needs {left} to {_RELATIONS[conflict.holds]} {right}"
    step = mismatch.origin and mismatch.origin.value.step
    if step and mismatch.effect == "selected":
        return (
            f"the data decides how many {step.node} keeps: compute the other size from that count, or pad "
            "to a fixed one"
        )
    fixed = mismatch.other.term.ref and provenance.root(mismatch.other.term.ref)
    if mismatch.side.varies and frozen.is_learned(evidence, fixed, mismatch.step):
        return frozen.advice(evidence, fixed, mismatch.step)
    if step:
        return f"make {step.node} give the size that the other side has, or change the other side likewise"
    return ""


@rule(
    "shape-mismatch",
    "the inputs or the model must change so that the two sizes fit",
    "05-sizes-that-do-not-fit.ipynb",
)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    finding = mismatches.finding(self, evidence, mismatch, help=_advice(evidence, mismatch))
    is_sliced = finding.origin and finding.origin.op == "Slice"
    is_about_strides = mismatch.origin and mismatch.effect != "selected" and not is_sliced
    return finding if is_about_strides else replace(finding, lesson="")
