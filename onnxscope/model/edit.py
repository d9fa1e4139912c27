"""Edits of a model. Each is data, so that a finding can suggest it, and applying it makes a new model.

An edit names a node by its `id`, which no edit changes. An edit inside a function reaches all its calls.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, defs, helper, numpy_helper

from onnxscope.base.errors import OnnxscopeError, not_found
from onnxscope.base.limits import Limits
from onnxscope.base.tensors import Array
from onnxscope.model.build import build, rebuild
from onnxscope.model.graph import Graph, Model, Node, text
from onnxscope.model.save import copy, embed_small
from onnxscope.model.weights import graphs_in


class Draft:
    """An edit finds a node by its id, and changes `node.stored`.

    A node is known by its NodeProto object, so an edit must never put a copy in the place of one that
    stays, nor of an attribute that holds a body.
    """

    def __init__(self, model: Model, limits: Limits) -> None:
        self.weights = model.weights
        self.proto = copy(model.proto)
        self._limits = limits
        self._model = build(self.proto, model.weights, model.name, None, limits)
        self._model.next_id = model.next_id
        for twin, node in zip(self._model.nodes, model.nodes, strict=True):
            twin.id, twin.name = node.id, node.name
        self._rewired = False  # whether `_model` is behind the proto in who makes and reads what
        self._names: set[str] | None = None

    def node(self, node_id: int) -> Node:
        """The node with that id. Only its `stored` is sure to show the edits so far."""
        return self._model.node(node_id)

    def graph(self, owner: int | None, key: str) -> Graph:
        """Only its `stored` is sure to show the edits so far."""
        return self._model.graph_at(owner, key)

    def connected(self) -> Model:
        """The model, with producers and running order as the edits so far have left them."""
        return self.rebuilt() if self._rewired else self._model

    def rebuilt(self) -> Model:
        """The model with all the edits so far. It takes as long as a load."""
        self._model, self._rewired = rebuild(self._model, self._limits), False
        return self._model

    def insert_before(self, node: Node, new: NodeProto) -> None:
        nodes = node.graph.stored.node
        nodes.insert(next(at for at, stored in enumerate(nodes) if stored is node.stored), new)
        self._added(node.graph)

    def insert_after(self, node: Node, new: NodeProto) -> None:
        nodes = node.graph.stored.node
        nodes.insert(next(at for at, stored in enumerate(nodes) if stored is node.stored) + 1, new)
        self._added(node.graph)

    def append(self, graph: Graph, new: NodeProto) -> None:
        graph.stored.node.append(new)
        self._added(graph)

    def _added(self, graph: Graph) -> None:
        """A function that calls only other domains may not import ONNX's own operators yet."""
        self._rewired = True
        while graph.owner and not isinstance(graph.stored, FunctionProto):
            graph = graph.owner.graph
        if graph.owner and not any(entry.domain in ("", "ai.onnx") for entry in graph.stored.opset_import):
            graph.stored.opset_import.append(helper.make_opsetid("", self._model.standard_opset))

    def set_input(self, node: Node, slot: int, name: str) -> None:
        node.stored.input[slot] = name
        self._rewired = True

    def replace(self, node: Node, new: NodeProto) -> None:
        """Make a node another one, under the same id and name. The nodes in its bodies are gone."""
        node.stored.CopyFrom(new)
        self._rewired = True
        if node.bodies:
            self.rebuilt()

    def new_name(self, wanted: str) -> str:
        """A name that no node and no value has, and that is not given out again."""
        if self._names is None:
            self._names = _value_names(self.proto) | {node.name for node in self._model.nodes}
        while wanted in self._names:
            wanted += "_"
        self._names.add(wanted)
        return wanted


def _value_names(proto: ModelProto) -> set[str]:
    names: set[str] = set()
    for holder in graphs_in(proto):
        names.update(getattr(port, "name", port) for port in holder.input)  # a function's are plain names
        names.update(tensor.name for tensor in getattr(holder, "initializer", ()))
        names.update(sparse.values.name for sparse in getattr(holder, "sparse_initializer", ()))
        names.update(name for node in holder.node for name in node.output)
    return set(map(text, names))


@dataclass(frozen=True)
class SetAttribute:
    """Change, add or remove one attribute of a node."""

    node: int
    name: str
    value: Any  # None removes it

    def apply(self, draft: Draft) -> None:
        node = draft.node(self.node)
        made = [] if self.value is None else [_attribute(node, self.name, self.value)]
        remove(node.stored.attribute, lambda attribute: attribute.name == self.name)
        node.stored.attribute.extend(made)
        if self.name in node.bodies:
            draft.rebuilt()  # the nodes of the old body are gone


