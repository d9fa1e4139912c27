"""An integer is divided by 0.

A float would become Inf, but an integer division fails. The origin is the node that computed the divisor,
typically `count - 1` for a count of 1, or the length of something empty.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.zeros import ZeroFault
from onnxscope.diagnosis.wording import zeros


@rule("other", "keep the divisor above 0, or clamp it in the model")
def word(self: Rule, evidence: Evidence, fault: ZeroFault) -> Finding:
    return zeros.finding(self, evidence, fault)
