"""A weight or another constant holds NaN, and that decides the outputs.

No input can avoid it. A scale of NaN comes from a quantizer that saw NaN or no data in calibration, and
NaN in a weight from a training run that diverged. The outputs need not show it: a QuantizeLinear, a Relu or
a comparison turns NaN into numbers that look plausible.

A NaN that the model only chooses, tests or uses as a marker for missing values is not reported here.
"""

from collections.abc import Iterator
from itertools import pairwise

from onnxscope.base import words
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model import passing
from onnxscope.trace.steps import Step, Value

# The operators that may compute something plausible from a NaN.
_SWALLOWING = (
    f"{numerics.HIDING_NAN} QuantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul Relu Clip Max Min "
    "MaxPool GlobalMaxPool ReduceMax ReduceMin HardSigmoid ThresholdedRelu Sign Sigmoid Tanh "
    "com.microsoft::QuantizeLinear com.microsoft::QLinearAdd com.microsoft::QLinearMul com.microsoft::QGemm "
    "com.microsoft::QLinearSigmoid com.microsoft::QLinearSoftmax com.microsoft::QLinearConcat "
    "com.microsoft::QLinearGlobalAveragePool com.microsoft::QLinearAveragePool"
)
_MARKING = ("Where", "Pad", "ScatterND", "ScatterElements")  # how a model puts NaN somewhere on purpose
_CALIBRATE = "calibrate again, on data without NaN that reaches every quantizer, and export the new scales"
_MOST_LISTED = 6

Ways = dict[Value, list[Value]]  # from each constant to where its NaN shows or is swallowed


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    trace, ways, steps = evidence.trace, Ways(), []
    for output in (value for value in trace.results if value and not value.is_literal):
        if found := _from_constants(evidence, output):
            ways = found | ways
            steps.append(output.step)
    for step in evidence.steps_of(_SWALLOWING):
        if not step.outputs or _has_nan(evidence, step.outputs[0]):
            continue
        found = {
            birth: way for value in step.inputs for birth, way in _from_constants(evidence, value).items()
        }
        if found and step.outputs[0] in evidence.reaching_outputs:
            ways = {constant: [*way, step.outputs[0]] for constant, way in found.items()} | ways
            steps.append(step)
    if ways:
        yield Symptom("nan-constant", dict(sorted(ways.items(), key=lambda way: way[1][-1].at)), tuple(steps))


def _has_nan(evidence: Evidence, value: Value) -> bool:
    return numerics.holds_floats(value) and bool(evidence.trace.summary(value).nan)


def _from_constants(evidence: Evidence, value: Value) -> Ways:
    ways = numerics.ways_from_births(evidence.trace, value) if _has_nan(evidence, value) else []
    unmeant = (way for way in ways if not any(each.step and each.step.op in _MARKING for each in way))
    return {way[0]: way for way in unmeant if way[0].is_literal and _has_nan(evidence, way[0])}


def _reader(way: list[Value]) -> tuple[Step, Value]:
    """The first node that computes with a constant, and the operand as which it gets it."""
    pairs = [(new.step, old) for old, new in pairwise(way) if new.step]
    return next((pair for pair in pairs if pair[0].op not in passing.REARRANGING), pairs[0])


def _is_scale(step: Step, operand: Value) -> bool:
    """A quantizing operator takes no other floats than its data and its scales."""
    is_quantizing = any(part in step.op for part in ("uantizeLinear", "QLinear", "QGemm"))
    return is_quantizing and operand is not step.operands[0]


def _line(evidence: Evidence, way: list[Value]) -> str:
    constant, (step, operand) = way[0], _reader(way)
    count, total = evidence.trace.summary(constant).nan, constant.content.count
    held = "is NaN" if total == 1 else f"has {count:,} NaN among its {total:,} values"
    use = f"takes it as {'a scale' if _is_scale(step, operand) else 'an operand'}"
    return f"the constant {constant.name} {held}, and {step.title} {use}"


@rule("non-finite", lesson="07-nan-and-inf.ipynb")
def word(self: Rule, evidence: Evidence, ways: Ways) -> Finding:
    constants, every = list(ways), list(ways.values())
    spoiled = [value for value in evidence.trace.results if value and _has_nan(evidence, value)]
    if shown := [value.name for value in spoiled if any(way[-1] is value for way in every)]:
        effect = f"which reaches the output {words.listing(shown)}"
    else:
        assert every[0][-1].step
        effect = f"which {every[0][-1].step.title} turns into numbers that mean nothing"
    subject = (
        f"{len(constants):,} constants hold" if constants[1:] else f"The constant {constants[0].name} holds"
    )
    weights = [way[0].name for way in every if not _is_scale(*_reader(way))]
    advice = [_CALIBRATE] if len(weights) < len(every) else []
    if weights:
        advice.append(f"export from a checkpoint that has no NaN in {words.listing(weights)}")
    places = [Place.at(_reader(way)[0]) for way in every]
    more = [f"and {len(every) - _MOST_LISTED:,} more"] if len(every) > _MOST_LISTED else []
    last = every[0][-1]
    return self.finding(
        f"{subject} NaN, {effect}",
        "warning",
        help=advice,
        symptom=last.step and Place.at(last.step, last),
        origin=places[0],
        other_origins=tuple(places[1:]),
        cause=[*(_line(evidence, way) for way in every[:_MOST_LISTED]), *more],
        routes=(tuple(every[0]),),
    )
