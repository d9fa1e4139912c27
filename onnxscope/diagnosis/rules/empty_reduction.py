"""A reduction runs over an empty axis.

Today's ONNX Runtime gives -inf for the maximum of nothing. Older versions, such as 1.15, and PyTorch raise
an error instead.
"""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.provenance.operators.reductions import REDUCTIONS

_DEFINED = ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare")


@rule(
    "portability",
    "guard the reduction against an empty input, for example by appending a neutral row",
    "03-empty-tensors.ipynb",
)
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    for step in evidence.steps_of(REDUCTIONS):
        if (
            step.op not in _DEFINED
            and step.outputs
            and step.inputs[0].is_empty
            and not step.outputs[0].is_empty
        ):
            yield self.finding(
                f"{step.title} reduces the empty {step.inputs[0].label}; this runtime makes up a result, and "
                "older ones fail",
                "note",
                symptom=Place.at(step),
                origin=Place.at(step),
            )
