"""A feed names no input of the model.

ONNX Runtime refuses names that it does not know. Often the argument exists in the PyTorch code but is never
read, so the exporter dropped it; or a tokenizer returns more than the model takes.
"""

from collections.abc import Iterator

from onnxscope.diagnosis import feed_findings
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("bad-feed", "leave the feed out")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    return feed_findings.findings(self, evidence, "extra")
