"""A -1 in a Reshape absorbs elements that belong on another axis.

Reshape cannot fail while a -1 can take up the difference. If another entry of the target is wrong, often a
batch size that tracing froze, the surplus lands in the -1 and only a later node notices.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.mismatches import Mismatch
from onnxscope.diagnosis.wording import mismatches


def _advice(evidence: Evidence, mismatch: Mismatch) -> str:
    leading = mismatch.origin and mismatch.origin.at == 0
    return (
        "the other entries of the target suit one input size only: feed that size, or compute them "
        "from x.shape"
        if leading
        else ""
    )


@rule(
    "shape-mismatch",
    "name the size that must not change, and use -1 or x.shape[0] for the batch; do not pass sizes "
    "through int()",
    "04-frozen-by-tracing.ipynb",
)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    return mismatches.finding(self, evidence, mismatch, _advice(evidence, mismatch))
