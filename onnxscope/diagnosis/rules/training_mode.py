"""The model was exported in training mode.

A BatchNormalization then ignores the mean and the variance that it learned, and uses those of the current
batch. So the result for one sample depends on the other samples. A Dropout sets elements to zero at random,
unless the runtime's optimizer removes it.

Four cases are assumed to be intended, and are not reported: the mode comes from an input, the dropout
ratio is 0, the layer keeps no running statistics, or it normalizes weights and no input.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Step, Value


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """All such nodes are one symptom, since one call of `eval()` was missing."""
    ran = [step for step in evidence.steps_of("BatchNormalization Dropout") if step.outputs]
    training = [step for step in ran if _drops(evidence, step) or _ignores_statistics(evidence, step)]
    harmful = {step.spec: step for step in training if step.outputs[0] in evidence.reaching_outputs}
    if harmful:
        yield Symptom("training-mode", list(harmful.values()))


def _drop_ratio(evidence: Evidence, dropout: Step) -> float:
    ratio = dropout.operands[1]
    return float(evidence.provenance.read(ratio).item()) if ratio else 0.5


def _drops(evidence: Evidence, step: Step) -> bool:
    """A mode that is fed is the caller's choice."""
    mode = step.operands[2] if step.op == "Dropout" and len(step.operands) > 2 else None
    if mode is None or not evidence.provenance.read(mode).any():
        return False
    return _drop_ratio(evidence, step) > 0 and not _is_fed(evidence, mode)


def _ignores_statistics(evidence: Evidence, step: Step) -> bool:
    """Before opset 14, further outputs ask for training.

    A layer that keeps no running statistics is exported in training mode too, and rightly. Its mean is
    computed from the data. So is one that standardizes weights, which no sample has a part in.
    """
    if step.op != "BatchNormalization":
        return False
    trains = step.spec.attribute("training_mode", 0) or len(step.outputs) > 1
    return bool(trains) and _is_fed(evidence, step.inputs[0]) and not _is_fed(evidence, step.inputs[3])


def _is_fed(evidence: Evidence, value: Value) -> bool:
    return bool(evidence.provenance.feeds_behind([Ref("data", value)]))


def _effect(evidence: Evidence, step: Step) -> str:
    if step.op == "Dropout":
        share = words.number(round(100 * _drop_ratio(evidence, step), 3))
        return f"{step.title}: it zeroes {share}% of its input at random, unless an optimizer removes it"
    return f"{step.title}: it uses the mean and variance of this batch, not those that it learned"


@rule(
    "other",
    "unless this is meant, as in Monte Carlo dropout, call model.eval() before exporting, and pass "
    "training=self.training to F.dropout",
)
def word(self: Rule, evidence: Evidence, steps: list[Step]) -> Finding:
    first, *others = places = [Place.at(step) for step in steps]
    one_of_each: dict[str, Step] = {}
    for step in steps:
        one_of_each.setdefault(step.op, step)
    titles = words.listing([place.title for place in places], 3)
    return self.finding(
        f"{titles} {'are' if others else 'is'} in training mode",
        "warning",
        place=first,
        other_origins=tuple(others),
        cause=tuple(_effect(evidence, step) for step in one_of_each.values()),
    )
