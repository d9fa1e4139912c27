"""A size was rounded on one path and not on the other.

Halving 11 gives 5 or 6, and doubling that gives 10 or 12, so a skip connection no longer fits. The same
happens when an integer division drops a remainder on the way to a Reshape.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.mismatches import Mismatch
from onnxscope.diagnosis.wording import mismatches


@rule(
    "shape-mismatch",
    "pad the input so that no stride leaves a remainder, or resize to the other tensor's size in the model",
    "05-sizes-that-do-not-fit.ipynb",
)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    return mismatches.finding(self, evidence, mismatch)
