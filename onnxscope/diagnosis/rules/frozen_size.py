"""A size that is fixed in the model meets one that follows the input.

Tracing turns every Python int into a constant: `int(x.shape[0])`, `len(x)`, or a mask built with NumPy. The
model then works only on inputs of the example's size, even if its axes are declared as dynamic. Weights fix a
size in the same way.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.mismatches import Mismatch
from onnxscope.diagnosis.wording import mismatches


def _advice(evidence: Evidence, mismatch: Mismatch) -> str:
    works = mismatches.what_works(evidence.provenance, mismatch)
    if mismatch.step.op == "Squeeze":
        return "make that axis 1, or remove the squeeze: unlike PyTorch, ONNX refuses any other size"
    fixed = mismatch.other.term.ref and evidence.provenance.root(mismatch.other.term.ref)
    if works and fixed and fixed.kind == "axis" and fixed.value.role == "weight" and not mismatch.origin:
        return f"{works}; for other sizes, the model needs other weights"
    return (
        works and f"{works}; for other sizes, take it from x.shape without int() or len(), and export again"
    )


@rule(
    "shape-mismatch",
    "feed the size that the model was exported with, or compute the size from x.shape without int() or len()",
    "04-frozen-by-tracing.ipynb",
)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    return mismatches.finding(self, evidence, mismatch, _advice(evidence, mismatch))
