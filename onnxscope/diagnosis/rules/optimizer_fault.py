"""The model goes wrong only when ONNX Runtime optimizes it.

Every node works by itself, and so does the whole model without optimizations. The finding names the lowest
level that shows the fault.
"""

from collections.abc import Iterator

from onnxscope import words
from onnxscope.diagnosis import fidelity, numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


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
    yield self.finding(
        f"From {level} up, the run {what}",
        help=f"set SessionOptions.graph_optimization_level to {lower}, and report the model to ONNX Runtime",
        symptom=evidence.blamed,
        origin=evidence.blamed,
        also=("the values shown are stepped, without optimizations",),
    )
