"""The whole model behaves differently from its nodes, for a reason that no other rule explains.

A runtime checks some things only when it loads a whole model: node names, the types of its outputs, and the
branches that this run does not take. Its message is given as it is. Outputs that differ from the stepped ones
are a note where rounding can explain it: a whole run fuses nodes and carries float16 as float32, and a graph
that rounds, sorts or quantizes amplifies the last bit.
"""

from collections.abc import Iterator

from onnxscope import words
from onnxscope.diagnosis import fidelity
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


def _is_explained(evidence: Evidence) -> bool:
    """Whether a failed step or a bad feed is what the plain run stumbled on."""
    assert evidence.plain
    if evidence.plain_explained or fidelity.lowest_bad_level(evidence.trace, evidence.reruns):
        return True
    if evidence.plain.stage != "compile" or not evidence.trace.backend.is_onnxruntime:
        return bool(
            evidence.failures or any(fault.problem != "dimension" for fault in evidence.trace.feeds.faults)
        )
    blamed = evidence.blamed and evidence.blamed.step
    about_shapes = "ShapeInference" in evidence.plain.message or "TypeInference" in evidence.plain.message
    return any(step is blamed or step.stage == "compile" or about_shapes for step in evidence.failures)


@rule("load-error", "correct what the message names; onnx.checker.check_model may say more")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    plain = evidence.plain
    if plain and plain.failed and not _is_explained(evidence):
        verb = {"compile": "does not load the model", "crash": "dies on the whole model"}.get(
            plain.stage, "fails on the whole model"
        )
        complete, unseen = evidence.trace.complete, "record to the end, since the cause may lie further on"
        doubled = "two nodes with same node name" in plain.message
        yield self.finding(
            f"{evidence.runtime} {verb}: {words.shorten(evidence.refusal, 400)}",
            kind=self.kind if plain.stage == "compile" else "other",
            help="give each node a name of its own, or none" if doubled else "" if complete else unseen,
            symptom=evidence.blamed,
            origin=evidence.blamed,
            also=()
            if evidence.failures or not complete
            else ("every node that this run reaches works by itself",),
        )
    elif (
        plain
        and not plain.failed
        and not evidence.explained
        and not fidelity.lowest_bad_level(evidence.trace, evidence.reruns)
        and (differs := fidelity.difference(evidence.trace, plain))
    ):
        yield self.finding(
            f"A plain run gives other results than stepping: {differs}",
            "note" if fidelity.is_finite(plain) else "warning",
            kind="portability",
            help="the values shown are the stepped ones; the model is sensitive to rounding",
        )
