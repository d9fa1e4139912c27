"""A copy of a model that edits change in place, while its nodes keep their ids and their names."""

from onnx import ModelProto, NodeProto

from onnxscope.base.limits import Limits
from onnxscope.model.build import build, rebuild
from onnxscope.model.graph import Graph, Model, Node, text
from onnxscope.model.save import copy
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

    @property
    def main_graph(self) -> Graph:
        """Only its `stored` is sure to show the edits so far."""
        return self._model.graph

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
        self._rewired = True

    def insert_after(self, node: Node, new: NodeProto) -> None:
        nodes = node.graph.stored.node
        nodes.insert(next(at for at, stored in enumerate(nodes) if stored is node.stored) + 1, new)
        self._rewired = True

    def append(self, graph: Graph, new: NodeProto) -> None:
        graph.stored.node.append(new)
        self._rewired = True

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
