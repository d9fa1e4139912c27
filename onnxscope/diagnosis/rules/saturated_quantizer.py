"""A quantization node clips most of a tensor.

The node's scale and zero point cover the range that was seen during calibration, and every number outside
that range becomes its nearest end. Usually an input was prepared differently from the calibration data, as
when pixels go up to 255 and the calibration saw 0 to 1.

Inside the model, a range that ends at -1, 0, 1 or 6 may be doing the work of a Relu or a Clip. Numbers that
are cut off at such an end are not counted.
"""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.saturation import Saturated
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Value


def _span(low: float | None, high: float | None) -> str:
    return " to ".join(words.number(float(f"{end or 0:.3g}")) for end in (low, high))


def _runs(evidence: Evidence, value: Value) -> str:
    name = f"the input {value.name}" if value.role == "input" else value.name
    return f"{name} runs from {_span(*evidence.trace.summary(value)[:2])}"


def _advice_on_feed(evidence: Evidence, found: Saturated, feed: Value) -> str:
    low, high = evidence.trace.summary(feed)[:2]
    like_pixels = (low or 0) >= 0 and found.high < 4 and 32 < (high or 0) <= 255
    pixels = " (if these are pixels, divide them by 255 first)" if like_pixels else ""
    return (
        f"bring {feed.name} into the range {_span(found.low, found.high)}, as in calibration{pixels}, "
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
        symptom=Place.at(step),
        origin=Place.at(step),
        inputs=evidence.inputs(roots),
        cause=(
            f"{step.title}: its scale and zero point cover {_span(found.low, found.high)}",
            *(_runs(evidence, value) for value in shown),
        ),
        roots=tuple(roots),
    )
