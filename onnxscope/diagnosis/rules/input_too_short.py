"""An axis is too short for a convolution's or a pooling's window.

Each unpadded or strided layer shortens the axis. Pooling turns an axis that is too short into an empty
tensor, and Conv refuses it, so in that case no empty tensor ever exists.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.zeros import ZeroFault
from onnxscope.diagnosis.wording import zeros
from onnxscope.provenance.solve import advise


def _advice(evidence: Evidence, fault: ZeroFault) -> str:
    least = zeros.least_needed(evidence, fault)
    keep = advise(evidence.provenance, [fault.link], lambda size: size >= least, (1,))
    return (
        keep
        and f"pad the input: to get past this node, {keep}; onnxscope.sweep finds what the whole model needs"
    )


@rule(
    "zero-dim",
    "pad the input to the shortest length that the layers accept",
    "05-sizes-that-do-not-fit.ipynb",
)
def word(self: Rule, evidence: Evidence, fault: ZeroFault) -> Finding:
    return zeros.finding(self, evidence, fault, _advice(evidence, fault))
