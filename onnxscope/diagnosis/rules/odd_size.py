"""A size was rounded on one path through the graph, and not on the other.

Halving 11 gives 5 or 6, and doubling that gives 10 or 12. So in a U-Net, the result no longer fits the skip
connection, which still has 11. The same happens when an integer division drops a remainder on its way to
the target shape of a Reshape.
"""

from dataclasses import replace

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import mismatches
from onnxscope.diagnosis.families.mismatches import Mismatch
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule(
    "shape-mismatch",
    "pad the input so that no stride leaves a remainder, or resize to the other tensor's size in the model",
    "05-sizes-that-do-not-fit.ipynb",
)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    finding = mismatches.finding(self, evidence, mismatch)
    is_division = finding.origin and finding.origin.op == "Div"
    return replace(finding, lesson="10-which-sizes-work.ipynb") if is_division else finding
