"""Edits that put new nodes into a graph, change the type of a value, or change what the graph declares.

A graph is named by the node that holds it and by its key there; the main graph has no such node.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx import NodeProto, TensorProto, TypeProto, numpy_helper

from onnxscope.base import tensors
from onnxscope.model.edit import Draft, remove
from onnxscope.model.graph import text


@dataclass(frozen=True)
class Splice:
    """Put nodes before one, and give it other operands. The new names must not be in use."""

    node: int
    nodes: tuple[NodeProto, ...]
    operands: tuple[tuple[int, str], ...]  # a slot, and the value that goes there

    def apply(self, draft: Draft) -> None:
        node = draft.node(self.node)
        for new in self.nodes:
            draft.insert_before(node, new)
        for slot, name in self.operands:
            draft.set_input(node, slot, name)


@dataclass(frozen=True)
class Rewrite:
    """Put nodes in the place of one. The last of them gets its id and its name."""

    node: int
    nodes: tuple[NodeProto, ...]

    def apply(self, draft: Draft) -> None:
        node, last = draft.node(self.node), NodeProto()
        for new in self.nodes[:-1]:
            draft.insert_before(node, new)
        last.CopyFrom(self.nodes[-1])
        last.name = text(node.stored.name)
        last.metadata_props.extend(node.stored.metadata_props)
        draft.replace(node, last)


@dataclass(frozen=True)
class DeclareShape:
    """Give an input or an output of the model these axes."""

    name: str
    dims: tuple[int | str | None, ...]

    def apply(self, draft: Draft) -> None:
        for value in (*draft.proto.graph.input, *draft.proto.graph.output):
            declared = value.type.tensor_type.shape.dim
            if value.name == self.name and len(declared) == len(self.dims):
                for dim, size in zip(declared, self.dims, strict=True):
                    dim.ClearField("value")
                    if isinstance(size, int):
                        dim.dim_value = size
                    elif size:
                        dim.dim_param = size


@dataclass(frozen=True)
class DropUnused:
    """Remove these values of the main graph, and what only they need, if nothing reads them any more."""

    names: tuple[str, ...]

    def apply(self, draft: Draft) -> None:
        graph = draft.connected().graph
        readers = {name: set(nodes) for name, nodes in graph.consumers.items()}
        ports = {declared.name for declared in (*graph.inputs, *graph.outputs)}
        dead_nodes, dead_names, pending = set(), set(), list(self.names)
        while pending:
            name = pending.pop()
            node = graph.producers.get(name)
            made = node.outputs if node else (name,)
            if any(readers.get(output) or output in ports for output in made):
                continue
            dead_names.add(name)
            if node and id(node.stored) not in dead_nodes:
                dead_nodes.add(id(node.stored))
                for operand in node.reads:
                    readers[operand].discard(node)
                pending += node.reads
        remove(graph.stored.node, lambda node: id(node) in dead_nodes)
        remove(graph.stored.initializer, lambda tensor: tensor.name in dead_names)
        draft.rebuilt()


@dataclass(frozen=True)
class SeparateDimensions:
    """Give each of these dimensions a name of its own in every input, as `sequence` to `ids_sequence`."""

    names: tuple[str, ...]

    def apply(self, draft: Draft) -> None:
        for value in draft.proto.graph.input:
            dims = value.type.tensor_type.shape.dim
            for axis, dim in enumerate(dims):
                if dim.dim_param in self.names:
                    is_repeated = any(later.dim_param == dim.dim_param for later in dims[axis + 1 :])
                    dim.dim_param = f"{value.name}_{dim.dim_param}" + (f"_{axis}" if is_repeated else "")


@dataclass(frozen=True)
class Follow:
    """Give a node's result another name, and put nodes behind it. The last of them makes the old name."""

    node: int
    slot: int
    name: str
    nodes: tuple[NodeProto, ...]

    def apply(self, draft: Draft) -> None:
        node = draft.node(self.node)
        node.stored.output[self.slot] = self.name
        for new in reversed(self.nodes):
            draft.insert_after(node, new)


@dataclass(frozen=True)
class ReplaceResult:
    """End a body with another node, whose result takes the place of one of the body's."""

    owner: int
    body: str
    slot: int
    new: NodeProto

    def apply(self, draft: Draft) -> None:
        graph = draft.graph(self.owner, self.body)
        graph.stored.output[self.slot].name = self.new.output[0]
        draft.append(graph, self.new)


@dataclass(frozen=True)
class RetypeInitializer:
    owner: int | None
    body: str
    name: str
    element: int

    def apply(self, draft: Draft) -> None:
        for tensor in draft.graph(self.owner, self.body).stored.initializer:
            if text(tensor.name) == self.name:
                _convert(draft, tensor, self.element)


@dataclass(frozen=True)
class RetypeValue:
    """Convert the tensor in the attribute `value` of a Constant or a ConstantOfShape."""

    node: int
    element: int

    def apply(self, draft: Draft) -> None:
        for attribute in draft.node(self.node).stored.attribute:
            if attribute.name == "value":
                _convert(draft, attribute.t, self.element)


@dataclass(frozen=True)
class DeclareTypes:
    """Correct the element types that a graph declares. Their shapes stay."""

    owner: int | None
    body: str
    elements: Mapping[str, int]

    def apply(self, draft: Draft) -> None:
        stored = draft.graph(self.owner, self.body).stored
        for info in (*stored.input, *stored.output, *stored.value_info):
            if not isinstance(info, str) and text(info.name) in self.elements:  # a function's ports are names
                _declare(info.type, self.elements[text(info.name)])


def _convert(draft: Draft, tensor: TensorProto, element: int) -> None:
    array = draft.weights.array(tensor).astype(tensors.dtype_of(element))
    converted = numpy_helper.from_array(array, tensor.name)
    converted.metadata_props.extend(tensor.metadata_props)
    converted.doc_string = tensor.doc_string
    tensor.CopyFrom(converted)


def _declare(declared: TypeProto, element: int) -> None:
    kind = declared.WhichOneof("value")
    if kind == "tensor_type":
        declared.tensor_type.elem_type = element
    elif kind in ("sequence_type", "optional_type"):
        _declare(getattr(declared, kind).elem_type, element)
