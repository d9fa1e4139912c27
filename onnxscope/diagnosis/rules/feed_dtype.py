"""An input has a different dtype than the model declares.

ONNX never converts types by itself, and the runtime's message does not say which input it means. The usual
cause is that NumPy makes float64 arrays by default, while most models take float32. If a cast keeps the
values, onnxscope casts the input and goes on to look for further faults.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.feeds import BadFeeds
from onnxscope.diagnosis.wording import feeds


@rule("bad-feed", "cast the feed to the declared dtype")
def word(self: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    return feeds.finding(self, evidence, bad)
