"""The model declares a newer opset or IR version than the runtime accepts.

The opset is the version of the operator definitions, and the IR version is that of the file format. By
default, `onnx.helper.make_model` writes the newest versions that the onnx package knows, and those are
often ahead of ONNX Runtime. No node is at fault. onnxscope still runs each node, in the opset that last
changed its operator.
"""

from onnxscope.base import words
from onnxscope.diagnosis import opsets
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.edit import SetVersions
from onnxscope.runtime.failure import Failure


@rule("load-error", "export with an older opset, or upgrade onnxruntime")
def word(self: Rule, evidence: Evidence, failure: Failure) -> Finding:
    assert failure.versions
    has, most = failure.versions
    if failure.reason == "opset-too-new":
        domain = opsets.domain_of(failure)
        what, edit = f"{domain} opset".lstrip(), SetVersions(opset=most, domain=domain)
    else:
        what, edit = "IR version", SetVersions(ir_version=most)
    changed = sorted({node.op for node in evidence.model.nodes if opsets.is_too_new(node, failure)})
    return self.finding(
        f"The model has {what} {has}, and {evidence.runtime} accepts up to {most}",
        help=f"export with {what} {most} or lower, or upgrade onnxruntime",
        also=(f"{words.listing(changed)} changed after {what} {most}",) if changed else (),
        fix=None if changed else Fix(f"stamp the model with {what} {most}", (edit,), promise="form"),
    )
