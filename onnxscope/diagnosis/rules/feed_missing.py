"""An input of the model is not fed.

Every graph input without a default must be in the feeds, under its exact name. Exporters name inputs
`input.1` or `onnx::Add_0` unless they are told otherwise. Where one feed has an unknown name and fits the one
missing input, stepping goes on with it renamed.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.feeds import BadFeeds
from onnxscope.diagnosis.wording import feeds


@rule("bad-feed", "feed every input of the model under its exact name")
def word(self: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    return feeds.finding(self, evidence, bad)
