"""The records that a loaded model is made of."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, final

from onnx import (
    AttributeProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TensorShapeProto,
    ValueInfoProto,
    defs,
    helper,
)

from onnxscope.base import tensors, words
from onnxscope.base.errors import NotFoundError, not_found
from onnxscope.model.weights import Weights

Dim = int | str | None  # fixed, named, or unknown

_DISTRIBUTIONS = ("Bernoulli", "Multinomial", "RandomNormal", "RandomUniform")
_RANDOM = {*_DISTRIBUTIONS, "RandomNormalLike", "RandomUniformLike"}


def text(name: str | bytes) -> str:
    """Protobuf hands out bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _dim(dim: TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    if dim.dim_param in ("", "?", "-1", "None"):  # how exporters write an unknown size
        return None
    return text(dim.dim_param)


@dataclass(frozen=True, slots=True)
class Declared:
    """What the file says about a value. An empty type, or no dims, means that it does not say."""

    name: str
    type: str = ""
    dims: tuple[Dim, ...] | None = None
    overridden: tuple[int, ...] = ()  # the axes that are free in the file, and that a session has fixed

    @staticmethod
    def read(info: ValueInfoProto) -> Declared:
        dims = None
        if info.type.tensor_type.HasField("shape"):
            dims = tuple(_dim(dim) for dim in info.type.tensor_type.shape.dim)
        return Declared(text(info.name), tensors.type_text(info.type), dims)

    def __str__(self) -> str:
        return tensors.type_label(self.type) + ("" if self.dims is None else words.brackets(self.dims))


@final
@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One node. Each call of a local function has its own copies of the function's nodes.

    Its `id` and its `name` stay the same through edits, and no later node is given that `id`.
    """

    id: int  # for Model.node; after an edit, it is no longer the position in Model.nodes
    name: str
    op: str
    domain: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    proto: NodeProto  # with references to a function's attributes filled in
    stored: NodeProto  # as it stands in the model's proto
    graph: Graph
    bodies: dict[str, Graph]
    captures: tuple[str, ...] = ()  # values of enclosing graphs that its bodies read
    last_reads: tuple[str, ...] = ()  # values of its graph that no later node needs
    imported: bool = True  # False for a standard domain that is not imported; `opset` is then the newest

    @property
    def kind(self) -> str:
        """The operator, with its domain unless that is ONNX's own."""
        return f"{self.domain}::{self.op}" if self.domain else self.op

    @property
    def reads(self) -> list[str]:
        return [name for name in (*self.inputs, *self.captures) if name]

    @property
    def is_constant(self) -> bool:
        return self.op == "Constant" and not self.domain

    @property
    def is_call(self) -> bool:
        return FUNCTION in self.bodies

    @property
    def is_random(self) -> bool:
        training = self.op == "Dropout" and len(self.inputs) > 2 and bool(self.inputs[2])
        return not self.domain and (training or self.op in _RANDOM)

    @property
    def schema(self) -> Any:
        """ONNX's definition of the operator in this opset; None if it has none."""
        with suppress(defs.SchemaError, TypeError):  # TypeError: an opset that does not fit 32 bits
            return defs.get_schema(self.op, self.opset, self.domain)
        return None

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name and attribute.type != AttributeProto.UNDEFINED:
                value = None if attribute.ref_attr_name else helper.get_attribute_value(attribute)
                return text(value) if isinstance(value, bytes) else value
        return default

    def with_bodies(self) -> Iterator[Node]:
        """This node, and those in its bodies at any depth."""
        yield self
        for body in self.bodies.values():
            for inner in body.nodes:
                yield from inner.with_bodies()

    def __repr__(self) -> str:
        return f"{self.op} {self.name}"


FUNCTION = ""  # the key of a called function in Node.bodies; no attribute has this name


@dataclass(frozen=True)
class Flaw:
    """Why the nodes of a file do not form a graph. Stepping passes over the nodes that this keeps waiting."""

    kind: Literal["missing", "twice", "cycle", "no-outputs"]
    graph: Graph
    value: str = ""
    nodes: tuple[Node, ...] = ()  # those that read it, those that make it, or the cycle from its reader on

    def __str__(self) -> str:
        names = list(map(str, self.nodes))
        if self.kind == "no-outputs":
            return "The graph declares no outputs"
        if self.kind == "cycle":
            return f"The graph has a cycle through {words.listing(names)}"
        if self.kind == "missing":
            owner = self.graph.owner
            graph = f"The {self.graph.key or 'function'} of {owner}" if owner else "The graph"
            reader = f"{names[0]} reads" if names else f"{graph} returns"
            return f"{reader} the value “{self.value}”, which no node, input or initializer provides"
        given = "an initializer" if self.value in self.graph.initializers else "an input"
        first = f"by {names[0]}" if names[1:] else f"as {given}"
        return f"The value “{self.value}” is defined twice: {first}, and by {names[-1]}"


@final
@dataclass(eq=False, repr=False)
class Graph:
    """The main graph, a body of If, Loop or Scan, or a called function. Its nodes are in running order."""

    owner: Node | None
    key: str = ""  # its key in the owner's bodies
    inputs: list[Declared] = field(default_factory=list)
    outputs: list[Declared] = field(default_factory=list)
    initializers: dict[str, TensorProto | SparseTensorProto] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    producers: dict[str, Node] = field(default_factory=dict)
    captures: tuple[str, ...] = ()
    early_read: tuple[Node, Node] | None = None  # a reader that the file lists before its producer
    stored: Any = None  # the GraphProto or FunctionProto
    flaws: list[Flaw] = field(default_factory=list)

    @property
    def given(self) -> set[str]:
        return {declared.name for declared in self.inputs} | self.initializers.keys()

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                found.setdefault(name, []).append(node)
        return found

    @cached_property
    def annotations(self) -> dict[str, Declared]:
        typed_outputs = [output for output in self.stored.output if isinstance(output, ValueInfoProto)]
        return {text(info.name): Declared.read(info) for info in (*self.stored.value_info, *typed_outputs)}

    @property
    def address(self) -> tuple[int | None, str]:
        """What `Model.graph_at` finds it by, also after edits."""
        return self.owner.id if self.owner else None, self.key

    def defines(self, name: str) -> bool:
        return name in self.producers or name in self.initializers or any(d.name == name for d in self.inputs)


@dataclass(eq=False, repr=False)
class Model:
    """A loaded model. Its large tensors are references into `weights`, so `proto` is cheap to copy."""

    name: str
    proto: ModelProto
    weights: Weights
    graph: Graph
    nodes: list[Node]  # at every depth, in the order of the file
    path: Path | None  # the file that a runtime can load as it is; None once edited
    next_id: int  # above the id of every node that it has or had
    changed: frozenset[int] = frozenset()  # the ids of the nodes that edits have added or changed

    @cached_property
    def flaws(self) -> list[Flaw]:
        bodies = (body for node in self.nodes for body in node.bodies.values())
        return [flaw for graph in (self.graph, *bodies) for flaw in graph.flaws]

    @property
    def standard_opset(self) -> int:
        """That of ONNX's own operators; the newest if none is imported, in the model or in a function."""
        inner = (entry for function in self.proto.functions for entry in function.opset_import)
        imports = (*self.proto.opset_import, *inner)
        versions = (entry.version for entry in imports if entry.domain in ("", "ai.onnx"))
        return int(max(0, min(next(versions, 2**30), defs.onnx_opset_version())))

    @cached_property
    def by_id(self) -> dict[int, Node]:
        return {node.id: node for node in self.nodes}

    def node(self, node_id: int) -> Node:
        """The node with that `id`, which may be taken from the model before any number of edits."""
        if node_id not in self.by_id:
            raise NotFoundError("That node is not in the model. An edit may have removed it.")
        return self.by_id[node_id]

    def graph_at(self, owner: int | None, key: str) -> Graph:
        """A body of the node with that `id`, or without one the main graph."""
        return self.graph if owner is None else self.node(owner).bodies[key]

    @cached_property
    def feedable(self) -> dict[str, Declared]:
        return {declared.name: declared for declared in self.graph.inputs}

    @property
    def required(self) -> list[Declared]:
        """The inputs that have no default."""
        return [declared for declared in self.graph.inputs if declared.name not in self.graph.initializers]

    @cached_property
    def by_name(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in sorted(self.nodes, key=lambda node: node.graph is not self.graph):
            found.setdefault(node.name, []).append(node)
        return found

    def named(self, name: str) -> list[Node]:
        """The nodes of that name: several if it stands in several bodies, the main graph's first."""
        if name not in self.by_name:
            raise not_found("node", name, self.by_name)
        return self.by_name[name]
