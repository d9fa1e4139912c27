"""An output differs from PyTorch's, and the file computes it from an input that the module never used.

The two then did not work on the same data, so no layer is blamed. A `forward` with `**kwargs` takes an input
of any name without a complaint, and may ignore it. An input counts as unused if none of PyTorch's operations
leads from it to a result, and the results stay the same with other numbers in it.
"""

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.comparing.records import Agreement
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import reference
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("wrong-numbers")
def word(self: Rule, evidence: Evidence, agreement: Agreement) -> Finding:
    unused = agreement.unused
    assert unused
    names = words.listing(unused.feeds)
    said = f"the file computes it from {names}, which {agreement.who} never used"
    causes = [observed(said, unused, shown="other numbers there change nothing")]
    if unnamed := words.listing([name for name in unused.feeds if name in unused.unnamed]):
        where = f"forward has no parameter for {unnamed}, so that went to its **kwargs"
        advice = f"pass the module that was exported, or a wrapper whose forward takes {unnamed}"
    else:
        where = f"it was called as {unused.call}"
        advice = f"look for a setting or a branch that lets forward skip {names}, and did not in the export"
    return reference.finding(self, agreement, cause=(*causes, where), help=advice, inputs=unused.feeds)
