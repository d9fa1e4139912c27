"""Say how to free a size that is built into the model. That depends on what holds it, and on the exporter."""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.model.exporter import exporter_of
from onnxscope.provenance.terms import Ref
from onnxscope.tensors import is_float
from onnxscope.trace.steps import Value

LESSON = "04-frozen-by-tracing.ipynb"
_GENERATED = ("onnx::", "val_", "/", "_")  # how PyTorch's exporters begin the names of folded constants
_BY_EXPORTER = {
    "torchscript": "take it from x.shape without int() or len() and export again, or export with dynamo=True "
    "if a layer of torch.nn froze it",
    "dynamo": "free the axis in dynamic_shapes and use no int() or len() on it, or export with dynamo=False "
    "if a layer of torch.nn froze it",
    "": "the model must compute it from the input's shape, in place of the constant",
}


def is_weight(fixed: Ref | None) -> bool:
    """Whether a size is that of a named tensor of floats, which no way of exporting would free."""
    if not (fixed and fixed.kind == "axis" and fixed.value.role == "weight"):
        return False
    return is_float(fixed.value.content.element) and not fixed.value.name.startswith(_GENERATED)


def advice(evidence: Evidence, fixed: Ref | None) -> str:
    if fixed and is_weight(fixed):
        return f"the size belongs to the weight {fixed.value.name}, so other sizes need other weights"
    if fixed and fixed.kind == "axis" and fixed.value.is_literal:
        built = f"the model must build the constant {fixed.value.name} from the input's shape"
        unless = "; if it is learned, they need other weights" * _may_be_learned(evidence, fixed.value)
        return f"for other sizes, {built}{unless}"
    return f"for other sizes, {_BY_EXPORTER[exporter_of(evidence.model)]}"


def _may_be_learned(evidence: Evidence, constant: Value) -> bool:
    """TorchScript stores parameters as initializers, and nobody learns a tensor of one number."""
    if constant.role != "weight" and exporter_of(evidence.model) == "torchscript":
        return False
    summary = evidence.trace.summary(constant)
    return is_float(constant.content.element) and summary.low != summary.high


def lesson(evidence: Evidence, fixed: Ref | None) -> str:
    return LESSON if exporter_of(evidence.model) and not is_weight(fixed) else ""
