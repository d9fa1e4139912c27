"""Hold plain runs against the stepped one."""

from collections.abc import Iterator, Sequence

import numpy as np

from onnxscope import tensors, words
from onnxscope.engine.plain import Outcome
from onnxscope.provenance.terms import Ref
from onnxscope.trace.content import Content
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

LEVELS = {"basic": "ORT_ENABLE_BASIC", "extended": "ORT_ENABLE_EXTENDED", "default": "ORT_ENABLE_ALL"}
_FAR_APART = 0.05  # of the output's norm; fused and prepacked kernels differ in the last bits


# Operators that can turn a difference in the last bit into a large one.
_AMPLIFYING = {
    *(
        "ArgMax",
        "ArgMin",
        "Atan",
        "Ceil",
        "DynamicQuantizeLinear",
        "Floor",
        "Greater",
        "GreaterOrEqual",
        "Less",
    ),
    *("LessOrEqual", "MatMulNBits", "NonMaxSuppression", "QuantizeLinear", "Round", "Sign", "Sin", "TopK"),
}


def is_finite(outcome: Outcome) -> bool:
    return all(content.summary is None or content.summary.finite for content in outcome.outputs)


def difference(trace: Trace, outcome: Outcome) -> str:
    """How a plain run's outputs differ from the stepped ones; empty if they agree or are random."""
    return next((how for _, how in differences(trace, trace.results, outcome.outputs)), "")


def differences(
    trace: Trace, stepped: Sequence[Value | None], plain: Sequence[Content]
) -> Iterator[tuple[Value, str]]:
    if any(node.is_random for node in trace.model.nodes):
        return
    for value, content in zip(stepped, plain, strict=False):
        if value and value.is_tensor and content.kind == "tensor" and (how := _how(trace, value, content)):
            yield value, how


def _how(trace: Trace, value: Value, content: Content) -> str:
    if value.shape != content.shape:
        return (
            f"{value.name} has the shape {words.brackets(content.shape)} instead of "
            f"{words.brackets(value.shape)}"
        )
    if (
        content.data is None
        or value.dtype == object
        or content.data == trace.runner.store.data(value.content)
    ):
        return ""
    theirs = tensors.as_numbers(tensors.decode(content.element, content.shape, content.data)).astype(float)
    ours = tensors.as_numbers(trace.read(value)).astype(float)
    both = np.isfinite(ours) & np.isfinite(theirs)
    if (np.isfinite(ours) & ~both).any():
        return f"{value.name} has NaN or Inf where stepping gives numbers"
    with np.errstate(all="ignore"):
        error, norm = np.linalg.norm(ours[both] - theirs[both]), np.linalg.norm(ours[both])
    if error > _FAR_APART * norm + 1e-4:
        at = int(np.abs(np.where(both, ours - theirs, 0)).argmax())
        where = Ref("element", value, at).name
        return f"{where} is {words.number(theirs.item(at))} instead of {words.number(ours.item(at))}"
    return ""


def departs(trace: Trace, outcome: Outcome) -> bool:
    """Whether a plain run differs from the stepped one by more than rounding can explain."""
    sensitive = any(
        step.op in _AMPLIFYING
        and any(v.content.large and tensors.is_float(v.content.element) for v in step.inputs)
        for step in trace.steps
    )
    return not (sensitive and is_finite(outcome)) and bool(difference(trace, outcome))


def is_wrong(trace: Trace, outcome: Outcome) -> bool:
    return outcome.failed or not is_finite(outcome) or departs(trace, outcome)


def lowest_bad_level(trace: Trace, reruns: dict[str, Outcome]) -> str | None:
    """The optimization level from which the run goes wrong; None if it is no better without optimizations."""
    if "none" not in reruns or is_wrong(trace, reruns["none"]):
        return None
    return next(
        (name for level, name in LEVELS.items() if level in reruns and is_wrong(trace, reruns[level])),
        LEVELS["default"],
    )
