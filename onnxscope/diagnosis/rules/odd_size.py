"""A size was rounded on one path and not on the other.

Halving 11 gives 5 or 6, and doubling that gives 10 or 12, so a skip connection no longer fits. The same
happens when an integer division drops a remainder on the way to a Reshape.
"""

import math

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.mismatches import Mismatch
from onnxscope.diagnosis.wording import mismatches


def _advice(evidence: Evidence, mismatch: Mismatch) -> str:
    provenance = evidence.provenance
    formula = next(iter(mismatches.formulas(provenance, mismatch)), None)
    if formula is None:
        return ""

    agree = mismatch.conflict.holds
    links = [provenance.link(ref) for ref in mismatch.side.ways]
    period = int(math.prod(part.args[1].number for link in links for part in link.parts() if part.op == "/"))
    below = formula.given // max(period, 1) * period
    fitting = [size for size in (below, below + period) if formula.holds(agree, size)]
    remedy = "or crop or resize to the other tensor's size in the model"
    if period > 1 and fitting and formula.holds(agree, below + 2 * period):
        return (
            f"make {formula.name} a multiple of {period}, such as {' or '.join(map(str, fitting))}, {remedy}"
        )
    nearest = [
        str(size) for size in (formula.nearest(agree, -1), formula.nearest(agree, 1)) if size is not None
    ]
    return (
        f"this node accepts {' or '.join(nearest)} for {formula.name}; pad the input, {remedy}"
        if nearest
        else ""
    )


@rule(
    "shape-mismatch",
    "pad the input to a multiple of the total stride, or resize to the other tensor's size",
    "05-sizes-that-do-not-fit.ipynb",
)
def word(self: Rule, evidence: Evidence, mismatch: Mismatch) -> Finding:
    return mismatches.finding(self, evidence, mismatch, _advice(evidence, mismatch))
