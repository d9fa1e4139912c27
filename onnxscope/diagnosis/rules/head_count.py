"""The number of heads of an attention node does not fit its weights.

The number of heads is an attribute of the node, which the tool that fused the attention had to supply. ONNX
Runtime's transformer optimizer has assumed 12 heads when it was not told otherwise. The fault is in the
file, so no input avoids it.
"""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.decoder import feeds_behind
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.operators.terms import Conflict, multiple
from onnxscope.trace.steps import Step

_ATTRIBUTES = ("num_heads", "q_num_heads", "kv_num_heads")


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        if conflict := _unfit_heads(evidence, step):
            yield Symptom("head-count", (step, conflict), (step,), evidence.refusal == step.error)


def _unfit_heads(evidence: Evidence, step: Step) -> Conflict | None:
    """Features that the attributes cannot divide into heads, whatever is fed."""
    if not (step.spec.attribute("num_heads") or step.spec.attribute("q_num_heads")):
        return None
    for conflict in evidence.conflicts(step)[:1]:
        feeds = feeds_behind(evidence, conflict.left, conflict.right)
        if conflict.holds is multiple and all(map(evidence.provenance.is_fixed, feeds)):
            heads = conflict.right.parts() if conflict.right else ()
            return conflict if any(part.how == "constant" for part in heads) else None
    return None


@rule("load-error", "fuse or export the model again with the number of heads in its configuration")
def word(self: Rule, evidence: Evidence, facts: tuple[Step, Conflict]) -> Finding:
    step, conflict = facts
    given = [f"{name}={step.spec.attribute(name)}" for name in _ATTRIBUTES if step.spec.attribute(name)]
    loads = evidence.plain and evidence.plain.stage != "compile"
    return self.finding(
        f"{step.title} {conflict.text}",
        kind="shape-mismatch" if loads else "load-error",
        place=Place.at(step),
        cause=f"{step.title} has {' and '.join(given)}; the model fixes both numbers, so no input helps",
    )
