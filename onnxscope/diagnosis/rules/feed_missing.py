"""An input of the model is not fed.

Every graph input without a default must be in the feeds, under its exact name. Exporters name inputs
`input.1` or `onnx::Add_0` unless they are told otherwise. Where one feed has an unknown name and fits the one
missing input, stepping goes on with it renamed.
"""

from collections.abc import Iterator

from onnxscope.diagnosis import feed_findings
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("bad-feed", "feed every input of the model under its exact name")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    return feed_findings.findings(self, evidence, "missing")
