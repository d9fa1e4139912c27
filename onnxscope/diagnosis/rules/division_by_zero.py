"""An integer is divided by 0.

A float would become Inf, but an integer division fails. The origin is the node that computed the divisor,
typically `count - 1` for a count of 1, or the length of something empty.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.zeros import ZeroFault
from onnxscope.diagnosis.wording import zeros
from onnxscope.provenance.solve import advise


def _advice(evidence: Evidence, fault: ZeroFault) -> str:
    assert fault.conflict
    keep = advise(evidence.provenance, [fault.conflict.left], lambda divisor: divisor > 0)
    return keep and f"{keep}, or clamp the divisor to at least 1 in the model"


@rule("other", "clamp the divisor to at least 1")
def word(self: Rule, evidence: Evidence, fault: ZeroFault) -> Finding:
    return zeros.finding(self, evidence, fault, _advice(evidence, fault))
