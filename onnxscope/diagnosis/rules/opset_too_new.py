"""The model declares a newer opset or IR version than the runtime accepts.

The opset is the version of the operator definitions, and the IR version is that of the file format. By
default, `onnx.helper.make_model` writes the newest versions that the onnx package knows, and those are
often ahead of ONNX Runtime. No node is at fault. onnxscope still runs each node, in the opset that last
changed its operator.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.comparing import obstacles
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.edit import SetVersions
from onnxscope.model.graph import Node
from onnxscope.runtime.failure import Failure


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    failure = evidence.plain_failure
    if failure and failure.reason in ("opset-too-new", "ir-too-new"):
        refused = [step for step in evidence.failures if step.stage == "compile"]
        # An operator that ONNX does not define has no older opset to run in, and is refused alike.
        too_new = tuple(s for s in refused if s.reason == failure.reason or _is_too_new(s.spec, failure))
        yield Symptom("opset-too-new", failure, too_new, explains_plain_run=True)


def _domain_of(failure: Failure) -> str:
    """The domain whose opset the runtime finds too new, as nodes name it."""
    return "" if failure.subject == "ai.onnx" else failure.subject


def _is_too_new(node: Node, failure: Failure) -> bool:
    """Whether a node's operator changed after the last opset that the runtime takes for its domain."""
    if failure.reason != "opset-too-new" or not failure.versions or node.domain != _domain_of(failure):
        return False
    return bool(node.schema and node.schema.since_version > failure.versions[1])


@rule("load-error", "export with an older opset, or upgrade onnxruntime", is_about_file=True)
def word(self: Rule, evidence: Evidence, failure: Failure) -> Finding:
    assert failure.versions
    most, what = failure.versions[1], obstacles.version_name(failure)
    is_opset, obstacle = failure.reason == "opset-too-new", obstacles.too_new(failure, evidence.runtime)
    edit = SetVersions(opset=most, domain=_domain_of(failure)) if is_opset else SetVersions(ir_version=most)
    changed = sorted({node.op for node in evidence.model.nodes if _is_too_new(node, failure)})
    return self.finding(
        obstacle.what,
        help=obstacle.remedy,
        also=(f"{words.listing(changed)} changed after {what} {most}",) if changed else (),
        fix=None if changed else Fix(f"stamp the model with {what} {most}", (edit,), promise="form"),
    )
