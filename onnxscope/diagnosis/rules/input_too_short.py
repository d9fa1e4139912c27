"""An axis is too short for a convolution's or a pooling's window.

Each unpadded or strided layer shortens the axis. Pooling turns an axis that is too short into an empty
tensor, and Conv refuses it, so in that case no empty tensor ever exists.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.zeros import ZeroFault
from onnxscope.diagnosis.wording import zeros


@rule("zero-dim", "pad inputs that are too short for the layers", "05-sizes-that-do-not-fit.ipynb")
def word(self: Rule, evidence: Evidence, fault: ZeroFault) -> Finding:
    return zeros.finding(self, evidence, fault)
