"""Two sizes that must agree do not.

Both are followed back to where they part. The origin is the node after that which changed one of them; if
there is none, it is the failing node, and if both come straight from feeds, the feeds are at fault.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.mismatches import Mismatch, between_feeds
from onnxscope.diagnosis.wording import mismatches
from onnxscope.provenance import story


def _advice(evidence: Evidence, mismatch: Mismatch) -> str:
    provenance = evidence.provenance
    if between_feeds(provenance, mismatch):
        ours, theirs = (
            story.spell(provenance, side.term, through_axes=True)[0]
            for side in (mismatch.side, mismatch.other)
        )
        return f"feed sizes such that {ours} equals {theirs}"
    if works := mismatches.what_works(provenance, mismatch):
        return works
    step = mismatch.origin and mismatch.origin.value.step
    if step and mismatch.effect == "selected":
        return (
            f"the data decides how many {step.node} keeps: compute the other size from that count, or pad "
            "to a fixed one"
        )
    return (
        f"make {step.node} give the size that the other side has, or change the other side in the same way"
        if step
        else ""
    )


@rule(
    "shape-mismatch",
    "change the inputs or the model so that the two sizes agree",
    "05-sizes-that-do-not-fit.ipynb",
)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    return mismatches.finding(self, evidence, mismatch, _advice(evidence, mismatch))
