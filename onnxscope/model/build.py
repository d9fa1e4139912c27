"""Turn a ModelProto into graphs of named, ordered nodes, and note where they form no graph."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, defs

from onnxscope.base.errors import ModelError
from onnxscope.base.limits import Limits, how_to_raise
from onnxscope.model.graph import FUNCTION, Declared, Flaw, Graph, Model, Node, text
from onnxscope.model.weights import Weights

_DEEPEST = 200  # whatever the limit says: Python's own stack ends not far beyond
# ONNX Runtime takes the newest version of a standard domain that a model does not import.
_NEWEST = {"": defs.onnx_opset_version(), "ai.onnx.ml": defs.onnx_ml_opset_version()}


def build(proto: ModelProto, weights: Weights, name: str, path: Path | None, limits: Limits) -> Model:
    """A model whose nodes are numbered in the order of the file."""
    builder = _Builder(proto, limits, [], 0)
    graph = builder.main_graph()
    return Model(name, proto, weights, graph, builder.nodes, path, builder.next_id)


def rebuild(model: Model, limits: Limits) -> Model:
    """Read a model's proto again after it was changed in place. Nodes keep their ids and their names."""
    builder = _Builder(model.proto, limits, model.nodes, model.next_id)
    graph = builder.main_graph()
    return Model(model.name, model.proto, model.weights, graph, builder.nodes, None, builder.next_id)


def _place(graph: Graph, stored: NodeProto) -> tuple[int | None, str, int]:
    """What tells a node from all others while its proto is edited in place.

    The NodeProto object alone does not: every call of a function has a node for the same one.
    """
    return *graph.address, id(stored)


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
    def __init__(self, proto: ModelProto, limits: Limits, earlier: list[Node], next_id: int) -> None:
        self.proto = proto
        self.limits = limits
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in proto.functions}
        self.earlier = {_place(node.graph, node.stored): node for node in earlier}
        self.first_new_id = self.next_id = next_id
        self.nodes: list[Node] = []

    def main_graph(self) -> Graph:
        self._refuse_too_many(self._count(self.proto.graph, {}, 0))
        graph = self._graph(self.proto.graph, None, "", _Scope(_opsets(self.proto)), 0)
        _close(graph)
        if not graph.outputs:
            graph.flaws.append(Flaw("no-outputs", graph))
        return graph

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

    def _graph(self, stored: Any, owner: Node | None, key: str, scope: _Scope, depth: int) -> Graph:
        self._refuse_too_deep(depth)
        self._refuse_too_many(len(self.nodes) + len(stored.node))
        graph = Graph(owner, key, stored=stored)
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
        _make_names_unique(graph.nodes, self.first_new_id)
        _connect(graph)
        return graph

    def _node(self, stored: NodeProto, graph: Graph, scope: _Scope, depth: int) -> Node:
        proto = stored if scope.attributes is None else _resolved(stored, scope.attributes, scope.absent)
        domain, op = _domain(proto.domain), text(proto.op_type)
        inputs = tuple(["" if name in scope.absent else text(name) for name in proto.input])
        outputs = tuple(map(text, proto.output))
        node_id, name = self._identity(graph, stored, text(proto.name) or f"{op}#{scope.numbered[0]}")
        scope.numbered[0] += 1
        version = scope.opsets.get(domain, _NEWEST.get(domain, 1))
        opset = max(0, min(version, 2**30))  # onnx looks schemas up by a C int
        node = Node(node_id, name, op, domain, opset, inputs, outputs, proto, stored, graph, {})
        node.imported = domain in scope.opsets or domain not in _NEWEST
        self.nodes.append(node)
        if self.functions and (function := self._function(proto)):
            self._add_function(node, function, scope, depth + 1)
        elif op != "Constant":
            self._add_bodies(node, scope, depth + 1)
        return node

    def _identity(self, graph: Graph, stored: NodeProto, name: str) -> tuple[int, str]:
        """The id and the name that a node had before an edit; for a new node, the next id and `name`."""
        if self.earlier and (earlier := self.earlier.get(_place(graph, stored))):
            return earlier.id, earlier.name
        self.next_id += 1
        return self.next_id - 1, name

    def _add_function(self, call: Node, function: FunctionProto, scope: _Scope, depth: int) -> None:
        attributes = {default.name: default for default in function.attribute_proto}
        attributes.update(_attributes(call.stored, scope.attributes))
        passed = {name for name, given in zip(function.input, call.inputs, strict=False) if given}
        inner = _Scope(scope.opsets | _opsets(function), attributes, frozenset(function.input) - passed)
        call.bodies[FUNCTION] = self._graph(function, call, FUNCTION, inner, depth)
        _close(call.bodies[FUNCTION])

    def _add_bodies(self, node: Node, scope: _Scope, depth: int) -> None:
        for name, attribute in _attributes(node.stored, scope.attributes):
            if attribute.type == AttributeProto.GRAPH and name:
                node.bodies[text(name)] = self._graph(attribute.g, node, text(name), scope, depth)
        if node.bodies:
            captures = (name for body in node.bodies.values() for name in body.captures)
            node.captures = tuple(dict.fromkeys(captures))


