"""A feed has another dtype than the model declares.

ONNX never converts types by itself, and the runtime's message does not say which feed it means. NumPy makes
float64 by default, where models take float32. If the cast keeps the values, stepping goes on with it.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.feeds import BadFeeds
from onnxscope.diagnosis.wording import feeds


@rule("bad-feed", "cast the feed to the declared dtype")
def word(self: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    return feeds.finding(self, evidence, bad)
