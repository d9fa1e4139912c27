"""A Slice selects nothing, and the empty tensor leads to a fault.

A Slice follows Python's rules, and accepts any bounds. A negative bound counts from the end, a bound beyond
the axis is cut to the axis, and a start at or after the end gives a length of 0. Take
`x[4 * p : 4 * p + 61]` with p = -12: the start of -48 lands near the far end, while the end is 13. The
nodes that follow pass the empty tensor on until one of them refuses it, so the error names a later node.
"""

from dataclasses import replace

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import zeros
from onnxscope.diagnosis.families.zeros import ZeroFault
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.operators.terms import Term
from onnxscope.provenance import meaning, story

_ALWAYS_EMPTY = "it is empty for every input: correct its bounds, which a converter may have cut to 32 bits"


def _advice(evidence: Evidence, fault: ZeroFault) -> str:
    provenance, bounds, size = evidence.provenance, dict(fault.link.named), fault.link.before
    if not size or fault.op != "Slice":
        return "to accept such inputs, the model must compute the parts from the length of the axis"
    if not provenance.feeds_behind([ref for bound in (size, *bounds.values()) for ref in bound.operands]):
        return _ALWAYS_EMPTY
    if (end := bounds.get("end")) and end.number == 0 and (advice := _for_an_end_of_0(evidence, end)):
        return advice
    leaves = [leaf for bound in bounds.values() for leaf in story.spell(provenance, bound)[1]]
    if any(leaf.value.role == "counter" for leaf in leaves):
        when = story.late_iteration(fault.origin) or "it is empty from the start"
        return f"{when}: correct the trip count, or skip an empty part"
    return ""


def _for_an_end_of_0(evidence: Evidence, end: Term) -> str:
    meant = end.ref and meaning.of(evidence.provenance, evidence.provenance.root(end.ref))
    if meant and meant.is_about_test:
        return f"the end is {meant.name}: handle the case that there is none"
    if _is_negated(evidence, end):
        return "an end of 0 means the beginning: write x[:length - n] in place of x[:-n]"
    return ""


def _is_negated(evidence: Evidence, end: Term) -> bool:
    """Whether a bound was written as -n, with a product by -1 or a difference from 0."""
    links = map(evidence.provenance.link, evidence.provenance.ways(end.operands, lambda link: link.operands))
    parts = (part for link in links for part in link.parts())
    return any(
        (part.op == "×" and -1 in [arg.number for arg in part.args])
        or (part.op == "-" and part.args[0].number == 0)
        for part in parts
    )


@rule(
    "zero-dim",
    "keep the start before the end and inside the axis, or clamp the bounds in the model",
    "01-empty-crop.ipynb",
    complaint="too short",
)
def word(self: Rule, evidence: Evidence, fault: ZeroFault) -> Finding:
    advice = _advice(evidence, fault)
    finding = zeros.finding(self, evidence, fault, advice)
    return replace(finding, lesson="08-other-runtimes.ipynb") if advice == _ALWAYS_EMPTY else finding
