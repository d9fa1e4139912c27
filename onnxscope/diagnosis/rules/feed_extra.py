"""You passed an input that the model does not have.

ONNX Runtime refuses names that it does not know. Often the argument exists in the PyTorch code but is never
used, so the exporter dropped it. Or a tokenizer returns more than the model takes, such as
`token_type_ids`.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.feeds import BadFeeds
from onnxscope.diagnosis.wording import feeds


@rule("bad-feed", "leave the feed out")
def word(self: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    return feeds.finding(self, evidence, bad)
