"""Fork a trace with an edit. The fork runs only those nodes again whose operands or attributes changed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from onnx import shape_inference

from onnxscope import words
from onnxscope.diagnosis.finding import Finding, Fix
from onnxscope.diagnosis.report import Report
from onnxscope.engine.recorder import Recorder
from onnxscope.errors import OnnxscopeError, not_found
from onnxscope.inputs.convert import convert
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.edit import Edit, SetAttribute, SetValue, edited
from onnxscope.model.graph import Declared, Model
from onnxscope.model.weights import graphs_in
from onnxscope.trace.steps import Frame


def fork(
    recorder: Recorder, change: str, edits: Sequence[Edit] = (), given: dict[str, Any] | None = None
) -> Recorder:
    trace = recorder.trace
    model = edited(trace.model, edits, trace.backend.limits) if edits else trace.model
    feeds = trace.feeds if given is None else Feeds.of(given, model, trace.feeds.generated)
    return recorder.fork(model, feeds, change)


def with_attribute(recorder: Recorder, node: int, name: str, value: Any) -> Recorder:
    return fork(
        recorder, f"set {name} of {recorder.trace.model.node(node).name}", [SetAttribute(node, name, value)]
    )


def with_value(recorder: Recorder, name: str, value: Any, frame: Frame | None) -> Recorder:
    """Replace a feed, or make a weight or an intermediate value a constant."""
    trace, model = recorder.trace, recorder.trace.model
    if name in trace.feeds.given or any(declared.name == name for declared in model.required):
        declared = model.feedable.get(name, Declared(name))
        return fork(recorder, f"set {name}", given=trace.feeds.given | {name: convert(value, declared)})
    graphs = [
        *([frame.graph] if frame else []),
        model.graph,
        *dict.fromkeys(node.graph for node in model.nodes),
    ]
    graph = next((g for g in graphs if name in g.producers or name in g.initializers), None)
    if graph is None:
        if name in trace:
            raise OnnxscopeError(
                f"{name!r} is an input of a body. Set the value that is passed to it instead."
            )
        raise not_found("value", name, [output for node in model.nodes for output in node.outputs])
    made = (value.type for value in trace.named.get(name, ()) if value.frame.graph.stored is graph.stored)
    type_ = next(made, "") or _inferred_type(model, name)
    if not (type_ or hasattr(value, "dtype")):
        raise OnnxscopeError(f"{name!r} was never made, so its dtype is not known. Give a NumPy array.")
    if type_ and not type_.startswith("tensor"):
        raise OnnxscopeError(f"{name!r} is not a tensor, and ONNX has constants only for tensors.")
    array = convert(value, Declared(name, type_))
    owner = graph.owner
    body = next(key for key, inner in owner.bodies.items() if inner is graph) if owner else ""
    return fork(recorder, f"set {name}", [SetValue(owner and owner.id, body, name, array)])


def _inferred_type(model: Model, name: str) -> str:
    with suppress(shape_inference.InferenceError, ValueError):
        for holder in graphs_in(shape_inference.infer_shapes(model.proto)):
            for info in (*holder.value_info, *holder.output):
                if getattr(info, "name", None) == name:
                    return Declared.read(info).type
    return ""


def with_fix(recorder: Recorder, fix: Fix) -> Recorder:
    return fork(
        recorder, fix.description, fix.edits, recorder.trace.feeds.values if fix.repair_feeds else None
    )


@dataclass(frozen=True, repr=False)
class Trial:
    """What a suggested fix did. It `cures` the fault, `hides` it, or `fails` to change it."""

    fix: str
    outcome: Literal["cures", "hides", "fails"]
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
    assert finding.fix

    def identity(other: Finding) -> object:
        return (
            (other.origin.node, other.origin.path)
            if other.origin
            else (other.rule, other.inputs, other.fix and other.fix.description)
        )

    def trial(outcome: Any, message: str) -> Trial:
        return Trial(finding.fix.description if finding.fix else "", outcome, message, after)

    rest = [other for other in after.findings if other.severity != "note" or other.rule == finding.rule]
    same = next((other for other in rest if identity(other) == identity(finding)), None)
    if same and same.message == finding.message:
        return trial("fails", "That changes nothing.")
    if same and same.severity == "error":
        return trial("fails", f"The fault only moves: {same.message}.")
    if same:
        return trial(
            "hides", f"That only hides the fault: the model runs, and is still suspect. {same.message}."
        )
    if before.verdict == after.verdict == "healthy":
        return trial("cures", "That settles the note, and the model is still healthy.")
    if after.verdict == "healthy":
        on = " on inputs that are changed so" * finding.fix.repair_feeds
        return trial("cures", f"That cures it: the model is healthy{on}.")
    known = {identity(other) for other in before.findings}
    again = "remains" if identity(rest[0]) in known else "shows now"
    return trial("cures", f"That cures this finding, but another {again}: {rest[0].message}.")
