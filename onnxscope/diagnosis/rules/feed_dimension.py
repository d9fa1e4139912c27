"""One named dimension has two sizes in the feeds.

The name promises that the axes are equal, as for tokens and their mask. ONNX Runtime does not check it, and
fails later where the two meet. If they never clash, this is only a note.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.feeds import BadFeeds
from onnxscope.diagnosis.wording import feeds


@rule("bad-feed", "give the dimension one size in every input")
def word(self: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    return feeds.finding(self, evidence, bad)
