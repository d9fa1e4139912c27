"""Fork a trace with an edit. The fork runs only those nodes again whose operands or attributes changed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from onnx import shape_inference

from onnxscope import words
from onnxscope.diagnosis.finding import Finding, Fix, Place
from onnxscope.diagnosis.report import Report
from onnxscope.engine.recorder import Recorder
from onnxscope.errors import OnnxscopeError, not_found
from onnxscope.inputs.convert import convert
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.edit import Edit, SetAttribute, SetValue, edited
from onnxscope.model.graph import Declared, Graph, Model
from onnxscope.model.weights import graphs_in
from onnxscope.trace.steps import Frame
from onnxscope.trace.trace import Trace


def fork(
    recorder: Recorder, change: str, edits: Sequence[Edit] = (), given: dict[str, Any] | None = None
) -> Recorder:
    """Record again with an edited model, or with `given` as the feeds. `change` says so in the report."""
    trace = recorder.trace
    model = edited(trace.model, edits, trace.backend.limits) if edits else trace.model
    feeds = trace.feeds if given is None else Feeds.of(given, model, trace.feeds.generated)
    return recorder.fork(model, feeds, change)


def with_attribute(recorder: Recorder, node: int, name: str, value: Any) -> Recorder:
    change = f"set {name} of {recorder.trace.model.node(node).name}"
    return fork(recorder, change, [SetAttribute(node, name, value)])


def with_value(recorder: Recorder, name: str, value: Any, frame: Frame | None) -> Recorder:
    """Replace a feed, or make a weight or an intermediate value a constant."""
    trace, model = recorder.trace, recorder.trace.model
    if name in trace.feeds.given or any(declared.name == name for declared in model.required):
        declared = model.feedable.get(name, Declared(name))
        return fork(recorder, f"set {name}", given=trace.feeds.given | {name: convert(value, declared)})
    graph = _defining_graph(trace, name, frame)
    type_ = _recorded_type(trace, name, graph) or _inferred_type(model, name)
    if not (type_ or hasattr(value, "dtype")):
        raise OnnxscopeError(f"{name!r} was never made, so its dtype is not known. Give a NumPy array.")
    if type_ and not type_.startswith("tensor"):
        raise OnnxscopeError(f"{name!r} is not a tensor, and ONNX has constants only for tensors.")
    owner = graph.owner.id if graph.owner else None
    edit = SetValue(owner, graph.key, name, convert(value, Declared(name, type_)))
    return fork(recorder, f"set {name}", [edit])


def _defining_graph(trace: Trace, name: str, frame: Frame | None) -> Graph:
    """The graph that makes a value. If several do, that of the cursor's frame comes first."""
    model = trace.model
    graphs = [frame.graph] if frame else []
    graphs += [model.graph, *dict.fromkeys(node.graph for node in model.nodes)]
    for graph in graphs:
        if name in graph.producers or name in graph.initializers:
            return graph
    if name in trace:
        raise OnnxscopeError(f"{name!r} is an input of a body. Set the value that is passed to it instead.")
    raise not_found("value", name, [output for node in model.nodes for output in node.outputs])


def _recorded_type(trace: Trace, name: str, graph: Graph) -> str:
    """The type that a value had in that graph or in another call of its function; empty if never made."""
    for value in trace.named.get(name, ()):
        if value.frame.graph.stored is graph.stored:
            return value.type
    return ""


def _inferred_type(model: Model, name: str) -> str:
    """The type that ONNX infers for a value; empty if it cannot tell."""
    with suppress(shape_inference.InferenceError, ValueError):
        for holder in graphs_in(shape_inference.infer_shapes(model.proto)):
            for info in (*holder.value_info, *holder.output):
                if getattr(info, "name", None) == name:
                    return Declared.read(info).type
    return ""


def with_fix(recorder: Recorder, fix: Fix) -> Recorder:
    repaired_feeds = recorder.trace.feeds.values if fix.repair_feeds else None
    return fork(recorder, fix.description, fix.edits, repaired_feeds)


Outcome = Literal["cures", "hides", "fails"]


@dataclass(frozen=True, repr=False)
class Trial:
    """What a suggested fix did. It `cures` the fault, `hides` it, or `fails` to change it."""

    fix: str
    outcome: Outcome
    message: str
    report: Report

    def to_dict(self) -> dict[str, Any]:
        return {
            "fix": self.fix,
            "outcome": self.outcome,
            "message": self.message,
            "verdict": self.report.verdict,
        }

    def __repr__(self) -> str:
        return words.plain(f"Tried to {self.fix}. {self.message}")


def judge(finding: Finding, before: Report, after: Report) -> Trial:
    """Say what a finding's fix did, from the reports before and after it."""
    assert finding.fix
    left = [other for other in after.findings if other.severity != "note" or other.rule == finding.rule]
    same = [other for other in left if _is_same_fault(other, finding)]
    if same:
        outcome, message = _what_remains(finding, same)
    else:
        outcome, message = _what_is_cured(finding.fix, left, before, after)
    return Trial(finding.fix.description, outcome, message, after)


def _what_remains(finding: Finding, same: list[Finding]) -> tuple[Outcome, str]:
    """The outcome of a fix after which the same fault is found again."""
    if any(other.message == finding.message for other in same):
        return "fails", "That changes nothing."
    if same[0].severity == "error":
        return "fails", f"The fault only moves: {same[0].message}."
    return "hides", f"That only hides the fault: the model runs, and is still suspect. {same[0].message}."


def _what_is_cured(fix: Fix, left: list[Finding], before: Report, after: Report) -> tuple[Outcome, str]:
    """The outcome of a fix after which its finding is gone, and those in `left` are not."""
    if before.verdict == after.verdict == "healthy":
        return "cures", "That settles the note, and the model is still healthy."
    if after.verdict == "healthy":
        on = " on inputs that are changed so" if fix.repair_feeds else ""
        return "cures", f"That cures it: the model is healthy{on}."
    if not left:
        return "fails", "The changed model could not be checked to the end, so no cure was seen."
    was_known = any(_is_same_fault(left[0], other) for other in before.findings)
    again = "remains" if was_known else "shows now"
    return "cures", f"That cures this finding, but another {again}: {left[0].message}."


def _is_same_fault(one: Finding, other: Finding) -> bool:
    """Whether two findings, from before and after an edit, are of one fault.

    An edit may put a new node at the origin and change nothing else, so an unchanged symptom counts too.
    """
    if (one.message, _identity(one.symptom)) == (other.message, _identity(other.symptom)):
        return True
    if one.origin or other.origin:
        return _identity(one.origin) == _identity(other.origin)
    fixes = [finding.fix and finding.fix.description for finding in (one, other)]
    return (one.rule, one.inputs) == (other.rule, other.inputs) and fixes[0] == fixes[1]


def _identity(place: Place | None) -> object:
    """A node and the iterations around it, in terms that no edit changes."""
    return place and (place.spec.id, [enclosing.iteration for enclosing in place.path])
