"""The number of heads of an attention node does not fit its weights.

The number of heads is an attribute of the node, which the tool that fused the attention had to supply. ONNX
Runtime's transformer optimizer has assumed 12 heads when it was not told otherwise. The fault is in the
file, so no input avoids it.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.operators.requirements import Conflict
from onnxscope.trace.steps import Step

_ATTRIBUTES = ("num_heads", "q_num_heads", "kv_num_heads")


@rule("load-error", "fuse or export the model again with the number of heads in its configuration")
def word(self: Rule, evidence: Evidence, facts: tuple[Step, Conflict]) -> Finding:
    step, conflict = facts
    given = [f"{name}={step.spec.attribute(name)}" for name in _ATTRIBUTES if step.spec.attribute(name)]
    loads = evidence.plain and not (evidence.plain.failure and evidence.plain.failure.stage == "compile")
    return self.finding(
        f"{step.title} {conflict.text}",
        kind="shape-mismatch" if loads else "load-error",
        symptom=Place.at(step),
        origin=Place.at(step),
        cause=(f"{step.title} has {' and '.join(given)}; the model fixes both numbers, so no input helps",),
    )
