"""The model goes wrong only when ONNX Runtime optimizes it.

Every node works by itself, and so does the whole model without optimizations. The finding names the lowest
level that shows the fault. If the numbers are wrong and there is no error, further runs find the first node
whose result changes.
"""

from collections.abc import Iterator

from onnxscope import words
from onnxscope.diagnosis import fidelity, numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step


def _cause(step: Step) -> Iterator[str]:
    yield f"{step.title}: its result is the first that the optimizations change"
    if feeding := [value.step.title for value in step.inputs if value.step and not value.is_literal]:
        yield f"the runtime rewrites it, perhaps together with {words.listing(list(dict.fromkeys(feeding)))}"
    if any(value.type == "tensor(float16)" for value in step.outputs):
        yield "in float16, a scale that is folded into weights or moved can overflow; float32 has room for it"


@rule("optimizer", "lower SessionOptions.graph_optimization_level, and report the model to ONNX Runtime")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    trace, plain = evidence.trace, evidence.plain
    level = fidelity.lowest_bad_level(trace, evidence.reruns)
    if not (plain and level) or (evidence.shared(numerics.non_finite_outputs) and not plain.failed):
        return
    wrong = f"is wrong: {fidelity.difference(trace, plain)}"
    what = f"fails: {words.shorten(evidence.refusal, 300)}" if plain.failed else wrong
    levels = ["ORT_DISABLE_ALL", *fidelity.LEVELS.values()]
    lower = levels[levels.index(level) - 1]
    place = Place.at(evidence.spoiled) if evidence.spoiled else evidence.blamed
    yield self.finding(
        f"From {level} up, the run {what}",
        help=f"set SessionOptions.graph_optimization_level to {lower}, and report the model to ONNX Runtime",
        symptom=place,
        origin=place,
        cause=tuple(_cause(evidence.spoiled)) if evidence.spoiled else (),
        also=("the values shown are stepped, without optimizations",),
    )
