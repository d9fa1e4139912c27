"""Quantization rounds an output, or a whole part of one, to 0.

A quantized tensor can hold only whole multiples of one number, its scale. If a Concat joins box coordinates
in pixels with scores below 1, the coordinates decide the scale, and every score becomes 0. A scale that was
calibrated on much larger data does the same to a whole tensor. Probabilities that are merely low, under a
scale that suits them, are not reported.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.walks import reached, way_from, ways_back
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.passing import CASTING, PICKING, REARRANGING
from onnxscope.trace.steps import Step, Value

_QUANTIZERS = "QuantizeLinear com.microsoft::QuantizeLinear com.microsoft::QLinearConcat"
_MOVING = REARRANGING | CASTING
_CONVERTING = ("QuantizeLinear", "DequantizeLinear")
_PROBABILITIES = ("HardSigmoid", "Sigmoid", "Softmax", "QLinearSigmoid", "QLinearSoftmax")
_FEWEST_LEVELS = 16  # with more levels than this over a part's range, zeros only mean that it is low
_FEWEST_ELEMENTS = 4  # where the range is unknown, fewer may be near 0 by chance


@dataclass(frozen=True)
class Part:
    """A tensor that is quantized, by itself or together with others."""

    value: Value
    largest: float  # magnitude, in this run
    span: float | None  # the width of the range that it can have, if the graph shows that


@dataclass(frozen=True)
class RoundedAway:
    step: Step
    scale: float
    lost: Part
    widest: Part
    route: tuple[Value, ...]  # from the step's result to an output


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    steps = [step for step in evidence.steps_of(_QUANTIZERS) if step.outputs]
    outputs = filter(None, evidence.trace.results if steps else ())
    towards = ways_back(outputs, lambda value: _shown_in(evidence, value))
    for step in steps:
        result = step.outputs[0]
        if result not in towards or tensors.is_float(result.content.element) or result.is_empty:
            continue
        scale = float(evidence.provenance.read(step.inputs[0 if step.op == "QLinearConcat" else 1]).min())
        parts = _parts(evidence, step)
        if lost := next((part for part in parts if _is_lost(evidence, part, scale)), None):
            widest = max(parts, key=lambda part: part.largest)
            route = tuple(way_from(result, towards))
            yield Symptom("rounded-to-zero", RoundedAway(step, scale, lost, widest, route))


def _shown_in(evidence: Evidence, value: Value) -> tuple[Value, ...]:
    """The operands whose zeros stand in a value."""
    step = value.step
    if value.sources or step is None:
        return value.sources
    if step.op in ("Concat", "QLinearConcat"):
        return step.inputs
    if step.op in (*_MOVING, *_CONVERTING):
        return step.inputs[:1]
    if not _is_all_zeros(evidence, value):
        return ()
    if step.op in PICKING:
        return step.inputs[:1]
    return tuple(operand for operand in step.inputs if _is_all_zeros(evidence, operand))


def _is_all_zeros(evidence: Evidence, value: Value) -> bool:
    return not value.is_literal and evidence.trace.summary(value) == (0, 0, 0, 0, 0)


def _parts(evidence: Evidence, step: Step) -> list[Part]:
    """What the step gives one scale. Constants are left out."""
    if step.op == "QLinearConcat":
        triples = [step.inputs[at : at + 3] for at in range(2, len(step.inputs), 3)]
        return [_quantized_part(evidence, *triple) for triple in triples if not triple[0].is_literal]
    parts = []
    for value in reached(step.inputs[:1], _pieces):
        maker = value.step
        if not (
            _pieces(value) or value.is_literal or (maker and maker.inputs and maker.inputs[0].is_literal)
        ):
            low, high = evidence.trace.summary(value)[:2]
            parts.append(Part(value, max(abs(low or 0), abs(high or 0)), _span(evidence, value)))
    return parts


def _pieces(value: Value) -> tuple[Value, ...]:
    if value.step and value.step.op == "Concat":
        return value.step.inputs
    return value.step.inputs[:1] if value.step and value.step.op in _MOVING else ()


def _quantized_part(evidence: Evidence, value: Value, scale: Value, zero: Value) -> Part:
    read = evidence.provenance.read
    steps = np.abs(read(value).astype(np.int32) - read(zero).item()).max(initial=0)
    return Part(value, float(steps * read(scale).item()), _range_of(evidence, value, scale))


def _span(evidence: Evidence, value: Value) -> float | None:
    maker = value.step
    if maker and maker.op == "DequantizeLinear":
        return _range_of(evidence, *maker.inputs[:2])
    return 1.0 if maker and maker.op in _PROBABILITIES else None


def _range_of(evidence: Evidence, quantized: Value, scale: Value) -> float:
    levels = 2 ** tensors.bits_of(quantized.content.element) - 1
    return float(levels * evidence.provenance.read(scale).max())


def _is_lost(evidence: Evidence, part: Part, scale: float) -> bool:
    """Whether every element rounds to 0, and the scale is to blame rather than a quiet input."""
    if not 0 < part.largest < scale / 2:
        return False
    if part.span is not None:
        return part.span < _FEWEST_LEVELS * scale
    return part.value.content.count >= _FEWEST_ELEMENTS and not evidence.trace.feeds.generated


def _name(part: Part) -> str:
    """By the input or the node that it comes from, since the quantizer's own names say little."""
    value = part.value
    while value.step and value.step.op in _CONVERTING:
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
        cause=cause,
        routes=(found.route,),
    )
