"""Give each value an address, and cut a model into pieces that are in float16 or in float32 as a whole.

A piece is a node, or one value that crosses the border of a body, or an output of the model.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx import TensorProto, checker, shape_inference

from onnxscope.base import tensors
from onnxscope.base.walks import reached
from onnxscope.model import passing
from onnxscope.model.graph import FUNCTION, Declared, Graph, Model, Node
from onnxscope.model.weights import graphs_in
from onnxscope.model.widening import Body, Site, Slot
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

HALF, SINGLE = "tensor(float16)", "tensor(float)"
_TAKES_EITHER = (*passing.CASTING, "Shape", "Size")  # the type of their first operand decides no other
_READS_BITS = ("BitCast",)


class Sites:
    """All calls of a function share its nodes in the file, so the first call's graph stands for them all."""

    def __init__(self, model: Model) -> None:
        self.model = model
        first = {id(model.graph.stored): model.graph}
        self._bodies = {model.graph.address: model.graph.address}
        for graph in (body for node in model.nodes for body in node.bodies.values()):
            self._bodies[graph.address] = first.setdefault(id(graph.stored), graph).address
        self.graphs = list(first.values())

    def body(self, graph: Graph) -> Body:
        """The graph may also be that of an edited model."""
        return self._bodies[graph.address]

    def named(self, graph: Graph, name: str) -> Site:
        """The value that a name means in a graph."""
        while graph.owner and not graph.defines(name):
            graph = graph.owner.graph
        return Site(self.body(graph), name)

    def of(self, value: Value) -> Site:
        return self.named(value.frame.graph, value.name)

    def types(self, trace: Trace) -> dict[Site, str]:
        """As they were seen; where a node has not run, as they are declared or inferred."""
        found: dict[Site, str] = {}
        ran = {step.spec for step in trace.steps if not step.failure}
        if any(node not in ran for node in self.model.nodes):
            found.update(self._inferred())
        seen = [(self.of(value), value.type) for values in trace.named.values() for value in values]
        found.update(seen)
        found.update((site, type_) for site, type_ in seen if HALF in type_)  # calls may differ
        return found

    def _inferred(self) -> Iterator[tuple[Site, str]]:
        proto = inferred = self.model.proto
        with suppress(shape_inference.InferenceError, checker.ValidationError, ValueError):
            inferred = shape_inference.infer_shapes(proto)
        twins = {id(own): twin for own, twin in zip(graphs_in(proto), graphs_in(inferred), strict=True)}
        for graph in self.graphs:
            twin = twins.get(id(graph.stored), graph.stored)
            infos = [info for info in (*twin.value_info, *twin.output) if not isinstance(info, str)]
            for declared in (*graph.inputs, *map(Declared.read, infos)):
                if declared.type:
                    yield self.named(graph, declared.name), declared.type
            for name, tensor in graph.initializers.items():
                if isinstance(tensor, TensorProto):
                    yield self.named(graph, name), tensors.tensor_type(tensor.data_type)


class Read(NamedTuple):
    site: Site
    slot: Slot


@dataclass(eq=False)
class Piece:
    """It lists only values in float16."""

    node: Node | None  # None for an output of the model
    reads: list[Read] = field(default_factory=list)
    makes: list[Site] = field(default_factory=list)

    @property
    def operands(self) -> list[Site]:
        return [read.site for read in self.reads]

    @property
    def is_cast(self) -> bool:
        return bool(self.node and self.node.kind in passing.CASTING)

    @property
    def is_border(self) -> bool:
        return self.node is None or bool(self.node.bodies)


