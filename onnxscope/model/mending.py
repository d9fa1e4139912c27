"""Edits that make a graph of nodes that form none, and that declare what a file leaves out."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from onnxscope.base import tensors
from onnxscope.model.edit import Draft, SetAttribute, SetOperand
from onnxscope.model.graph import Declared


@dataclass(frozen=True)
class DeclareInput:
    declared: Declared

    def apply(self, draft: Draft) -> None:
        new = draft.proto.graph.input.add(name=self.declared.name)
        new.type.CopyFrom(tensors.type_proto(self.declared.type, self.declared.dims))


@dataclass(frozen=True)
class DeclareBodyOutput:
    owner: int  # the node whose body it is
    slot: int
    type: str
    rank: int

    def apply(self, draft: Draft) -> None:
        output = draft.node(self.owner).bodies["body"].stored.output[self.slot]
        output.type.CopyFrom(tensors.type_proto(self.type, [None] * self.rank))


@dataclass(frozen=True)
class SetAxes:
    """Tell a Squeeze without axes which to remove. They have been an operand since opset 13."""

    node: int
    axes: tuple[int, ...]

    def apply(self, draft: Draft) -> None:
        node = draft.node(self.node)
        if node.opset < 13:
            SetAttribute(self.node, "axes", list(self.axes)).apply(draft)
        else:
            node.stored.input[1:] = [""]
            SetOperand(self.node, 1, np.array(self.axes, np.int64)).apply(draft)


@dataclass(frozen=True)
class SeparateValues:
    """Give each maker of a value a name of its own. A node reads the latest that the file lists before it."""

    def apply(self, draft: Draft) -> None:
        for holder in (draft.proto.graph, *draft.proto.functions):
            _separate(draft, holder, {})


def _name(port: Any) -> str:
    """The inputs and outputs of a function are plain names."""
    return str(getattr(port, "name", port))


def _separate(draft: Draft, holder: Any, outer: dict[str, str]) -> None:
    """The first maker keeps the name. Of an output, the last one does, so that callers need no change."""
    given = map(_name, (*holder.input, *getattr(holder, "initializer", ())))
    current = outer | {name: name for name in given}
    returned = set(map(_name, holder.output)) - current.keys()
    to_come = Counter(name for node in holder.node for name in node.output)
    renamed = set()
    for node in holder.node:
        node.input[:] = [current.get(name, name) for name in node.input]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _separate(draft, attribute.g, current)
        for at, name in enumerate(node.output):
            to_come[name] -= 1
            if name and (to_come[name] if name in returned else name in current):
                node.output[at] = draft.new_name(f"{name}_renamed")
                renamed.add(name)
            current[name] = node.output[at]
    for at, port in enumerate(holder.output):
        if isinstance(port, ValueInfoProto):
            port.name = current.get(port.name, port.name)
        else:
            holder.output[at] = current.get(port, port)
    for at in reversed(range(len(holder.value_info))):
        if holder.value_info[at].name in renamed:  # it is not known which of the two it describes
            del holder.value_info[at]
