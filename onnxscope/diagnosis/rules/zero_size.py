"""A size is computed or given as 0 or less.

Tile, Range, Expand, Resize, Pad and TopK take the size of their result from an operand. That number can
become 0 through an integer division that rounds down, through a subtraction, or because the export froze a
count that was 0 in its example. The result is an empty tensor or an error.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import zeros
from onnxscope.diagnosis.families.zeros import ZeroFault
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


def _advice(evidence: Evidence, fault: ZeroFault) -> str:
    provenance, link = evidence.provenance, fault.link
    behind = provenance.ways(link.operands, lambda term: term.operands)
    if not provenance.feeds_behind(link.sources) and not any(ref.value.role == "counter" for ref in behind):
        return (
            "the size is a constant, so it is wrong for every input: export with an example on which it "
            "is not 0, and keep it a tensor"
        )
    onward = [ref for ref in (fault.trail.path if fault.trail else ()) if ref.kind == "element"]
    vanishing = [term for term in (link, *map(provenance.link, (*behind, *onward))) if term.number == 0]
    if not any(term.effect == "rounded" and term.op in ("floor", "trunc") for term in vanishing):
        return ""
    if any(term.op == "×" for term in vanishing):
        return "in the model, multiply before dividing, so that the size does not round down to 0"
    return "to accept such inputs, make the model round the size up"


@rule("zero-dim", lesson=zeros.RESHAPE_LESSON, complaint="too short")
def word(self: Rule, evidence: Evidence, fault: ZeroFault) -> Finding:
    return zeros.finding(self, evidence, fault, _advice(evidence, fault))
