"""The file runs on these inputs, and the reference, a PyTorch module or another file, refuses them.

An export drops the module's checks in Python, and some operators of ONNX take what PyTorch's refuse. The file
then gives numbers for inputs that the model was never meant for, and nothing can verify them. It may also be
that the module is not the one that was exported, or takes its arguments in a form that was not found.
"""

from onnxscope.base import words
from onnxscope.comparing.records import Agreement
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import reference
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule

_WRAPPER = "pass the module that was exported, or a wrapper whose forward takes the file's inputs"
_ALONE = "check the reference alone on these inputs to see why, and compare the two on inputs that both take"


@rule("other")
def word(self: Rule, evidence: Evidence, agreement: Agreement) -> Finding:
    refused, slip = agreement.refused, agreement.slip
    assert refused
    call = words.shorten(refused.call, 200)
    if not call:
        where, advice = "", _ALONE
    elif refused.title:
        where = f"{refused.title} raises it, in the call {call}"
        advice = f"if that is not how it is called, {_WRAPPER}" if refused.is_guessed else ""
    else:
        where, advice = f"no call was found that fits the file; the likeliest is {call}", _WRAPPER
    return self.finding(
        f"The file runs, but {agreement.who} refuses these inputs: {refused.said}",
        "warning",
        cause=tuple(filter(None, [where, slip and slip.said])),
        help=slip.help if slip else advice,
        written=reference.written("the error", refused.source),
    )
