"""A filter keeps no elements, and the empty result leads to a fault.

`x[scores > 0.5]` is exported as a NonZero and a Gather. The data decides the length of the result, and that
length can be 0. The same is true of Compress and NonMaxSuppression. An empty output may be the right
answer, as when a detector finds nothing. It is a fault if a later TopK, Reshape or reduction assumes that
there is at least one row.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import zeros
from onnxscope.diagnosis.families.zeros import ZeroFault
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


def _advice(evidence: Evidence, fault: ZeroFault) -> str:
    if fault.symptom and (fault.symptom.error or not all(value.is_empty for value in fault.symptom.outputs)):
        return (
            "handle the case that nothing passes: pad with one dummy row, mask instead of selecting, or "
            "lower the threshold"
        )
    return (
        "if something should have passed, check the inputs' scaling and the threshold; if not, expect "
        "empty outputs"
    )


@rule("zero-dim", "handle the case that nothing passes the filter", "03-empty-tensors.ipynb")
def word(self: Rule, evidence: Evidence, fault: ZeroFault) -> Finding:
    return zeros.finding(self, evidence, fault, _advice(evidence, fault))
