"""A reduction, such as a maximum, runs over an empty axis.

Current versions of ONNX Runtime give -inf for the maximum of no elements. PyTorch and older versions of
ONNX Runtime, such as 1.20, raise an error instead. So the model may run here and fail elsewhere.
"""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, first_of_many, rule
from onnxscope.operators.arithmetic import REDUCTIONS
from onnxscope.trace.steps import Step

_DEFINED_ON_NOTHING = ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare")


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    steps = filter(_is_undefined_reduction, evidence.steps_of(REDUCTIONS))
    return first_of_many((Place.at(step), Symptom("empty-reduction", step)) for step in steps)


def _is_undefined_reduction(step: Step) -> bool:
    reduces_nothing = step.outputs and step.inputs[0].is_empty and not step.outputs[0].is_empty
    return bool(reduces_nothing) and step.op not in _DEFINED_ON_NOTHING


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
        place=Place.at(step),
    )
