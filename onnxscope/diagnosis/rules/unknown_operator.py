"""The runtime does not know an operator.

It comes from a private domain, whose library must be registered, or it does not exist in the model's opset.
"""

from onnx import defs

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step


@rule("load-error", "pass its library as custom_ops= (--custom-ops), or export standard operators instead")
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    node, advice = step.spec, ""
    if not node.domain and defs.has(node.op) and not defs.has(node.op, node.opset):
        advice = f"{node.op} came after opset {node.opset}, which the model declares: export with a newer one"
    return self.finding(
        f"{evidence.runtime} does not know the operator {node.kind} of {step.node}",
        help=advice,
        symptom=Place.at(step),
        origin=Place.at(step),
    )
