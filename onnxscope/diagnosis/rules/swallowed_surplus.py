"""The -1 in a Reshape takes up elements that belong on another axis.

A -1 in the target shape stands for whatever is left, so the Reshape succeeds even if another entry of the
target is wrong. That entry is often a batch size that the export froze. With the target `[1, -1]`, a batch
of three becomes one row that is three times too long, and only a later node notices.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import frozen, mismatches
from onnxscope.diagnosis.families.mismatches import Mismatch
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule

_LEADING = "the other entries of the target suit one input size only: compute them from the input's shape"


@rule(
    "shape-mismatch",
    "in the target, name the size that must not change, and take the batch from the input's shape",
    frozen.LESSON,
)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    advice = _LEADING if mismatch.origin and mismatch.origin.at == 0 else ""
    lesson = frozen.LESSON if frozen.lesson(evidence) else ""
    return mismatches.finding(self, evidence, mismatch, help=advice, lesson=lesson)
