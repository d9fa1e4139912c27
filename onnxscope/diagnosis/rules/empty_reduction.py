"""A reduction, such as a maximum, runs over an empty axis.

Current versions of ONNX Runtime give -inf for the maximum of no elements. PyTorch and older versions of
ONNX Runtime, such as 1.15, raise an error instead. So the model may run here and fail elsewhere.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step


@rule(
    "portability",
    "guard the reduction against an empty input, for example by appending a neutral row",
    "03-empty-tensors.ipynb",
)
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    return self.finding(
        f"{step.title} reduces the empty {step.inputs[0].label}; this runtime makes up a result, and "
        "older ones fail",
        "note",
        symptom=Place.at(step),
        origin=Place.at(step),
    )
