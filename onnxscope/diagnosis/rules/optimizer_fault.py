"""The model goes wrong only when ONNX Runtime optimizes it.

Every node works by itself, and so does the whole model without optimizations. The finding names the lowest
level that shows the fault. Outputs that only drift apart are a note where the graph rounds, sorts or
quantizes, because those amplify the last bit.
"""

from collections.abc import Iterator

from onnxscope import words
from onnxscope.diagnosis import fidelity, numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule

_AMPLIFYING = """ArgMax ArgMin Atan Ceil DynamicQuantizeLinear Floor Greater Less NonMaxSuppression
    QuantizeLinear Round Sign Sin TopK com.microsoft::MatMulNBits"""


@rule("optimizer", "lower SessionOptions.graph_optimization_level, and report the model to ONNX Runtime")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    trace, plain = evidence.trace, evidence.plain
    level = fidelity.lowest_bad_level(trace, evidence.reruns)
    if not (plain and level) or (evidence.shared(numerics.non_finite_outputs) and not plain.failed):
        return
    what = (
        f"fails: {words.shorten(evidence.refusal, 300)}"
        if plain.failed
        else f"is wrong: {fidelity.difference(trace, plain)}"
    )
    drift = not plain.failed and fidelity.is_finite(plain) and evidence.steps_of(_AMPLIFYING)
    levels = ["ORT_DISABLE_ALL", *fidelity.LEVELS.values()]
    yield self.finding(
        f"From {level} up, the run {what.replace('is wrong', 'gives other results') if drift else what}",
        "note" if drift else "error",
        help=f"set SessionOptions.graph_optimization_level to {levels[levels.index(level) - 1]}"
        + ("" if drift else ", and report the model to ONNX Runtime"),
        symptom=evidence.blamed,
        origin=evidence.blamed,
        also=("the values shown are stepped, without optimizations",),
    )
