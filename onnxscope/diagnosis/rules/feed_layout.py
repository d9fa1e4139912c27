"""A feed has the right sizes in the wrong order.

Image libraries give height, width and channels, and PyTorch models take channels first. Stepping goes on with
the transpose that fits.
"""

from collections.abc import Iterator

from onnxscope.diagnosis import feed_findings
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("bad-feed", "transpose the feed")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    return feed_findings.findings(self, evidence, "layout")
