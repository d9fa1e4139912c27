"""The model was exported in training mode.

A BatchNormalization then ignores the mean and the variance that it learned, and uses those of the current
batch. So the result for one sample depends on the other samples. A Dropout sets elements to zero at random,
unless the runtime's optimizer removes it.

Three cases are assumed to be intended, and are not reported: the mode comes from an input, the dropout
ratio is 0, or the layer keeps no running statistics.
"""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.training import drop_ratio
from onnxscope.trace.steps import Step


def _effect(evidence: Evidence, step: Step) -> str:
    if step.op == "Dropout":
        share = words.number(round(100 * drop_ratio(evidence, step), 3))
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
        symptom=first,
        origin=first,
        other_origins=tuple(others),
        cause=tuple(_effect(evidence, step) for step in one_of_each.values()),
    )
