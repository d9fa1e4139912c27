"""Make the nodes that a repair adds, under names that the model does not use."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, defs, helper, numpy_helper

from onnxscope.base import tensors
from onnxscope.model.graph import Model
from onnxscope.trials.case import DeclinedError

_ANY_CONSTANT = 9  # the first opset whose Constant holds more than floats


class Additions:
    """Each method returns the name of its node's result. `take` hands the nodes over."""

    def __init__(self, model: Model, scope: str = "added") -> None:
        self._nodes: list[NodeProto] = []
        self._scope = scope  # of the nodes that are given no name
        self.opset = model.standard_opset
        self._shared: dict[bytes, str] = {}
        self._taken = {name for node in model.nodes for name in (node.name, *node.inputs, *node.outputs)}
        for graph in {model.graph, *(node.graph for node in model.nodes)}:
            self._taken.update(graph.initializers, (declared.name for declared in graph.inputs))

    def has(self, op: str) -> bool:
        return bool(defs.has(op, self.opset))

    def name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def node(self, op: str, operands: list[str], name: str = "", result: str = "", **attributes: Any) -> str:
        """The result is called like the node, unless `result` gives it a name that is in use.

        A node without a name is written once, and used again whenever the same is asked for.
        """
        if not self.has(op):
            raise DeclinedError(f"opset {self.opset} has no {op}; convert the model to a later opset")
        node = helper.make_node(op, operands, [], **attributes)
        if name:
            node.name = self.name(name)
        elif (key := node.SerializeToString()) in self._shared:
            return self._shared[key]
        else:
            node.name = self._shared[key] = self.name(f"{self._scope}/{op}_{len(self._shared)}")
        node.output.append(result or node.name)
        self._nodes.append(node)
        return result or node.name

    def append(self, node: NodeProto, name: str) -> None:
        node.name = self.name(name)
        self._nodes.append(node)

    def constant(self, numbers: Any, element: int = TensorProto.INT64, name: str = "") -> str:
        if self.opset < _ANY_CONSTANT and not tensors.is_float(element):
            return self.node("Cast", [self.constant(numbers, TensorProto.DOUBLE)], name, to=element)
        value = numpy_helper.from_array(np.array(numbers, tensors.dtype_of(element)))
        return self.node("Constant", [], name, value=value)

    def take(self) -> tuple[NodeProto, ...]:
        nodes, self._nodes = tuple(self._nodes), []
        return nodes