def _attributes(
    stored: NodeProto, given: dict[str, AttributeProto] | None
) -> Iterator[tuple[str, AttributeProto]]:
    """A node's attributes by name, with references to those `given` to its function followed.

    They are the model's own objects and no copies, so that an edit inside a body reaches the model.
    """
    for attribute in stored.attribute:
        if given is None or not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in given:
            yield attribute.name, given[attribute.ref_attr_name]


def _resolved(stored: NodeProto, given: dict[str, AttributeProto], absent: frozenset[str]) -> NodeProto:
    """Fill in a node's references to the attributes of the function that it stands in.

    Its bodies are filled in too, and lose the inputs that the call leaves out, because they may run whole.
    """
    if not any(attribute.ref_attr_name or attribute.HasField("g") for attribute in stored.attribute):
        return stored
    proto = NodeProto()
    proto.CopyFrom(stored)
    _fill_in(proto, given, absent)
    return proto


def _fill_in(proto: NodeProto, given: dict[str, AttributeProto], absent: frozenset[str]) -> None:
    for attribute in list(proto.attribute):
        if attribute.ref_attr_name and attribute.ref_attr_name in given:
            name = text(attribute.name)
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            proto.attribute.remove(attribute)
        elif attribute.HasField("g"):
            unshadowed = absent - {info.name for info in attribute.g.input}
            for inner in attribute.g.node:
                for at in [at for at, name in enumerate(inner.input) if name in unshadowed]:
                    inner.input[at] = ""
                _fill_in(inner, given, unshadowed)


def _make_names_unique(nodes: list[Node], first_new_id: int) -> None:
    """Tell nodes of one name apart: the second becomes `name#2`. Only new nodes are renamed."""
    taken = {node.name for node in nodes}
    if len(taken) == len(nodes):
        return
    seen = {node.name: 1 for node in nodes if node.id < first_new_id}
    for node in nodes:
        if node.id < first_new_id:
            continue
        name = node.name
        seen[name] = seen.get(name, 0) + 1
        if seen[name] > 1:
            while f"{name}#{seen[name]}" in taken:
                seen[name] += 1
            node.name = f"{name}#{seen[name]}"
            taken.add(node.name)


def _connect(graph: Graph) -> None:
    """Fill in producers, captures and last reads. The nodes come in the file's order, and are sorted."""
    graph.producers = _producers(graph)
    graph.captures = _captures(graph, graph.given | graph.producers.keys())
    graph.early_read = _early_read(graph)
    if graph.early_read:
        order = _sorted(graph)
        graph.early_read = _early_read(graph)  # the read that closes a cycle is none
        graph.nodes = order
    needed = {"", *graph.captures, *(declared.name for declared in graph.outputs)}
    for node in reversed(graph.nodes):
        node.last_reads = tuple({*node.inputs, *node.captures, *node.outputs} - needed)
        needed.update(node.last_reads)


