"""One size in a node is wrong, such as the number of heads in a Reshape's target, or a stride.

It is found in the same way as `wrong-axes`: the origin is the node whose one small edit was seen to mend
the model.
"""

from dataclasses import replace

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.rules.wrong_axes import Mended, finding


@rule("shape-mismatch", "correct that size where the file was made, or apply the fix and verify its numbers")
def word(self: Rule, evidence: Evidence, mended: Mended) -> Finding:
    first, found = mended.first, finding(self, mended)
    if (
        first.rule != "frozen-size"
        or "-1" not in mended.as_it_would_be
        or not (first.origin and found.origin and found.origin.spec is first.origin.spec)
    ):
        return found
    return replace(first, advice=(*found.advice, *first.advice), also=found.also)  # a -1 only frees it
