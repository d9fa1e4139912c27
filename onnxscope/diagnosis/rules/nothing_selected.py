"""A filter keeps nothing, and the empty result does harm.

`x[scores > 0.5]` is exported as NonZero and a Gather, so the data decides a length, and it may be 0. Compress
and NonMaxSuppression are alike. An empty output may be the right answer, such as no detections; a later TopK,
Reshape or reduction that assumes at least one row is a fault.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.zeros import ZeroFault
from onnxscope.diagnosis.wording import zeros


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
