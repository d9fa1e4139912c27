"""What a spelling knows of its node, and how it writes the nodes that take its place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import NodeProto, TensorProto, helper

from onnxscope.model.graph import Node, text
from onnxscope.model.rewiring import Rewrite
from onnxscope.repair.additions import Additions
from onnxscope.trials.case import DeclinedError

Dims = tuple[int | None, ...]
_AXES_AS_OPERAND = 18  # the opset from which ReduceMean takes them so


@dataclass(frozen=True)
class Operand:
    element: int
    dims: Dims  # None for an axis that may have another size in another run


@dataclass(frozen=True)
class Spelling:
    how: str  # it goes on from "write Conv"
    edit: Rewrite
    side_effect: str = ""


class Writer:
    """It gives no size that this run alone has, so a spelling holds at every size."""

    def __init__(self, node: Node, operands: Sequence[Operand | None], additions: Additions) -> None:
        self.node, self.operands, self._additions = node, operands, additions
        self.inputs, self.outputs = (
            list(map(text, names)) for names in (node.stored.input, node.stored.output)
        )
        self.opset = additions.opset if node.domain else node.opset  # of ONNX's own operators
        self.side_effect = ""

    def operand(self, slot: int) -> Operand:
        if slot >= len(self.operands) or not (found := self.operands[slot]):
            raise DeclinedError("an operand is missing")
        return found

    def input(self, slot: int) -> str:
        return "".join(self.inputs[slot : slot + 1])

    def output(self, slot: int) -> str:
        return "".join(self.outputs[slot : slot + 1])

    def name(self, wanted: str) -> str:
        return self._additions.name(f"{self.node.name}/{wanted}")

    def add(self, op: str, *operands: str, result: str = "", **attributes: Any) -> str:
        return self._additions.node(op, list(operands), f"{self.node.name}/{op}", result, **attributes)

    def append(self, node: NodeProto) -> None:
        self._additions.append(node, f"{self.node.name}/{node.op_type}")

    def constant(self, numbers: Any, element: int = TensorProto.INT64) -> str:
        return self._additions.constant(numbers, element, f"{self.node.name}/Constant")

    def mean(self, value: str, axes: Sequence[int]) -> str:
        if self.opset < _AXES_AS_OPERAND:
            return self.add("ReduceMean", value, axes=list(axes))
        return self.add("ReduceMean", value, self.constant(list(axes)))

    def again(self, inputs: Sequence[str] = (), outputs: Sequence[str] = (), **changes: Any) -> str:
        """The node itself with other operands, results or attributes. None removes an attribute."""
        node = self.node
        made = NodeProto(op_type=node.op, input=inputs or self.inputs, output=outputs or self.outputs)
        if node.domain:
            made.domain = node.domain
        made.attribute.extend(each for each in node.proto.attribute if each.name not in changes)
        made.attribute.extend(helper.make_attribute(*each) for each in changes.items() if each[1] is not None)
        self.append(made)
        return text(made.output[0])

    def spelled(self, spell: "Spell") -> Spelling | None:
        """None if that spelling does not fit the node."""
        self.side_effect = ""
        try:
            how = spell(self)
        except DeclinedError:
            how = ""
        nodes = self._additions.take()
        return Spelling(how, Rewrite(self.node.id, nodes), self.side_effect) if how else None


Spell = Callable[[Writer], str]  # it writes the nodes and says how; an empty text if it does not fit
