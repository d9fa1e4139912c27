"""A size that is a constant in the model meets a size that follows the input.

An exporter that traces the model stores every Python int as a constant. That happens with
`int(x.shape[0])`, with `len(x)`, and with a mask that is built in NumPy. The model then works only on
inputs of the example's size, even if its axes are declared as dynamic. The shape of a weight fixes a size
in the same way.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import frozen, mismatches
from onnxscope.diagnosis.families.mismatches import Mismatch
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.source import exporter_of
from onnxscope.operators.terms import Ref

_SQUEEZE = "a Squeeze takes only an axis of 1: for other sizes, the model must pool that axis, or keep it"
_SPLIT = (
    "tracing fixes the number of parts, as in a Python loop over the axis: for other sizes, work on the "
    "whole tensor and export again"
)


def _fixed(evidence: Evidence, mismatch: Mismatch) -> Ref | None:
    """The constant that holds the size, where it is taken as it is."""
    side = mismatch.other if mismatch.side.varies else mismatch.side
    return side.term.ref and evidence.provenance.root(side.term.ref)


@rule(
    "shape-mismatch", "feed the size that the model was exported with, or free it in the model", frozen.LESSON
)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    if mismatch.step.op == "Squeeze":
        return mismatches.finding(self, evidence, mismatch, help=_SQUEEZE, lesson="")
    step, fixed, exporter = mismatch.step, _fixed(evidence, mismatch), exporter_of(evidence.model)
    advice = _SPLIT if step.op == "Split" and exporter else frozen.advice(evidence, fixed, step)
    lesson = frozen.lesson(evidence, fixed, step)
    if lesson and exporter == "dynamo":  # the lesson on tracing is about the other exporter
        lesson = frozen.REPAIR_LESSON
    return mismatches.finding(self, evidence, mismatch, help=advice, lesson=lesson)
