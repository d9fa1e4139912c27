"""Your call raised, and a plain run of the same model on the same inputs finishes.

So the cause lies in something that differs between the two. A session does not give back its added
initializers, its disabled optimizers or most of its configuration entries, and the call may have had
`RunOptions`. The failure may also not come every time. Nothing is blamed, because nothing more has been seen.
"""

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("other", "make the call again without its SessionOptions and RunOptions, then add them back one by one")
def word(self: Rule, evidence: Evidence, raised: str) -> Finding:
    return self.finding(
        "Your call raised, but a plain run here finishes, so the cause has not been found",
        "warning",
        cause=(f"the call said: {words.shorten(raised, 300)}",),
        also=("RunOptions, and the options that a session does not give back, are dropped here",),
    )
