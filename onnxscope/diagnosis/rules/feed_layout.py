"""An input has the right sizes in the wrong order.

Image libraries give height, width and channels, while PyTorch models take the channels first. onnxscope
applies the transpose that fits, and goes on to look for further faults.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.feeds import BadFeeds
from onnxscope.diagnosis.wording import feeds


@rule("bad-feed", "transpose the feed")
def word(self: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    return feeds.finding(self, evidence, bad)
