"""Quantization rounds an output, or a whole part of one, to 0.

A quantized tensor can hold only whole multiples of one number, its scale. If a Concat joins box coordinates
in pixels with scores below 1, the coordinates decide the scale, and every score becomes 0. A scale that was
calibrated on much larger data does the same to a whole tensor. Probabilities that are merely low, under a
scale that suits them, are not reported.
"""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.rounding import Part, RoundedAway

_QUANTIZING = ("QuantizeLinear", "DequantizeLinear")


def _name(part: Part) -> str:
    """By the input or the node that it comes from, since the quantizer's own names say little."""
    value = part.value
    while value.step and value.step.op in _QUANTIZING:
        value = value.step.inputs[0]
    if value.step:
        return f"{value.name} (from {value.step.title})"
    return f"the input {value.name}" if value.role == "input" else value.name


def _rounded(number: float) -> str:
    return words.number(float(f"{number:.3g}"))


@rule(
    "other",
    "calibrate again on inputs like these, or leave this tensor out of quantization",
    "14-quantization.ipynb",
)
def word(self: Rule, evidence: Evidence, found: RoundedAway) -> Finding:
    step, lost, output = found.step, found.lost, found.route[-1]
    cause = [
        f"{step.title}: its scale is {_rounded(found.scale)}, so all below {_rounded(found.scale / 2)} "
        "becomes 0",
        f"{_name(lost)} reaches only {_rounded(lost.largest)}",
    ]
    advice = ""
    if found.widest.largest > found.scale:
        cause.append(
            f"it shares that scale with {_name(found.widest)}, which reaches {_rounded(found.widest.largest)}"
        )
        advice = (
            "leave the Concat and the nodes after it out of quantization (nodes_to_exclude), make its parts "
            "separate outputs, or bring them to one range before joining them"
        )
    total, zeros = output.content.count, min(value.content.count for value in (lost.value, *found.route))
    if evidence.trace.summary(output)[:2] == (0, 0) or zeros == total:
        amount = "all"
    else:
        amount = f"{zeros:,} of the {total:,} values"
    return self.finding(
        f"Quantization rounds {amount} of the output “{output.name}” to 0",
        "warning",
        help=advice,
        symptom=output.step and Place.at(output.step, output),
        origin=Place.at(step),
        cause=tuple(cause),
        routes=(found.route,),
    )
