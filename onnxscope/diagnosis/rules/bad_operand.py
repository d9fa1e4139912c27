"""An operand or an attribute is not what its operator requires.

The finding says what it is, what it must be and why. Typical causes are a quantizer that lays out scales or
zero points in its own way, a table with other columns than the model was fitted on, and an old opset.
"""

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Kind, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.failures import Broken
from onnxscope.provenance import story
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.terms import Term


def _whence(provenance: Provenance, side: Term) -> list[str]:
    """How a number follows from the feeds. Nothing for a constant, which the message names."""
    if not provenance.feeds_behind(side.operands):
        return []
    formula, leaves = story.spell(provenance, side, through_axes=True)
    number = words.number(side.number)
    if len(leaves) == 1 and formula == leaves[0].name:
        return [f"the {number} is {'the input ' * (leaves[0].value.role == 'input')}{formula}"]
    return [f"the {number} is {formula}{story.where(provenance, leaves)}"] if leaves else []


def _kind(evidence: Evidence, broken: Broken) -> Kind:
    failure = evidence.plain.failure if evidence.plain else None
    in_the_file = not evidence.inputs(evidence.involved(broken.step))
    if broken.step.stage == "compile" or (in_the_file and failure and failure.stage == "compile"):
        return "load-error"
    ref = broken.conflict.left.ref
    return "shape-mismatch" if ref and ref.kind == "axis" else "other"


@rule("other", "correct the operand or the attribute, or export the model again")
def word(self: Rule, evidence: Evidence, broken: Broken) -> Finding:
    step, conflict = broken.step, broken.conflict
    sides = [side for side in (conflict.left, conflict.right) if side]
    refs = [ref for side in sides for ref in side.sources]
    cause = [conflict.why, *(line for side in sides for line in _whence(evidence.provenance, side))]
    others = dict.fromkeys(other.text for other in evidence.conflicts(step) if other.text != conflict.text)
    # A refusal before the run has seen no shapes, so it may have a reason of its own.
    said = f"the runtime says: {words.shorten(step.error or '', 400)}" if step.stage == "compile" else ""
    return self.finding(
        f"{step.title} {conflict.text}",
        kind=_kind(evidence, broken),
        help=conflict.advice,
        symptom=Place.at(step),
        origin=Place.at(step),
        inputs=evidence.inputs(refs),
        cause=tuple(filter(None, dict.fromkeys([*cause, said]))),
        also=tuple(f"it {text}" for text in list(others)[:3]),
        roots=tuple(refs),
    )
