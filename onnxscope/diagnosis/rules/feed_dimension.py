"""One named dimension has two sizes in the feeds.

The name promises that the axes are equal, as for tokens and their mask. ONNX Runtime does not check it, and
fails later where the two meet. If they never clash, this is only a note.
"""

from collections.abc import Iterator

from onnxscope.diagnosis import feed_findings
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("bad-feed", "give the dimension one size in every input")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    return feed_findings.findings(self, evidence, "dimension")
