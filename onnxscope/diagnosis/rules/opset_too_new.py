"""The model is stamped with a newer opset or IR version than the runtime accepts.

`onnx.helper.make_model` stamps the newest versions that onnx knows, which are often ahead of ONNX Runtime. No
node is at fault, and each is stepped in the version that last changed its operator.
"""

import re
from collections.abc import Iterator

from onnx import defs

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Fix
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.edit import SetVersions


@rule("load-error", "export with an older opset, or upgrade onnxruntime")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    model, message = evidence.model, evidence.refusal
    opset = re.search(r"Opset (\d+) is under development.*till opset (\d+)", message)
    ir = re.search(r"Unsupported model IR version: (\d+), max supported IR version: (\d+)", message)
    if found := opset or ir:
        what, most = "opset" if opset else "IR version", int(found[2])
        known = [node for node in model.nodes if not node.domain and defs.has(node.op, node.opset)]
        changed = [
            node.op for node in known if opset and defs.get_schema(node.op, node.opset).since_version > most
        ]
        edit = SetVersions(opset=most) if opset else SetVersions(ir_version=most)
        yield self.finding(
            f"The model has {what} {found[1]}, and {evidence.runtime} accepts up to {most}",
            help=f"export with {what} {most} or lower, or upgrade onnxruntime",
            also=(f"{words.listing(sorted(set(changed)))} changed after opset {most}",) if changed else (),
            fix=None if changed else Fix(f"stamp the model with {what} {most}", (edit,)),
        )
