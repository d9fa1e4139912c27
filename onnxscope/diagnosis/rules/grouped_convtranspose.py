"""A ConvTranspose has groups, which importers have misread.

Its weights have the shape [channels, outputs / group, ...]. TVM's old Relay importer took axis 1 for the
number of outputs, and for a depthwise layer computed 1 // 256 = 0 channels. The model is valid.
"""

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step


@rule(
    "portability",
    "nothing, unless an importer reports 0 channels here: then use a newer one, or replace the layer "
    "by Resize and Conv",
    "08-other-runtimes.ipynb",
)
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    groups, weights = step.spec.attribute("group"), step.inputs[1].shape
    return self.finding(
        f"{step.title} has {groups} groups and weights {words.brackets(weights)}, which make "
        f"{weights[1] * groups} channels; some importers have read that as {weights[1]}",
        "note",
        symptom=Place.at(step),
        origin=Place.at(step),
    )
