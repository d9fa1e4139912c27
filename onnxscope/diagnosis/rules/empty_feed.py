"""An input is empty or holds a size of 0, and that leads to a fault.

No node is to blame. The batch, the text or the list was already empty when the model got it, or an input
that holds a size was 0. An empty input that does no harm, such as a decoder's cache in the first call, is
not reported.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import zeros
from onnxscope.diagnosis.families.zeros import ZeroFault
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


def _advice(fault: ZeroFault) -> str:
    ref = fault.trail and fault.trail.origin
    if ref and ref.kind == "element":
        return f"if {ref.name} can really have this value, handle that case before you call the model"
    return f"do not call the model when axis {ref.at} of {ref.value.name} is empty" if ref else ""


@rule(
    "bad-feed", "skip empty inputs before calling the model", "03-empty-tensors.ipynb", complaint="too short"
)
def word(self: Rule, evidence: Evidence, fault: ZeroFault) -> Finding:
    return zeros.finding(self, evidence, fault, _advice(fault))
