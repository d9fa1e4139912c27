"""A node is written for another opset than the one that the model declares.

Operators change: `axes` was an attribute of Unsqueeze up to opset 12 and is an input since. Editing the
number in `opset_import`, or pasting nodes from another model, converts nothing.
"""

from onnxscope.diagnosis import opsets
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step


@rule("load-error", "export again, or put back the original opset and convert with onnx.version_converter")
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    node, nearest = step.spec, opsets.nearest_fitting(step.spec)
    assert nearest
    span = f"{nearest} or {'older' if nearest < node.opset else 'newer'}"
    return self.finding(
        f"{step.title} is written for opset {span}, and the model declares opset {node.opset}",
        symptom=Place.at(step),
        origin=Place.at(step),
        cause=(f"in opset {node.opset}, {node.op} {opsets.misfit(node, node.opset)}",),
    )
