"""A constant of the model stands where a size that follows the input arrives.

An exporter that traces the model stores every Python int as a constant. That happens with
`int(x.shape[0])`, with `len(x)`, and with a mask that is built in NumPy. The model then works only on
inputs of the example's size, even if its axes are declared as dynamic.

This is reported only if the other axes fit in their order, and the constant is a number in a shape or a
tensor of regular numbers, such as a mask or a grid. The size of a weight, or of a table that may be learned,
gives a `size-mismatch`.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import frozen, mismatches
from onnxscope.diagnosis.families.mismatches import Mismatch
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.source import exporter_of

_SPLIT = (
    "the parts are constants, as after a Python loop over the axis: for other sizes, work on the whole "
    "tensor and export again"
)
_BY_EXPORTER = {
    "torchscript": "take it from x.shape without int() or len() and export again, or export with dynamo=True "
    "if a layer of torch.nn froze it",
    "dynamo": "free the axis in dynamic_shapes and use no int() or len() on it, or export with dynamo=False "
    "if a layer of torch.nn froze it",
    "": "the model must compute it from the input's shape, in place of the constant",
}
_FROM_ONE = "export again from an example in which it is 2 or more, since torch.export fixes a size of 1"


def _advice(evidence: Evidence, mismatch: Mismatch) -> str:
    step, exporter, fixed = mismatch.step, exporter_of(evidence.model), mismatch.fixed
    if step.op == "Split" and exporter:
        return _SPLIT
    if held := frozen.holder(evidence, step, fixed):
        name = held.axis.value.name
        return f"for other sizes, the model must build the constant {name} from the input's shape"
    if exporter == "dynamo" and fixed.number == 1:
        return f"for other sizes, free the axis in dynamic_shapes and {_FROM_ONE}"
    return f"for other sizes, {_BY_EXPORTER[exporter]}"


@rule("shape-mismatch", "compute the size from the input's shape, in place of the constant", frozen.LESSON)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    advice = _advice(evidence, mismatch)
    return mismatches.finding(self, evidence, mismatch, help=advice, lesson=frozen.lesson(evidence))
