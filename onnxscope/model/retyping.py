"""Edits that change the element type of a value, or put nodes behind the one that makes it.

A graph is named by the node that holds it and by its key there; the main graph has no such node.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx import NodeProto, TensorProto, TypeProto, numpy_helper

from onnxscope.base import tensors
from onnxscope.model.draft import Draft
from onnxscope.model.graph import Graph, text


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
        graph = _graph(draft, self.owner, self.body)
        graph.stored.output[self.slot].name = self.new.output[0]
        draft.append(graph, self.new)


@dataclass(frozen=True)
class RetypeInitializer:
    owner: int | None
    body: str
    name: str
    element: int

    def apply(self, draft: Draft) -> None:
        for tensor in _graph(draft, self.owner, self.body).stored.initializer:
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
        stored = _graph(draft, self.owner, self.body).stored
        for info in (*stored.input, *stored.output, *stored.value_info):
            if not isinstance(info, str) and text(info.name) in self.elements:  # a function's ports are names
                _declare(info.type, self.elements[text(info.name)])


def _graph(draft: Draft, owner: int | None, body: str) -> Graph:
    return draft.main_graph if owner is None else draft.node(owner).bodies[body]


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
