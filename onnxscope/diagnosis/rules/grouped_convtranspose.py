"""A ConvTranspose has groups, which some tools misread when they import the model.

The model is valid. The weights of this operator have the shape [channels, outputs / group, ...]. TVM's old
Relay importer took axis 1 to be the whole number of outputs. For a depthwise layer with 256 groups, it
therefore computed 1 // 256 = 0 channels.

Unless TVM is the runtime, you get this note only from `--notes`, from `report.with_notes()` and in JSON.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.trace.steps import Step


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in evidence.steps_of("ConvTranspose"):
        if step.outputs and step.spec.attribute("group", 1) > 1:
            yield Symptom("grouped-convtranspose", step)


@rule(
    "portability",
    "nothing, unless an importer reports 0 channels here: then use a newer one, or replace the layer "
    "by Resize and Conv",
    "08-other-runtimes.ipynb",
    only_for="tvm",
)
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    groups, weights = step.spec.attribute("group"), step.inputs[1].shape
    return self.finding(
        f"{step.title} has {groups} groups and weights {words.brackets(weights)}, which make "
        f"{weights[1] * groups} channels; some importers have read that as {weights[1]}",
        "note",
        place=Place.at(step),
    )
