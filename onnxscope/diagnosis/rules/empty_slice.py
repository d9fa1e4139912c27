"""A Slice selects nothing, and the empty tensor does harm.

Slice never fails. A negative bound counts from the end, a bound beyond the axis is cut to it, and a start at
or after the end gives length 0. With `x[4 * p : 4 * p + 61]` and p = -12, the start lands near the far end
while the end stays at 13. The nodes that follow pass the empty tensor on until one refuses it.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.zeros import ZeroFault
from onnxscope.diagnosis.wording import zeros
from onnxscope.provenance import story
from onnxscope.provenance.solve import advise


def _advice(evidence: Evidence, fault: ZeroFault) -> str:
    bounds, size = dict(fault.link.named), fault.link.before
    if not size or fault.op != "Slice":
        return "make the axis long enough for every part, or compute the parts from its length"
    start, end = bounds.get("start"), bounds.get("end")
    if not evidence.provenance.feeds_behind(
        [ref for bound in (size, *bounds.values()) for ref in bound.operands]
    ):
        return "it is empty for every input: correct its bounds, which a converter may have cut to 32 bits"

    least = zeros.least_needed(evidence, fault)

    def selects(length: int, *given: int) -> bool:
        named = dict(zip(bounds, map(int, given), strict=True))
        wraps = start and end and start.number < 0 <= end.number and named["start"] < 0
        return not wraps and len(range(int(length))[named.get("start") : named.get("end")]) >= least

    keep = advise(evidence.provenance, [size, *bounds.values()], selects)
    if end and end.number == 0 and (not keep or story.spell(evidence.provenance, end)[0].startswith("-1 ×")):
        return (
            "an end of 0 means the beginning: write x[:length - n] in place of x[:-n], or keep the end "
            "above 0"
        )
    leaves = [leaf for bound in bounds.values() for leaf in story.spell(evidence.provenance, bound)[1]]
    if not keep and any(leaf.value.role == "counter" for leaf in leaves):
        return (
            f"{story.late_iteration(fault.origin) or 'it is empty from the start'}: correct the trip "
            "count, or skip an empty part"
        )
    if evidence.provenance.feeds_behind([ref for ref in leaves if ref.kind == "element"]):
        return keep and f"{keep}, or clamp the bounds in the model"
    return keep and f"{keep}, or make the model handle such a size"


@rule(
    "zero-dim",
    "keep the start before the end and inside the axis, or clamp the bounds in the model",
    "01-empty-crop.ipynb",
)
def word(self: Rule, evidence: Evidence, fault: ZeroFault) -> Finding:
    return zeros.finding(self, evidence, fault, _advice(evidence, fault))
