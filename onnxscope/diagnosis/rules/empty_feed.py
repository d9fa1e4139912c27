"""A zero that comes in with a feed does harm.

No node is at fault: the batch, the text or the list was empty before the model saw it, or a size was fed as
0. An empty feed that does no harm, such as a cache on the first step, is not reported.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.zeros import ZeroFault
from onnxscope.diagnosis.wording import zeros


def _advice(fault: ZeroFault) -> str:
    ref = fault.trail and fault.trail.origin
    if ref and ref.kind == "element":
        return f"do not call the model with this value of {ref.name}, or clamp it in the model"
    return f"do not call the model when axis {ref.at} of {ref.value.name} is empty" if ref else ""


@rule("bad-feed", "skip empty inputs before calling the model", "03-empty-tensors.ipynb")
def word(self: Rule, evidence: Evidence, fault: ZeroFault) -> Finding:
    return zeros.finding(self, evidence, fault, _advice(fault))
