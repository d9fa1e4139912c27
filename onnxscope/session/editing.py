"""Fork a trace with an edit. The fork runs only those nodes again whose operands or attributes changed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onnx import shape_inference

from onnxscope.base.errors import OnnxscopeError, not_found
from onnxscope.diagnosis.fix import Fix
from onnxscope.engine.record import Recorder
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
    if given is None and model.graph.inputs != trace.model.graph.inputs:
        given = trace.feeds.given  # they are held against the new declarations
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
