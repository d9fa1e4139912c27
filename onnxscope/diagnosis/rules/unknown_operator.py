"""The runtime does not know an operator.

It comes from a private domain, whose library must be registered, or it does not exist in the model's opset.
"""

import re
from collections.abc import Iterator

from onnx import defs

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule

_UNKNOWN = re.compile(r"is not a registered function/op|No Op registered for")


@rule("load-error", "pass its library as custom_ops= (--custom-ops), or export standard operators instead")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    for step in evidence.open_failures:
        if step.stage == "compile" and _UNKNOWN.search(step.error or ""):
            node = step.spec
            later = not node.domain and defs.has(node.op) and not defs.has(node.op, node.opset)
            yield self.finding(
                f"{evidence.runtime} does not know the operator {node.kind} of {step.node}",
                help=(
                    f"{node.op} came after opset {node.opset}, which the model declares: export with a "
                    "newer one"
                )
                if later
                else "",
                symptom=Place.at(step),
                origin=Place.at(step),
            )
