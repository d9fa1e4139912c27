"""The runtime does not know one of the model's operators.

Either it is a custom operator, whose library must be registered with the session, or it does not exist in
the model's opset. If your own session did load the model, then only onnxscope lacks the library, and the
verdict is `unknown`.
"""

from onnx import defs

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import browser
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.graph import Node
from onnxscope.trace.steps import Step

_IN_A_PAGE = "a page can load no library of operators, so export standard ones instead"


def _advice(node: Node, from_session: bool) -> str:
    """What to do where the general advice is wrong or not enough; otherwise empty."""
    if node.schema:
        return (
            f"{node.op} is a standard operator, in its version of opset {node.schema.since_version}: "
            "export with an older opset or without it, or upgrade the runtime"
        )
    if defs.has(node.op, node.domain):
        return f"{node.op} came after opset {node.opset}, which the model declares: export with a newer one"
    return "pass the library that you registered as custom_ops= to onnxscope.debug" if from_session else ""


@rule("load-error", "pass its library as custom_ops= (--custom-ops), or export standard operators instead")
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    node, session = step.spec, evidence.trace.backend.session
    from_session = bool(session and session.loaded and not node.schema)
    dropped = "your session loaded the model, but it does not give its libraries back, so they are dropped"
    if evidence.native and step in evidence.native.failing:
        return self.finding(
            f"{evidence.runtime} does not know the operator {node.kind} of {step.node}",
            help="export other operators in its place, or take another bundle or release of onnxruntime-web",
            cause=browser.runs_on_the_cpu(evidence, step),
            place=Place.at(step),
        )
    return self.finding(
        f"{evidence.runtime} does not know the operator {node.kind} of {step.node}",
        "warning" if evidence.lacks_library else "error",
        help=_advice(node, from_session) or _IN_A_PAGE * bool(evidence.trace.backend.web),
        cause=(dropped,) if from_session else (),
        place=Place.at(step),
    )