@dataclass(frozen=True)
class SetValue:
    """Make a value a constant."""

    owner: int | None  # the node whose body holds the value, and which body
    body: str
    name: str
    array: Array

    def apply(self, draft: Draft) -> None:
        graph = draft.connected().graph_at(self.owner, self.body)
        producer = graph.producers.get(self.name)
        if producer is None:
            self._set_initializer(graph)
        elif len(list(filter(None, producer.outputs))) == 1:
            draft.replace(producer, _constant(self.name, self.array, producer.name))
        else:  # the node still makes its other outputs
            unused, title = draft.new_name(f"{self.name}_replaced"), draft.new_name(f"{self.name}_edit")
            producer.stored.output[producer.outputs.index(self.name)] = unused
            draft.insert_before(producer, _constant(self.name, self.array, title))
        _forget_shapes(draft.proto)

    def _set_initializer(self, graph: Graph) -> None:
        remove(graph.stored.initializer, lambda tensor: tensor.name == self.name)
        remove(graph.stored.sparse_initializer, lambda sparse: sparse.values.name == self.name)
        graph.stored.initializer.append(numpy_helper.from_array(self.array, self.name))


@dataclass(frozen=True)
class SetOperand:
    """Give one node a constant in place of an operand, which other nodes may go on reading."""

    node: int
    slot: int
    array: Array

    def apply(self, draft: Draft) -> None:
        node = draft.node(self.node)
        if self.slot >= len(node.stored.input):
            raise OnnxscopeError(f"{node} has no operand {self.slot}.")
        name = draft.new_name(f"{node.name}_operand_{self.slot}")
        draft.insert_before(node, _constant(name, self.array, name))
        draft.set_input(node, self.slot, name)


@dataclass(frozen=True)
class ClearAnnotations:
    """Drop what the file claims about shapes."""

    def apply(self, draft: Draft) -> None:
        _forget_shapes(draft.proto)


@dataclass(frozen=True)
class AddOutputs:
    """Make values of the main graph outputs too."""

    names: tuple[str, ...]

    def apply(self, draft: Draft) -> None:
        for name in self.names:
            if name not in [output.name for output in draft.proto.graph.output]:
                draft.proto.graph.output.add(name=name)


@dataclass(frozen=True)
class EmbedSmallTensors:
    """Move small tensors from external data into the model's own file."""

    def apply(self, draft: Draft) -> None:
        embed_small(draft.proto, draft.weights)


@dataclass(frozen=True)
class SortNodes:
    """List the nodes of every graph in running order."""

    def apply(self, draft: Draft) -> None:
        nodes = draft.connected().nodes
        for graph in {id(node.graph.stored): node.graph for node in nodes if node.graph.early_read}.values():
            _sort(graph)


@dataclass(frozen=True)
class SetVersions:
    """Lower the opset or set the IR version that the model is stamped with. No node is converted."""

    opset: int | None = None
    ir_version: int | None = None
    domain: str = ""  # whose opset it is

    def apply(self, draft: Draft) -> None:
        proto = draft.proto
        proto.ir_version = self.ir_version or proto.ir_version
        for imports in (proto.opset_import, *(function.opset_import for function in proto.functions)):
            for entry in imports:
                if (entry.domain or "ai.onnx") == (self.domain or "ai.onnx") and self.opset:
                    entry.version = min(entry.version, self.opset)


class Edit(Protocol):
    def apply(self, draft: Draft) -> None: ...


def edited(model: Model, edits: Sequence[Edit], limits: Limits) -> Model:
    """A new model; the old one is left as it is. Every node that stays keeps its id and its name."""
    draft = Draft(model, limits)
    for edit in edits:
        edit.apply(draft)
    result = draft.rebuilt()
    if len(result.flaws) > len(model.flaws):
        raise OnnxscopeError(f"{result.flaws[-1]}.")
    result.changed = model.changed | {node.id for node in result.nodes if _is_changed(node, model)}
    return result


def _is_changed(node: Node, before: Model) -> bool:
    """A node counts as changed if one of its weights is. One with a body leaves that to the body's nodes."""
    old = before.by_id.get(node.id)
    if old is None or (node.inputs != old.inputs if node.bodies else node.stored != old.stored):
        return True
    return any(node.graph.initializers.get(name) != old.graph.initializers.get(name) for name in node.inputs)


def _attribute(node: Node, name: str, value: Any) -> AttributeProto:
    """Make an attribute of the type that the operator's schema, or else the node, has for that name."""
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


def _sort(graph: Graph) -> None:
    position = {id(node.stored): at for at, node in enumerate(graph.nodes)}
    graph.stored.node.sort(key=lambda stored: position[id(stored)])


def remove(field: Any, unwanted: Callable[[Any], bool]) -> None:
    """Delete items from a repeated field in place, so that the others stay the same objects."""
    for at in reversed(range(len(field))):
        if unwanted(field[at]):
            del field[at]


def _forget_shapes(proto: ModelProto) -> None:
    """Drop what the file claims about inner values, and the sizes that it claims for outputs."""
    for holder in graphs_in(proto):
        del holder.value_info[:]
        for output in () if isinstance(holder, FunctionProto) else holder.output:
            for dim in output.type.tensor_type.shape.dim:
                dim.Clear()
