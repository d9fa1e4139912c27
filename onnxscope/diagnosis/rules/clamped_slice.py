"""A Slice was asked for more than there is, and silently gave less.

`table[:length]` stops at the end of the table. The typical case is a text that is longer than the table of
positions: the Add that joins the two fails, and the Slice is the cause.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.mismatches import Mismatch
from onnxscope.diagnosis.wording import mismatches
from onnxscope.provenance.solve import advise


def _advice(evidence: Evidence, mismatch: Mismatch) -> str:
    assert mismatch.origin
    link = evidence.provenance.link(mismatch.origin)
    end = dict(link.named).get("end")
    if not (end and link.before and end.number > link.before.number):
        return ""
    keep = advise(evidence.provenance, [end, link.before], lambda last, length: last <= length)
    return keep and f"{keep}, or make what is sliced long enough in the model"


@rule(
    "shape-mismatch",
    "keep the slice inside its axis: pad what is sliced, or shorten what asks for it",
    "06-tables-and-loops.ipynb",
)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    return mismatches.finding(self, evidence, mismatch, _advice(evidence, mismatch))
