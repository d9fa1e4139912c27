"""Fork a trace with an edit. The fork runs only those nodes again whose operands or attributes changed."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from onnx import shape_inference

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError, not_found
from onnxscope.base.tensors import TYPE_ATTRIBUTES, TYPE_NAMES
from onnxscope.diagnosis.fix import Fix
from onnxscope.engine.record import Recorder
from onnxscope.inputs.convert import convert
from onnxscope.inputs.feeds import Feeds
from onnxscope.model import reach
from onnxscope.model.edit import Edit, SetAttribute, SetValue, edited
from onnxscope.model.graph import Declared, Graph, Model, Node, text
from onnxscope.model.weights import graphs_in
from onnxscope.trace.steps import Frame
from onnxscope.trace.trace import Trace

_MOST_NUMBERS = 16


@dataclass(frozen=True, repr=False)
class EditRecord:
    """One entry of the list of edits. A report names an edit without its numbers, which may be weights."""

    change: str  # such as `set perm of /Transpose`
    before: str = ""
    after: str = ""
    places: str = ""  # such as `every iteration of Loop /Loop`
    constant: str = ""  # the value that the model no longer computes

    @property
    def description(self) -> str:
        values = f" to {self.after}" * bool(self.after) + f" (was {self.before})" * bool(self.before)
        return self.change[:1].upper() + self.change[1:] + values

    @property
    def remarks(self) -> list[str]:
        """Where the edit does more than change one step."""
        remarks = [f"It applies to {self.places}."] if self.places else []
        if self.constant:
            remarks.append(f"{self.constant} is now a constant for all inputs, also in a saved model.")
        return remarks

    @property
    def in_report(self) -> str:
        reaches = ["now a constant of the model"] if self.constant else []
        reaches += [f"in {self.places}"] if self.places else []
        return self.change + (f" ({', '.join(reaches)})" if reaches else "")

    def __repr__(self) -> str:
        return words.plain(" ".join([f"{self.description}.", *self.remarks]))


def caution_on_saving(edits: Sequence[EditRecord]) -> str:
    """What to say of a saved model in which values are no longer computed. It is empty if there are none."""
    names = list(dict.fromkeys(edit.constant for edit in edits if edit.constant))
    if not names:
        return ""
    return f"The saved model no longer computes {words.listing(names)}: your numbers are used for all inputs."


class Fork(NamedTuple):
    recorder: Recorder
    edit: EditRecord


def fork(
    recorder: Recorder,
    change: EditRecord | str,
    edits: Sequence[Edit] = (),
    given: dict[str, Any] | None = None,
) -> Fork:
    """Record again with an edited model, or with `given` as the feeds."""
    record = EditRecord(change) if isinstance(change, str) else change
    trace = recorder.trace
    model = edited(trace.model, edits, trace.backend.limits) if edits else trace.model
    if given is None and model.graph.inputs != trace.model.graph.inputs:
        given = trace.feeds.given  # they are held against the new declarations
    feeds = trace.feeds if given is None else Feeds.of(given, model, trace.feeds.generated)
    return Fork(recorder.fork(model, feeds, record.in_report), record)


def with_attribute(recorder: Recorder, node: int, name: str, value: Any) -> Fork:
    old = recorder.trace.model.node(node)
    verb = "remove" if value is None else "set"
    record = EditRecord(f"{verb} {name} of {old.name}", places=reach.places(old.graph))
    forked = fork(recorder, record, [SetAttribute(node, name, value)]).recorder
    before, after = _attribute(old, name), _attribute(forked.trace.model.node(node), name)
    return Fork(forked, replace(record, before=before or "not set", after=after))


def _attribute(node: Node, name: str) -> str:
    value = node.attribute(name)
    if isinstance(value, int) and name in TYPE_ATTRIBUTES:
        return TYPE_NAMES.get(value, str(value))
    if isinstance(value, list) and all(isinstance(item, bytes) for item in value):
        return words.shorten(words.brackets(map(text, value)), 80)
    if isinstance(value, int | float | list):
        array = np.asarray(value)
        return _written(array.astype(np.float32) if array.dtype.kind == "f" else array)
    return "" if value is None else value if isinstance(value, str) else f"a {type(value).__name__}"


def _written(value: Any) -> str:
    """The numbers of a small tensor, and else its type and shape."""
    if not isinstance(value, np.ndarray | np.generic):
        return "" if value is None else f"a {type(value).__name__}"
    if not 0 < value.size <= _MOST_NUMBERS:
        return f"{value.dtype}{words.brackets(value.shape)}"
    array = np.asarray(value)
    return words.brackets(_written(np.asarray(row)) for row in array) if array.ndim else str(array[()])


def _before(trace: Trace, name: str, graph: Graph, frame: Frame | None) -> str:
    """What a value was in the iteration or call that the user is in. Elsewhere, only if it had one value."""
    values = [value for value in trace.named.get(name, ()) if value.frame.graph is graph]
    here = [value for value in values if frame and value.frame in frame.chain]
    if len(here or values) != 1:
        return ""
    (value,) = here or values
    is_small = value.is_tensor and math.prod(value.shape) <= _MOST_NUMBERS
    shown = _written(trace.read(value)) if is_small else value.label
    return shown if value.frame.iteration is None else f"{shown} in iteration {value.frame.iteration}"


def with_value(recorder: Recorder, name: str, value: Any, frame: Frame | None) -> Fork:
    """Replace a feed, or make a weight or an intermediate value a constant."""
    trace, model = recorder.trace, recorder.trace.model
    if name in trace.feeds.given or any(declared.name == name for declared in model.required):
        declared = model.feedable.get(name, Declared(name))
        feed = convert(value, declared)
        record = EditRecord(f"set {name}", _written(trace.feeds.values.get(name)), _written(feed))
        return fork(recorder, record, given=trace.feeds.given | {name: feed})
    graph = _defining_graph(trace, name, frame)
    type_ = _recorded_type(trace, name, graph) or _inferred_type(model, name)
    if not (type_ or hasattr(value, "dtype")):
        raise OnnxscopeError(f"{name!r} was never made, so its dtype is not known. Give a NumPy array.")
    if type_ and not type_.startswith("tensor"):
        raise OnnxscopeError(f"{name!r} is not a tensor, and ONNX has constants only for tensors.")
    owner = graph.owner.id if graph.owner else None
    edit = SetValue(owner, graph.key, name, convert(value, Declared(name, type_)))
    before, constant = _before(trace, name, graph, frame), name * reach.is_computed(graph, name)
    record = EditRecord(f"set {name}", before, _written(edit.array), reach.places(graph), constant)
    return fork(recorder, record, [edit])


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


def with_fix(recorder: Recorder, fix: Fix) -> Fork:
    repaired_feeds = recorder.trace.feeds.values if fix.repair_feeds else None
    return fork(recorder, fix.description, fix.edits, repaired_feeds)
