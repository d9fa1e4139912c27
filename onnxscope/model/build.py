"""Turn a ModelProto into graphs of named, ordered nodes, or say why that cannot be done."""

import heapq
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto

from onnxscope import words
from onnxscope.errors import ModelError
from onnxscope.limits import Limits, how_to_raise
from onnxscope.model.graph import FUNCTION, Declared, Graph, Model, Node, text
from onnxscope.model.weights import Weights

_DEEPEST = 200  # whatever the limit says: Python's own stack ends not far beyond


def build(proto: ModelProto, weights: Weights, name: str, path: Path | None, limits: Limits) -> Model:
    builder = _Builder(proto, limits)
    graph = builder.graph(proto.graph, None, _Scope(_opsets(proto)), 0)
    _refuse_captures(graph)
    return Model(name, proto, weights, graph, builder.nodes, path)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def _opsets(holder: ModelProto | FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in holder.opset_import}


@dataclass(frozen=True)
class _Scope:
    """What the nodes of the main graph, or of one function call, share with the bodies inside them."""

    opsets: dict[str, int]
    attributes: dict[str, AttributeProto] | None = None
    absent: frozenset[str] = frozenset()  # optional inputs that the call leaves out
    numbered: list[int] = field(default_factory=lambda: [0])


class _Builder:
    def __init__(self, proto: ModelProto, limits: Limits) -> None:
        self.limits = limits
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in proto.functions}
        self.nodes: list[Node] = []
        self._refuse_too_many(self._count(proto.graph, {}, 0))

    def _count(self, holder: Any, known: dict[int, int], depth: int) -> int:
        """Count nodes without expanding calls: a few functions that call each other can make billions."""
        self._refuse_too_deep(depth)
        total = len(holder.node)
        for node in holder.node if self.functions else ():
            if function := self._function(node):
                if id(function) not in known:
                    known[id(function)] = self._count(function, known, depth + 1)
                total += known[id(function)]
            total += sum(self._count(a.g, known, depth + 1) for a in node.attribute if a.HasField("g"))
        return total

    def _refuse_too_many(self, nodes: int) -> None:
        if nodes > self.limits.nodes:
            raise ModelError(f"The model has more than {self.limits.nodes:,} nodes; {how_to_raise('nodes')}")

    def _refuse_too_deep(self, depth: int) -> None:
        if depth > (most := min(self.limits.nesting, _DEEPEST)):
            raise ModelError(
                f"Bodies and function calls nest more than {most} deep, or a function calls itself; "
                + how_to_raise("nesting")
            )

    def _function(self, node: NodeProto) -> FunctionProto | None:
        return self.functions.get((_domain(node.domain), node.op_type, node.overload))

    def graph(self, stored: Any, owner: Node | None, scope: _Scope, depth: int) -> Graph:
        self._refuse_too_deep(depth)
        self._refuse_too_many(len(self.nodes) + len(stored.node))
        graph = Graph(owner, stored=stored)
        if isinstance(stored, FunctionProto):
            graph.inputs = [Declared(text(name)) for name in stored.input]
            graph.outputs = [Declared(text(name)) for name in stored.output]
        else:
            graph.inputs = [Declared.read(info) for info in stored.input]
            graph.outputs = [Declared.read(info) for info in stored.output]
            graph.initializers = {text(tensor.name): tensor for tensor in stored.initializer}
            graph.initializers |= {text(sparse.values.name): sparse for sparse in stored.sparse_initializer}
            scope = replace(scope, absent=scope.absent - {declared.name for declared in graph.inputs})
        graph.nodes = [self._node(proto, graph, scope, depth) for proto in stored.node]
        _name(graph.nodes)
        _connect(graph)
        return graph

    def _node(self, stored: NodeProto, graph: Graph, scope: _Scope, depth: int) -> Node:
        proto = stored if scope.attributes is None else _resolved(stored, scope.attributes)
        domain, op = _domain(proto.domain), text(proto.op_type)
        inputs = tuple(["" if name in scope.absent else text(name) for name in proto.input])
        outputs = tuple(map(text, proto.output))
        name = text(proto.name) or f"{op}#{scope.numbered[0]}"
        scope.numbered[0] += 1
        opset = max(0, min(scope.opsets.get(domain, 1), 2**30))  # onnx looks schemas up by a C int
        node = Node(len(self.nodes), name, op, domain, opset, inputs, outputs, proto, stored, graph, {})
        self.nodes.append(node)
        if self.functions and (function := self._function(proto)):
            attributes = {a.name: a for a in (*function.attribute_proto, *proto.attribute)}
            absent = frozenset(function.input) - {
                p for p, given in zip(function.input, inputs, strict=False) if given
            }
            inner = _Scope(scope.opsets | _opsets(function), attributes, absent)
            node.bodies[FUNCTION] = self.graph(function, node, inner, depth + 1)
            _refuse_captures(node.bodies[FUNCTION])
        elif op != "Constant":
            for attribute in proto.attribute:
                if attribute.type == AttributeProto.GRAPH and attribute.name:
                    node.bodies[text(attribute.name)] = self.graph(attribute.g, node, scope, depth + 1)
            if node.bodies:
                node.captures = tuple(
                    dict.fromkeys(c for body in node.bodies.values() for c in body.captures)
                )
        return node


