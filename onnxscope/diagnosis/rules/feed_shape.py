"""A feed has another rank or size than the model declares.

An axis that was not marked as dynamic at export keeps the size of the example. A batch axis that is missing
or doubled is repaired; any other feed is stepped as it is, which shows whether the graph could take it.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.feeds import BadFeeds
from onnxscope.diagnosis.wording import feeds


@rule("bad-feed", "feed the declared shape, or export again with dynamic axes")
def word(self: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    return feeds.finding(self, evidence, bad)
