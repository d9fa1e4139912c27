"""A feed has another dtype than the model declares.

ONNX never converts types by itself, and the runtime's message does not say which feed it means. NumPy makes
float64 by default, where models take float32. If the cast keeps the values, stepping goes on with it.
"""

from collections.abc import Iterator

from onnxscope.diagnosis import feed_findings
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("bad-feed", "cast the feed to the declared dtype")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    return feed_findings.findings(self, evidence, "dtype")
