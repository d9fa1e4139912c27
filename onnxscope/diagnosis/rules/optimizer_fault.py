"""The model goes wrong only when ONNX Runtime optimizes it.

ONNX Runtime rewrites a graph when it loads it, for example by fusing nodes. Here every node works by
itself, and so does the whole model without those optimizations. The finding names the lowest optimization
level that shows the fault. If the numbers are wrong and there is no error, onnxscope makes further runs to
find the first node whose result changes.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.base.claims import Claim, observed, possible
from onnxscope.comparing import fidelity
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.trace.steps import Step

_FLOAT16 = "in float16, a scale that is folded into weights or moved can overflow; float32 has room for it"


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """NaN or Inf that stepping shows too are not put down to the optimizer."""
    plain, level = evidence.plain, evidence.lowest_bad_level
    if plain and level and (plain.failed or not evidence.non_finite):
        place = evidence.first_changed or (evidence.blamed and evidence.blamed.step)
        yield Symptom("optimizer-fault", level, (place,), explains_plain_run=True)


def _cause(evidence: Evidence, step: Step) -> Iterator[Claim]:
    first = f"{step.title}: its result is the first that the optimizations change"
    yield observed(first, evidence.plain, *evidence.reruns.values())
    if feeding := [value.step.title for value in step.inputs if value.step and not value.is_literal]:
        others = words.listing(list(dict.fromkeys(feeding)))
        yield possible(f"the runtime rewrites it, perhaps together with {others}")
    if any(value.type == "tensor(float16)" for value in step.outputs):
        yield possible(_FLOAT16)


@rule("optimizer", "lower SessionOptions.graph_optimization_level, and report the model to ONNX Runtime")
def word(self: Rule, evidence: Evidence, level: str) -> Finding:
    plain, changed = evidence.plain, evidence.first_changed
    assert plain
    if plain.failed:
        what = f"fails: {words.shorten(plain.message, 300)}"
    else:
        what = f"is wrong: {fidelity.difference(evidence.trace, plain)}"
    levels = ["ORT_DISABLE_ALL", *fidelity.LEVELS.values()]
    lower = levels[levels.index(level) - 1]
    place = Place.at(changed) if changed else evidence.blamed
    return self.finding(
        f"From {level} up, the run {what}",
        help=f"set SessionOptions.graph_optimization_level to {lower}, and report the model to ONNX Runtime",
        place=place,
        cause=_cause(evidence, changed) if changed else (),
        also=("the values shown are stepped, without optimizations",),
    )
