"""A node fails for a reason that no other rule explains.

onnxscope does not know the cause, so it gives you the facts: the runtime's own message, the node's
attributes, and where each operand comes from. The numbers of small operands are shown too. To look at a
large one, step to the node in the debugger.
"""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.wording import operands
from onnxscope.trace.steps import Step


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
        symptom=Place.at(step),
        origin=Place.at(step),
        inputs=evidence.inputs(evidence.involved(step)) if step.stage != "compile" else (),
        cause=(*operands.attributes(step), *operands.operands(evidence, step)),
        roots=tuple(evidence.involved(step)),
    )