def _close(graph: Graph) -> None:
    """The main graph and a function have no graph around them to read from."""
    for name in graph.captures:
        takers = list(_takers(graph, name))
        readers = tuple(taker for taker in takers if isinstance(taker, Node))
        where = readers[0].graph if readers else next(t for t in takers if isinstance(t, Graph))
        graph.flaws.append(Flaw("missing", where, name, readers))
    graph.captures = ()


def _takers(graph: Graph, name: str) -> Iterator[Node | Graph]:
    """The nodes that read a value and the graphs that return it, at any depth."""
    for node in graph.consumers.get(name, ()):
        if name in node.inputs:
            yield node
        for body in node.bodies.values():
            yield from _takers(body, name) if name in body.captures else ()
    if any(declared.name == name for declared in graph.outputs):
        yield graph


def _producers(graph: Graph) -> dict[str, Node]:
    producers: dict[str, Node] = {}
    given = graph.given
    for node in graph.nodes:
        for name in filter(None, node.outputs):
            if name in given or name in producers:
                makers = (node,) if name in given else (producers[name], node)
                graph.flaws.append(Flaw("twice", graph, name, makers))
            else:
                producers[name] = node
    return producers


def _captures(graph: Graph, defined: set[str]) -> tuple[str, ...]:
    """The values that a graph reads or returns, and does not define."""
    read = [name for node in graph.nodes for name in node.reads if name not in defined]
    returned = sorted({declared.name for declared in graph.outputs} - defined)
    return tuple(dict.fromkeys(read + returned))


def _early_read(graph: Graph) -> tuple[Node, Node] | None:
    """The first reader that the file lists before its producer, and that producer."""
    listed: set[Node] = set()
    for node in graph.nodes:
        for name in node.reads:
            producer = graph.producers.get(name)
            if producer and producer not in listed:
                return node, producer
        listed.add(node)
    return None


def _sorted(graph: Graph) -> list[Node]:
    """Order nodes so that each follows what it reads, and otherwise as in the file."""
    position = {node: at for at, node in enumerate(graph.nodes)}
    waiting = {node: {graph.producers[n] for n in node.reads if n in graph.producers} for node in graph.nodes}
    followers: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node, producers in waiting.items():
        for producer in producers:
            followers[producer].append(node)
    ready = [position[node] for node in graph.nodes if not waiting[node]]
    order: list[Node] = []
    stuck = iter(graph.nodes)

    def release(follower: Node, producer: Node) -> None:
        waiting[follower].remove(producer)
        if not waiting[follower]:
            heapq.heappush(ready, position[follower])

    start = next(stuck)
    while len(order) < len(graph.nodes):
        if ready:
            order.append(node := graph.nodes[heapq.heappop(ready)])
            for follower in followers[node]:
                release(follower, node)
        elif waiting[start]:
            reader, maker = _cut(graph, _cycle(start, waiting, position))
            followers[maker].remove(reader)
            release(reader, maker)
        else:
            start = next(stuck)
    return order


def _cut(graph: Graph, cycle: list[Node]) -> tuple[Node, Node]:
    """Note a cycle, and take from its first node's operand its producer, so that no walk goes round it."""
    reader, maker = cycle[0], cycle[-1]
    names = [name for name in reader.reads if name in maker.outputs]
    graph.flaws.append(Flaw("cycle", graph, names[0], tuple(cycle)))
    for name in names:
        graph.producers.pop(name, None)
    return reader, maker


def _cycle(node: Node, waiting: dict[Node, set[Node]], position: dict[Node, int]) -> list[Node]:
    """Walk to what a node waits for until one comes up again. The cycle begins with the file's first node."""
    walked: dict[Node, int] = {}
    while node not in walked:
        walked[node] = len(walked)
        node = min(waiting[node], key=position.__getitem__)
    cycle = list(walked)[walked[node] :][::-1]
    first = cycle.index(min(cycle, key=position.__getitem__))
    return cycle[first:] + cycle[:first]
