"""A row of a decoder's attention mask is all zeros.

In an attention mask, 1 stands for a token and 0 for padding. The model counts the ones in each row to learn
how long that sequence is, and the GroupQueryAttention operator refuses a sequence that has no tokens.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step


@rule("bad-feed", "put 1 in the mask for each token, cached or new, and 0 only for padding")
def word(self: Rule, evidence: Evidence, facts: tuple[Step, str, int]) -> Finding:
    step, mask, row = facts
    return self.finding(
        f"row {row} of the input {mask} is all zeros, so {step.title} counts no token in it",
        symptom=Place.at(step),
        inputs=(mask,),
    )
