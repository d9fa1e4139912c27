"""Edits of a model. Each is data, so that a finding can suggest it, and applying it makes a new model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, defs, helper, numpy_helper

from onnxscope.errors import OnnxscopeError, not_found
from onnxscope.limits import Limits
from onnxscope.model.build import build
from onnxscope.model.graph import Graph, Model, Node
from onnxscope.model.save import copy, embed_small
from onnxscope.model.weights import graphs_in
from onnxscope.tensors import Array


@dataclass(frozen=True)
class SetAttribute:
    node: int
    name: str
    value: Any  # None removes it

    def apply(self, model: Model) -> None:
        node = model.nodes[self.node]
        kept = [a for a in node.stored.attribute if a.name != self.name]
        made = [] if self.value is None else [_attribute(node, self.name, self.value)]
        _replace(node.stored.attribute, [*kept, *made])


@dataclass(frozen=True)
class SetValue:
    """Make a value a constant."""

    owner: int | None  # the node whose body holds the value, and which body
    body: str
    name: str
    array: Array

    def apply(self, model: Model) -> None:
        graph = model.graph if self.owner is None else model.nodes[self.owner].bodies[self.body]
        stored, producer = graph.stored, graph.producers.get(self.name)
        _remove(stored.value_info, self.name)
        if producer is None:
            _remove(stored.initializer, self.name)
            _replace(
                stored.sparse_initializer,
                [s for s in stored.sparse_initializer if s.values.name != self.name],
            )
            stored.initializer.append(numpy_helper.from_array(self.array, self.name))
        elif len(list(filter(None, producer.outputs))) == 1:
            producer.stored.CopyFrom(_constant(self.name, self.array, producer.name))
        else:
            producer.stored.output[producer.outputs.index(self.name)] = _unused(
                model, f"{self.name}_replaced"
            )
            _insert_before(
                graph, producer, _constant(self.name, self.array, _unused(model, f"{self.name}_edit"))
            )
        _forget_shapes(model.proto)


@dataclass(frozen=True)
class SetOperand:
    """Give one node a constant in place of an operand, which other nodes may go on reading."""

    node: int
    slot: int
    array: Array

    def apply(self, model: Model) -> None:
        node = model.nodes[self.node]
        name = node.stored.input[self.slot] = _unused(model, f"{node.name}_operand_{self.slot}")
        _insert_before(node.graph, node, _constant(name, self.array, name))


@dataclass(frozen=True)
class ClearAnnotations:
    def apply(self, model: Model) -> None:
        _forget_shapes(model.proto)


@dataclass(frozen=True)
class AddOutputs:
    names: tuple[str, ...]

    def apply(self, model: Model) -> None:
        for name in self.names:
            if name not in [declared.name for declared in model.graph.outputs]:
                model.proto.graph.output.add(name=name)


@dataclass(frozen=True)
class EmbedSmallTensors:
    def apply(self, model: Model) -> None:
        embed_small(model.proto, model.weights)


@dataclass(frozen=True)
class SortNodes:
    def apply(self, model: Model) -> None:
        graphs = {id(node.graph.stored): node.graph for node in model.nodes if node.graph.early_read}
        for graph in sorted(graphs.values(), key=lambda graph: -graph.nodes[0].id):  # inner ones first
            place = {tuple(node.stored.output): at for at, node in enumerate(graph.nodes)}
            graph.stored.node.sort(key=lambda proto: place[tuple(proto.output)])


@dataclass(frozen=True)
class SetVersions:
    opset: int | None = None
    ir_version: int | None = None

    def apply(self, model: Model) -> None:
        model.proto.ir_version = self.ir_version or model.proto.ir_version
        for imports in (model.proto.opset_import, *(f.opset_import for f in model.proto.functions)):
            for entry in imports:
                if entry.domain in ("", "ai.onnx") and self.opset:
                    entry.version = min(entry.version, self.opset)


Edit = (
    SetAttribute
    | SetValue
    | SetOperand
    | ClearAnnotations
    | AddOutputs
    | EmbedSmallTensors
    | SortNodes
    | SetVersions
)


def edited(model: Model, edits: Sequence[Edit], limits: Limits) -> Model:
    """A new model; the old one is left as it is. Node numbers in the edits are those of the old one."""
    draft = build(copy(model.proto), model.weights, model.name, None, limits)
    for edit in edits:
        edit.apply(draft)
    return build(draft.proto, model.weights, model.name, None, limits)


def _attribute(node: Node, name: str, value: Any) -> AttributeProto:
    kind: Any = next((a.type for a in node.proto.attribute if a.name == name), None)
    if (schema := node.schema) and not node.is_call:
        known: dict[str, Any] = schema.attributes
        if name not in known:
            later = name in defs.get_schema(node.op, node.domain).attributes
            why = f" It came after opset {node.opset}: export with a newer one." if later else ""
            raise OnnxscopeError(f"{not_found(f'attribute of {node.op} called', name, known)}{why}")
        kind = known[name].type.value
    if kind == AttributeProto.TENSOR or (kind is None and isinstance(value, np.ndarray)):
        value = numpy_helper.from_array(np.asarray(value))
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    try:
        if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
            value = np.asarray(value, float).tolist()
        return helper.make_attribute(name, value, attr_type=kind)
    except (TypeError, ValueError, AssertionError):
        wanted = AttributeProto.AttributeType.Name(kind).lower() if kind else "a number, text or list"
        raise OnnxscopeError(f"The attribute {name!r} of {node} takes {wanted}, not {value!r}.") from None


def _constant(output: str, array: Array, name: str) -> NodeProto:
    return helper.make_node("Constant", [], [output], name, value=numpy_helper.from_array(array))


def _unused(model: Model, name: str) -> str:
    taken = {n for node in model.nodes for n in (node.name, *node.stored.input, *node.stored.output)}
    while name in taken:
        name += "_"
    return name


def _insert_before(graph: Graph, node: Node, new: NodeProto) -> None:
    at = next(at for at, proto in enumerate(graph.stored.node) if proto is node.stored)
    graph.stored.node.insert(at, new)


def _replace(field: Any, items: list[Any]) -> None:
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(copies)


def _remove(field: Any, name: str) -> None:
    for at in reversed([at for at, item in enumerate(field) if item.name == name]):
        del field[at]


def _forget_shapes(proto: ModelProto) -> None:
    """Drop what the file claims about inner values, and the sizes that it claims for outputs."""
    for holder in graphs_in(proto):
        del holder.value_info[:]
        for output in () if isinstance(holder, FunctionProto) else holder.output:
            for dim in output.type.tensor_type.shape.dim:
                dim.Clear()
