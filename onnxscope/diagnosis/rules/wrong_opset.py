"""A node is written for a different opset than the model declares.

The opset is the version of the operator definitions, and operators change between versions. For example,
`axes` was an attribute of Unsqueeze up to opset 12, and has been an input since then. Editing the number in
`opset_import`, or pasting in nodes from another model, does not convert the nodes.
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