def _resolved(stored: NodeProto, given: dict[str, AttributeProto]) -> NodeProto:
    """Fill in a node's references to the attributes of the function that it stands in."""
    if not any(attribute.ref_attr_name for attribute in stored.attribute):
        return stored
    proto = NodeProto()
    proto.CopyFrom(stored)
    del proto.attribute[:]
    for attribute in stored.attribute:
        source = given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is not None:
            proto.attribute.append(source)
            proto.attribute[-1].name = text(attribute.name)
    return proto


def _name(nodes: list[Node]) -> None:
    """Tell nodes of one name apart: the second becomes `name#2`."""
    taken = {node.name for node in nodes}
    if len(taken) == len(nodes):
        return
    seen: dict[str, int] = {}
    for node in nodes:
        name = node.name
        seen[name] = seen.get(name, 0) + 1
        if seen[name] > 1:
            while f"{name}#{seen[name]}" in taken:
                seen[name] += 1
            node.name = f"{name}#{seen[name]}"
            taken.add(node.name)


def _connect(graph: Graph) -> None:
    given = {declared.name for declared in graph.inputs} | graph.initializers.keys()
    producers = graph.producers
    for node in graph.nodes:
        for name in node.outputs:
            if name in producers or (name and name in given):
                first = f"by {producers[name]}" if name in producers else "as an input or initializer"
                raise ModelError(f"The value {name!r} is defined twice: {first}, and by {node}. Rename one.")
            if name:
                producers[name] = node
    captures: dict[str, None] = {}
    for node in graph.nodes:
        for name in node.reads:
            if producer := producers.get(name):
                if producer.id >= node.id and not graph.early_read:
                    graph.early_read = (node, producer)
            elif name not in given:
                captures[name] = None
    needed = {declared.name for declared in graph.outputs}
    captures |= dict.fromkeys(sorted(needed - given - producers.keys()))
    graph.captures = tuple(captures)
    if graph.early_read:
        graph.nodes = _sorted(graph)
    needed |= {"", *captures}
    for node in reversed(graph.nodes):
        node.last_reads = tuple({*node.inputs, *node.captures, *node.outputs} - needed)
        needed.update(node.last_reads)


def _sorted(graph: Graph) -> list[Node]:
    """Order nodes so that each follows what it reads, and otherwise as in the file."""
    waiting = {node: {graph.producers[n] for n in node.reads if n in graph.producers} for node in graph.nodes}
    followers: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node, producers in waiting.items():
        for producer in producers:
            followers[producer].append(node)
    ready = [(node.id, node) for node in graph.nodes if not waiting[node]]
    order: list[Node] = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for follower in followers[order[-1]]:
            waiting[follower].remove(order[-1])
            if not waiting[follower]:
                heapq.heappush(ready, (follower.id, follower))
    if len(order) == len(graph.nodes):
        return order
    walked: dict[Node, int] = {}
    node = next(node for node in graph.nodes if waiting[node])
    while node not in walked:
        walked[node] = len(walked)
        node = min(waiting[node], key=lambda producer: producer.id)
    cycle = words.listing([str(member) for member in list(walked)[walked[node] :]])
    raise ModelError(f"The graph has a cycle through {cycle}, so it cannot run. Repeat with a Loop instead.")


def _refuse_captures(graph: Graph) -> None:
    for name in graph.captures:
        reader = next((f"{node} reads" for node in graph.nodes if name in node.reads), "The graph returns")
        raise ModelError(
            f"{reader} the value {name!r}, which no node, input or initializer provides. "
            "Restore what made it, or export the model again."
        )
