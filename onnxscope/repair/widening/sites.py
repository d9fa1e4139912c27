"""Give each value of a model one address, and find its type."""

from collections.abc import Iterator
from contextlib import suppress

from onnx import TensorProto, checker, shape_inference

from onnxscope.base import tensors
from onnxscope.model.graph import Declared, Graph, Model
from onnxscope.model.weights import graphs_in
from onnxscope.model.widening import Body, Site
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

HALF, SINGLE = "tensor(float16)", "tensor(float)"


class Sites:
    """All calls of a function share its nodes in the file, so the first call's graph stands for them all."""

    def __init__(self, model: Model) -> None:
        self.model = model
        first = {id(model.graph.stored): model.graph}
        self._bodies: dict[Body, Body] = {None: None}
        for graph in (body for node in model.nodes for body in node.bodies.values()):
            self._bodies[_own_body(graph)] = _own_body(first.setdefault(id(graph.stored), graph))
        self.graphs = list(first.values())

    def body(self, graph: Graph) -> Body:
        """The graph may also be that of an edited model."""
        return self._bodies[_own_body(graph)]

    def named(self, graph: Graph, name: str) -> Site:
        """The value that a name means in a graph."""
        while graph.owner and not _defines(graph, name):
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


def _own_body(graph: Graph) -> Body:
    return (graph.owner.id, graph.key) if graph.owner else None


def _defines(graph: Graph, name: str) -> bool:
    is_input = any(declared.name == name for declared in graph.inputs)
    return is_input or name in graph.producers or name in graph.initializers
