"""An operand or an attribute is not what its operator requires.

The finding says what the operand or the attribute is, what it must be, and why. Typical causes are a
quantization tool that lays out scales or zero points in its own way, a table with other columns than the
model was fitted on, and an old opset in which the operator accepts less.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.failures import Broken, about, prevents_loading
from onnxscope.diagnosis.finding import Finding, Kind
from onnxscope.diagnosis.rule import Rule, rule

_MOST_OTHERS = 3


def _kind(evidence: Evidence, broken: Broken) -> Kind:
    if broken.step.stage == "compile" or prevents_loading(evidence, broken.step):
        return "load-error"
    ref = broken.conflict.left.ref
    return "shape-mismatch" if ref and ref.kind == "axis" else "other"


@rule("other")
def word(self: Rule, evidence: Evidence, broken: Broken) -> Finding:
    step, text = broken.step, broken.conflict.text
    others = dict.fromkeys(other.text for other in evidence.conflicts(step) if other.text != text)
    return self.finding(
        f"{step.title} {text}",
        kind=_kind(evidence, broken),
        also=tuple(f"it {other}" for other in list(others)[:_MOST_OTHERS]),
        **about(evidence, broken),
    )
