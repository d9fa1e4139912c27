"""Say how to free a size that is built into the model. That depends on what holds it, and on the exporter."""

import re

from onnxscope.base.claims import Claim, possible
from onnxscope.base.tensors import is_float
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.model.source import exporter_of
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Step, Value

LESSON = "04-frozen-by-tracing.ipynb"
REPAIR_LESSON = "12-repair-a-frozen-export.ipynb"
_GENERATED = ("onnx::", "val_", "/", "_")  # how PyTorch's exporters begin the names of folded constants
_NAMED_AFTER_AN_OPERATION = re.compile(r"[a-z_]+_\d+")  # such as unsqueeze_1, which dynamo may have folded
_RECURRENT = ("LSTM", "GRU", "RNN")
_LAYERS = ("MatMul", "Gemm", "Conv", "Norm", *_RECURRENT)  # with their quantized and fused forms
_BY_EXPORTER = {
    "torchscript": "take it from x.shape without int() or len() and export again, or export with dynamo=True "
    "if a layer of torch.nn froze it",
    "dynamo": "free the axis in dynamic_shapes and use no int() or len() on it, or export with dynamo=False "
    "if a layer of torch.nn froze it",
    "": "the model must compute it from the input's shape, in place of the constant",
}


def is_layer(step: Step) -> bool:
    return any(family in step.op for family in _LAYERS)


def is_learned(evidence: Evidence, fixed: Ref | None, step: Step) -> bool:
    """Whether a size is that of a layer's weight or of a named table, which no export would free."""
    if not (fixed and fixed.kind == "axis" and fixed.value.is_literal):
        return False
    constant = fixed.value
    if is_layer(step):
        return not _is_uniform(evidence, constant) or step.op not in _RECURRENT
    is_named = constant.role == "weight" and not constant.name.startswith(_GENERATED)
    if exporter_of(evidence.model) == "dynamo" and _NAMED_AFTER_AN_OPERATION.fullmatch(constant.name):
        return False
    return is_named and is_float(constant.content.element)


def advice(evidence: Evidence, fixed: Ref | None, step: Step) -> list[Claim]:
    if is_learned(evidence, fixed, step) if fixed else is_layer(step):
        weights = f"the weight {fixed.value.name}" if fixed else f"the weights of {step.node}"
        return [
            possible(f"the size belongs to {weights}, so other sizes need other weights", unless_cured=True)
        ]
    if not (fixed and fixed.kind == "axis" and fixed.value.is_literal):
        return [possible(f"for other sizes, {_BY_EXPORTER[exporter_of(evidence.model)]}")]
    built = f"the model must build the constant {fixed.value.name} from the input's shape"
    claims = [possible(f"for other sizes, {built}")]
    if _may_be_learned(evidence, fixed.value):
        claims.append(possible("if it is learned, they need other weights", unless_cured=True))
    return claims


def _may_be_learned(evidence: Evidence, constant: Value) -> bool:
    """TorchScript stores parameters as initializers, and nobody learns a tensor of one number."""
    if constant.role != "weight" and exporter_of(evidence.model) == "torchscript":
        return False
    return is_float(constant.content.element) and not _is_uniform(evidence, constant)


def _is_uniform(evidence: Evidence, constant: Value) -> bool:
    """Such as the zeros that a recurrent layer starts from."""
    summary = evidence.trace.summary(constant)
    return summary.low == summary.high


def lesson(evidence: Evidence, fixed: Ref | None, step: Step) -> str:
    return LESSON if exporter_of(evidence.model) and not is_learned(evidence, fixed, step) else ""
