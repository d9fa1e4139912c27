"""An operand is wrong, and the runtime does not check it.

For example, a quantized embedding returns zeros for a token id beyond its table, and a linear model accepts
too few features. The run finishes, but its numbers are not those that the model was built to give.
"""

from collections.abc import Iterator
from functools import partial

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.failures import Broken, about
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.diagnosis.rules.dropped_dimension import dropped
from onnxscope.operators.unchecked import UNCHECKED
from onnxscope.provenance.running import run_rule


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.steps_of(" ".join(UNCHECKED))):
        call = evidence.provenance.call(step)
        run_rule(step, partial(UNCHECKED[step.spec.kind], call))
        if call.conflicts and not step.error:
            yield Symptom("unchecked-operand", Broken(step, call.conflicts[0]), (step,))


@rule("other", "give the node the operand that the model was built for")
def word(self: Rule, evidence: Evidence, broken: Broken) -> Finding:
    return self.finding(
        f"{broken.step.title} {broken.conflict.text}",
        "warning",
        also=tuple(f"the {found.text}" for found in dropped(evidence) if found.step is broken.step),
        **about(evidence, broken),
    )
