"""A feed has another rank or size than the model declares.

An axis that was not marked as dynamic at export keeps the size of the example. A batch axis that is missing
or doubled is repaired; any other feed is stepped as it is, which shows whether the graph could take it.
"""

from collections.abc import Iterator

from onnxscope.diagnosis import feed_findings
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("bad-feed", "feed the declared shape, or export again with dynamic axes")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    return feed_findings.findings(self, evidence, "rank", "shape")
