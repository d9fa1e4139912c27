"""Make the nodes that a repair adds, under names that the model does not use."""

from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.model.graph import Model


class Additions:
    """Each method returns the name of its node's result. `take` hands the nodes over."""

    def __init__(self, model: Model) -> None:
        self._nodes: list[NodeProto] = []
        self._taken = {name for node in model.nodes for name in (node.name, *node.inputs, *node.outputs)}
        for graph in {model.graph, *(node.graph for node in model.nodes)}:
            self._taken.update(graph.initializers, (declared.name for declared in graph.inputs))

    def name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def node(self, op: str, operands: list[str], name: str, result: str = "", **attributes: Any) -> str:
        """The result is called like the node, unless `result` gives it a name that is in use."""
        name = self.name(name)
        self._nodes.append(helper.make_node(op, operands, [result or name], name, **attributes))
        return result or name

    def constant(self, number: float | Array, element: int, name: str) -> str:
        value = numpy_helper.from_array(np.array(number, tensors.dtype_of(element)))
        return self.node("Constant", [], name, value=value)

    def take(self) -> tuple[NodeProto, ...]:
        nodes, self._nodes = tuple(self._nodes), []
        return nodes
