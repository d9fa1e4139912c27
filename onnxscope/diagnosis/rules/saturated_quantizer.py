"""A quantization node clips most of a tensor.

The node's scale and zero point cover the range that was seen during calibration, and every number outside
that range becomes its nearest end. Usually an input was prepared differently from the calibration data, as
when pixels go up to 255 and the calibration saw 0 to 1.

Inside the model, a range that ends at -1, 0, 1 or 6 may be doing the work of a Relu or a Clip. Numbers that
are cut off at such an end are not counted.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.comparing.measure import MASKED
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.passing import CASTING, REARRANGING
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Step, Value

_LEVELS: dict[int, tuple[int, int]] = {
    TensorProto.UINT4: (0, 15),
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT8: (0, 255),
    TensorProto.INT8: (-128, 127),
    TensorProto.UINT16: (0, 65535),
    TensorProto.INT16: (-32768, 32767),
}
_MARGIN = 0.1  # the share of the range by which a value must lie outside it to count
_FEWEST_ELEMENTS = 4  # of a computed tensor; fewer may be large by chance
# Quantization tools drop a Relu or a Clip, and let the end of the range do its work.
_ACTIVATION_FLOORS, _ACTIVATION_CEILINGS = (0, -1), (1, 6)


@dataclass(frozen=True)
class Saturated:
    step: Step
    feed: Value | None  # if that is what the step quantizes
    low: float  # the ends of the quantizer's range
    high: float
    clipped: int


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """Generated feeds say nothing about calibration. What lies after a clipped tensor is its consequence."""
    if evidence.trace.feeds.generated:
        return
    reported: list[Ref] = []
    for step in evidence.steps_of("QuantizeLinear com.microsoft::QuantizeLinear"):
        found = _saturated(evidence, step)
        if found is None or step.outputs[0] not in evidence.reaching_outputs:
            continue
        behind = evidence.provenance.ways([Ref("data", step.inputs[0])], lambda link: link.sources)
        if any(ref.value.role == "input" for ref in behind) and not any(ref in behind for ref in reported):
            reported.append(Ref("data", step.outputs[0]))
            yield Symptom("saturated-quantizer", found, (step,))


def _range(evidence: Evidence, step: Step) -> tuple[float, float, float] | None:
    """The lowest and highest number that a quantizer with one scale can hold, and that scale."""
    levels = _LEVELS.get(step.outputs[0].content.element)
    if levels is None or any(value.content.count != 1 for value in step.inputs[1:]):
        return None
    scale, *zero = (float(tensors.as_numbers(evidence.provenance.read(v)).item()) for v in step.inputs[1:])
    low, high = ((level - sum(zero)) * scale for level in levels)
    return (low, high, scale) if scale > 0 else None


def _saturated(evidence: Evidence, step: Step) -> Saturated | None:
    if not step.outputs or step.inputs[0].is_literal or not (covered := _range(evidence, step)):
        return None
    data, (low, high, scale) = step.inputs[0], covered
    feed, margin = _feed(data), _MARGIN * (high - low)
    floor, ceiling = low - margin, high + margin
    if feed is None and any(abs(low - end) <= scale for end in _ACTIVATION_FLOORS):
        floor = -math.inf
    if feed is None and any(abs(high - end) <= scale for end in _ACTIVATION_CEILINGS):
        ceiling = math.inf
    least, most = evidence.trace.summary(data)[:2]
    if least is None or most is None or floor <= least <= most <= ceiling:
        return None
    array = tensors.as_numbers(evidence.provenance.read(data))
    below = (array < floor) & (array > (-math.inf if feed else MASKED))
    far_outside = int((below | (array > ceiling)).sum())
    if 2 * far_outside <= array.size or (feed is None and array.size < _FEWEST_ELEMENTS):
        return None
    return Saturated(step, feed, low, high, int(((array < low - scale) | (array > high + scale)).sum()))


def _feed(value: Value) -> Value | None:
    while value.step and value.step.op in REARRANGING | CASTING:
        value = value.step.inputs[0]
    return value if value.role == "input" else None


def _from_to(low: float | None, high: float | None) -> str:
    return words.span(low or 0, high or 0, 3)


def _runs(evidence: Evidence, value: Value) -> str:
    name = f"the input {value.name}" if value.role == "input" else value.name
    return f"{name} runs from {_from_to(*evidence.trace.summary(value)[:2])}"


def _advice_on_feed(evidence: Evidence, found: Saturated, feed: Value) -> str:
    low, high = evidence.trace.summary(feed)[:2]
    like_pixels = (low or 0) >= 0 and found.high < 4 and 32 < (high or 0) <= 255
    pixels = " (if these are pixels, divide them by 255 first)" if like_pixels else ""
    return (
        f"bring {feed.name} into the range {_from_to(found.low, found.high)}, as in calibration{pixels}, "
        "or calibrate again on inputs like these"
    )


@rule(
    "other",
    "prepare the inputs as the calibration data was prepared, or calibrate again on inputs like these",
)
def word(self: Rule, evidence: Evidence, found: Saturated) -> Finding:
    step, feed, data = found.step, found.feed, found.step.inputs[0]
    roots = [Ref("data", data)]
    feeds = [ref.value for ref in evidence.provenance.feeds_behind(roots) if ref.kind == "data"]
    shown = [feed] if feed else [data, *feeds[:2]]
    name = f"the input {feed.name}" if feed else data.name
    return self.finding(
        f"Quantization clips {found.clipped:,} of the {words.count(data.content.count, 'value')} of {name}",
        "warning",
        help=_advice_on_feed(evidence, found, feed) if feed else "",
        place=Place.at(step),
        inputs=evidence.inputs(roots),
        cause=(
            f"{step.title}: its scale and zero point cover {_from_to(found.low, found.high)}",
            *(_runs(evidence, value) for value in shown),
        ),
        roots=tuple(roots),
    )
