"""Hold plain runs against the stepped one."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.comparing import gpu_rounding
from onnxscope.comparing.measure import FAR_APART, Gap, Tolerance
from onnxscope.comparing.scales import Scales
from onnxscope.operators.terms import Ref
from onnxscope.runtime.providers import ON_GPU, ON_WASM
from onnxscope.trace.content import Content, Outcome, Rerun
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

LEVELS = {"basic": "ORT_ENABLE_BASIC", "extended": "ORT_ENABLE_EXTENDED", "default": "ORT_ENABLE_ALL"}

# Operators that can turn a difference in the last bit into a large one.
_AMPLIFYING = {
    "ArgMax", "ArgMin", "Atan", "Ceil", "DynamicQuantizeLinear", "Floor", "Greater", "GreaterOrEqual", "Less",
    "LessOrEqual", "MatMulNBits", "NonMaxSuppression", "QuantizeLinear", "Round", "Sign", "Sin", "TopK",
}  # fmt: skip
# An optimizer may fuse these into a kernel that computes in 8 bits.
_QUANTIZED = ("DequantizeLinear", "QLinear")


def difference(trace: Trace, outcome: Outcome) -> str:
    """How a plain run's outputs differ from the stepped ones; empty if they agree or are random."""
    found = differences(trace, trace.results, outcome.outputs, bound_for(trace, outcome))
    return next((how for _, how in found), "")


def bound_for(trace: Trace, outcome: Outcome) -> float:
    """How far off a whole run may be. In a browser that is what rounding explains, if it cannot grow."""
    ran = outcome.providers.ran
    if not {ON_GPU, ON_WASM} & set(ran):
        return FAR_APART
    tolerance = Tolerance.of(trace).between_runtimes
    may_grow = any(amplifies(step) or step.op.startswith(_QUANTIZED) for step in trace.steps)
    if may_grow or tolerance.precision != "float32":
        return FAR_APART
    return min(tolerance.whole + (gpu_rounding.approximated(trace) if ON_GPU in ran else 0), FAR_APART)


def differences(
    trace: Trace, stepped: Sequence[Value | None], plain: Sequence[Content], bound: float
) -> Iterator[tuple[Value, str]]:
    if any(node.is_random for node in trace.model.nodes):
        return
    scales = Scales(trace)
    for value, content in zip(stepped, plain, strict=False):
        are_tensors = value and value.is_tensor and content.kind == "tensor"
        if value and are_tensors and (how := _how(trace, value, content, scales, bound)):
            yield value, how


def _how(trace: Trace, value: Value, content: Content, scales: Scales, bound: float) -> str:
    if value.shape != content.shape:
        got, wanted = words.brackets(content.shape), words.brackets(value.shape)
        return f"{value.name} has the shape {got} instead of {wanted}"
    if content.data is None or value.dtype == object:
        return ""
    plain, stepped = tensors.decode(content.element, content.shape, content.data), trace.read(value)
    if np.array_equal(plain, stepped):
        return ""
    # Stepping may overflow float16 where a plain run does not, which is another rule's business.
    ours, theirs = tensors.as_numbers(stepped), tensors.as_numbers(plain)
    if (np.isfinite(ours) & ~np.isfinite(theirs)).any():
        return f"{value.name} has NaN or Inf where stepping gives numbers"
    gap = Gap.between(theirs, ours).finite
    # If each place is near by its own size, no scale makes them far apart, and none needs to be read.
    if (gap.distances <= bound * gap.sizes).all() or gap.overall(scales.of(value)) <= bound:
        return ""
    at = int(gap.distances.argmax())
    where = Ref("element", value, at).name
    return f"{where} is {words.number(theirs.item(at))} instead of {words.number(ours.item(at))}"


def departs(trace: Trace, outcome: Outcome) -> bool:
    """Whether a plain run differs from the stepped one by more than rounding can explain."""
    sensitive = any(map(amplifies, trace.steps))
    return not (sensitive and outcome.is_finite) and bool(difference(trace, outcome))


def amplifies(step: Step) -> bool:
    contents = (value.content for value in step.inputs)
    return step.op in _AMPLIFYING and any(each.large and tensors.is_float(each.element) for each in contents)


def is_wrong(trace: Trace, outcome: Outcome) -> bool:
    return outcome.failed or not outcome.is_finite or departs(trace, outcome)


def lowest_bad_level(trace: Trace, reruns: Mapping[Rerun, Outcome]) -> str | None:
    """The optimization level from which the run goes wrong; None if it is no better without optimizations."""
    if "none" not in reruns or is_wrong(trace, reruns["none"]):
        return None
    wrong = (level for level, outcome in reruns.items() if level in LEVELS and is_wrong(trace, outcome))
    return LEVELS[next(wrong, "default")]
