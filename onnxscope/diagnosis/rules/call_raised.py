"""Your call raised an error, but the same model runs on the same inputs when onnxscope repeats it.

The cause is probably a setting that onnxscope could not copy. A session does not reveal the initializers
that were added to it, the optimizers that were disabled, or most of its configuration entries, and your
call may have had `RunOptions`. It is also possible that the failure does not happen every time. The finding
blames none of these, because none was observed.
"""

from onnxscope.base import words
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
