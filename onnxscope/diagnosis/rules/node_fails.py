"""A node fails for a reason that no other rule explains.

The runtime's own message is given, with the operands that the node had. Step to it to look at their values.
"""

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step


@rule("other", "compare the node's operands and attributes with what its operator allows")
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    verb = {"compile": "is refused", "crash": "kills the runtime"}.get(step.stage or "", "fails")
    return self.finding(
        f"{step.title} {verb}: {words.shorten(step.error or '', 400)}",
        kind="load-error" if step.stage == "compile" else self.kind,
        symptom=Place.at(step),
        origin=Place.at(step),
        inputs=evidence.inputs(evidence.involved(step)) if step.stage != "compile" else (),
        cause=tuple(f"{value.name} is {value.label}" for value in step.inputs[:6]),
        roots=tuple(evidence.involved(step)),
    )
