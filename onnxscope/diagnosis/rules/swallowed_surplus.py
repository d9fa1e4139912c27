"""A -1 in a Reshape absorbs elements that belong on another axis.

Reshape cannot fail while a -1 can take up the difference. If another entry of the target is wrong, often a
batch size that tracing froze, the surplus lands in the -1 and only a later node notices.
"""

from collections.abc import Iterator

from onnxscope.diagnosis import mismatches
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule(
    "shape-mismatch",
    "name the size that must not change, and use -1 or x.shape[0] for the batch; do not pass sizes "
    "through int()",
    "04-frozen-by-tracing.ipynb",
)
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    return mismatches.findings(self, evidence, lambda mismatch: mismatch.effect == "swallowed", lambda *_: "")