class Pieces:
    def __init__(self, trace: Trace) -> None:
        self.model = trace.model
        self.sites = Sites(trace.model)
        self.types = self.sites.types(trace)
        self.all: list[Piece] = []  # a graph's are in running order
        self.stuck: set[Piece] = set()  # those that cannot be in float32
        self.free_reads: dict[Site, list[Slot]] = {}  # those that take either type
        self._ports: dict[object, Piece] = {}
        for graph in self.sites.graphs:
            for node in graph.nodes:
                self._add(node)
        for at in range(len(self.model.graph.outputs)):
            self._keep(Piece(None), [self._output(self.model.graph, at)], [])
        self.makers = {site: piece for piece in self.all for site in piece.makes}
        self.readers: dict[Site, list[Piece]] = {}
        for piece in self.all:
            for site in dict.fromkeys(piece.operands):
                self.readers.setdefault(site, []).append(piece)
        self.stick([piece for piece in self.all if piece in self.stuck or self._has_outer_sequence(piece)])

    def stick(self, pieces: Iterable[Piece]) -> None:
        self.stuck |= self.with_ties(pieces)

    def with_ties(self, pieces: Iterable[Piece]) -> set[Piece]:
        """No Cast takes a sequence, so its maker and its readers have one type."""
        return set(reached(pieces, self._tied))

    def _tied(self, piece: Piece) -> list[Piece]:
        ends = ((self.makers.get(site), *self.readers.get(site, ())) for site in self._sequences(piece))
        return [other for others in ends for other in others if other]

    def cast_source(self, node: Node) -> Site:
        return self.sites.named(node.graph, node.inputs[0])

    def _sequences(self, piece: Piece) -> list[Site]:
        return [site for site in (*piece.operands, *piece.makes) if self.types[site] != HALF]

    def _has_outer_sequence(self, piece: Piece) -> bool:
        return any(piece.node is None or site not in self.makers for site in self._sequences(piece))

    def _add(self, node: Node) -> None:
        if node.is_call or (node.bodies and node.kind in ("If", "Loop", "Scan")):
            for key, reads, makes in self._borders(node):
                self._keep(self._ports.setdefault(key, Piece(node)), reads, makes)
        elif not node.is_constant:
            self._add_node(node)

    def _add_node(self, node: Node) -> None:
        reads = [self._operand(node, at) for at, name in enumerate(node.inputs) if name]
        makes = [self.sites.named(node.graph, name) for name in node.outputs if name]
        if node.kind in _TAKES_EITHER and reads:
            first = reads.pop(0)
            self.free_reads.setdefault(first.site, []).append(first.slot)
        piece = Piece(node)
        self._keep(piece, reads, makes)
        is_typed = all(site in self.types for site in (*makes, *(read.site for read in reads)))
        if not (is_typed and _takes_float32(node)):
            self.stuck.add(piece)

    def _keep(self, piece: Piece, reads: list[Read], makes: list[Site]) -> None:
        was_empty = not (piece.reads or piece.makes)
        piece.reads += [read for read in reads if self._is_half(read.site) and read not in piece.reads]
        piece.makes += [site for site in makes if self._is_half(site) and site not in piece.makes]
        if was_empty and (piece.reads or piece.makes):
            self.all.append(piece)

    def _is_half(self, site: Site) -> bool:
        return HALF in self.types.get(site, "")

    def _borders(self, node: Node) -> Iterator[tuple[object, list[Read], list[Site]]]:
        """The values that go into a body or come out of it. One that is carried around does both."""
        bodies = list(node.bodies.values())
        first_input, first_output, carried = _layout(node)
        owner = self.sites.body(node.bodies[FUNCTION]) if node.is_call else node.id
        for at, declared in enumerate(bodies[0].inputs[first_input:], first_input):
            given = [self._operand(node, at)] if any(node.inputs[at : at + 1]) else []
            side = "out" if at - first_input < carried else "in"
            yield (owner, side, at - first_input), given, [self.sites.named(bodies[0], declared.name)]
        for at in range(min(len(body.outputs) for body in bodies) - first_output):
            made = [self.sites.named(node.graph, name) for name in node.outputs[at : at + 1] if name]
            yield (owner, "out", at), [self._output(body, at + first_output) for body in bodies], made

    def _operand(self, node: Node, at: int) -> Read:
        slot = Slot(self.sites.body(node.graph), node.id, at)
        return Read(self.sites.named(node.graph, node.inputs[at]), slot)

    def _output(self, graph: Graph, at: int) -> Read:
        return Read(self.sites.named(graph, graph.outputs[at].name), Slot(self.sites.body(graph), None, at))


def _layout(node: Node) -> tuple[int, int, int]:
    """How many of a body's inputs and outputs steer it, and how many values it carries around."""
    if node.kind == "Loop":
        return 2, 1, len(node.inputs) - 2
    if node.kind == "Scan":
        return 0, 0, len(node.inputs) - node.attribute("num_scan_inputs", 0)
    return 0, 0, 0


def _takes_float32(node: Node) -> bool:
    """An operator without a schema is taken to, until a run shows otherwise."""
    if node.bodies or node.kind in _READS_BITS:
        return False
    allowed = [c.allowed_type_strs for c in node.schema.type_constraints] if node.schema else []
    return all(SINGLE in types for types in allowed if HALF in types)
