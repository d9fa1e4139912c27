"""Collect the edits that give values other types, with a line on each."""

import math
from collections.abc import Hashable
from dataclasses import replace

from onnx import TensorProto

from onnxscope.base import tensors
from onnxscope.model import passing
from onnxscope.model.edit import Edit, SetAttribute
from onnxscope.model.graph import Graph, Model, Node
from onnxscope.model.rewiring import (
    DeclareTypes,
    Follow,
    ReplaceResult,
    RetypeInitializer,
    RetypeValue,
    Splice,
)
from onnxscope.model.weights import EMBEDDED, is_external, location
from onnxscope.repair.additions import Additions
from onnxscope.repair.retyping.operands import FLOATS, Typed, label

_ONLY_MOVE = passing.REARRANGING | {"Expand", "Slice"}
_LARGEST_CONVERTED = 2**16  # elements. An edited model is copied often, with the tensors that it holds.


class Plan:
    """All calls of a function share its nodes, so each edit is filed under the stored object."""

    def __init__(self, model: Model) -> None:
        self._edits: dict[Hashable, tuple[Edit, str]] = {}
        self._additions = Additions(model)
        self._casts: dict[tuple[int, str, int], str] = {}
        self.narrowed: dict[int, set[str]] = {}  # the values that lose digits, by their new type
        self.at_risk: list[str] = []  # those that may become Inf
        self.new_outputs: list[str] = []  # a clause on each output whose type changes

    @property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(edit for edit, _ in self._edits.values())

    @property
    def changes(self) -> tuple[str, ...]:
        return tuple(line for _, line in self._edits.values() if line)

    def convert_operand(self, node: Node, slot: int, way: list[Typed], element: int) -> Typed:
        """`way` leads from the operand back over nodes that only move its elements."""
        value = way[0]
        self._note(value, element)
        if _is_private(way, node) and self._retype(way[-1], element):
            for passed in way:
                passed.type = tensors.tensor_type(element)
            return value
        key, line = (id(node.graph.stored), value.name, element), ""
        if key not in self._casts:
            self._casts[key] = self._cast(value.name, element)
            line = f"a Cast of {value.name} before {node}: {_arrow(value, element)}"
        edit = Splice(node.id, self._additions.take(), ((slot, self._casts[key]),))
        self._edits.setdefault(("operand", id(node.stored), slot), (edit, line))
        return replace(value, type=tensors.tensor_type(element))

    def convert_output(self, value: Typed, element: int) -> None:
        """Give an output of the model the type that is declared."""
        node = value.producer
        assert node
        self._note(value, element)
        if not self._retype(value, element):
            inner = self._additions.name(f"{value.name}_{label(value.element)}")
            self._additions.node("Cast", [inner], f"{value.name}_cast", value.name, to=element)
            edit = Follow(node.id, node.outputs.index(value.name), inner, self._additions.take())
            line = f"a Cast before the output {value.name}: {_arrow(value, element)}"
            self._edits["output", value.name] = edit, line
        value.type = tensors.tensor_type(element)

    def convert_result(self, body: Graph, slot: int, value: Typed, element: int) -> Typed:
        assert body.owner
        self._note(value, element)
        name = self._cast(value.name, element)
        edit = ReplaceResult(body.owner.id, body.key, slot, self._additions.take()[0])
        place = f"at the end of the {body.key} of {body.owner}"
        line = f"a Cast of {value.name} {place}: {_arrow(value, element)}"
        self._edits.setdefault(("result", id(body.stored), slot), (edit, line))
        return replace(value, name=name, type=tensors.tensor_type(element))

    def declare(self, graph: Graph, elements: dict[str, int]) -> None:
        if elements:
            edit = DeclareTypes(*graph.address, elements)
            self._edits.setdefault(("declared", id(graph.stored)), (edit, ""))

    def _cast(self, name: str, element: int) -> str:
        return self._additions.node("Cast", [name], f"{name}_{label(element)}", to=element)

    def _note(self, value: Typed, element: int) -> None:
        is_narrower = FLOATS.index(element) < FLOATS.index(value.element) or element == TensorProto.BFLOAT16
        if is_narrower and not value.is_exact_in(element):
            self.narrowed.setdefault(element, set()).add(value.name)
        if value.overflows(element):
            self.at_risk.append(value.name)

    def _retype(self, value: Typed, element: int) -> bool:
        """Change a value where it is made, if it is a Cast's result or a small constant."""
        node, edit = value.producer, _retyping(value, element)
        if edit:
            what = str(node) if node and not node.is_constant else f"the constant {value.name}"
            key = ("value", id(value.graph.stored), value.name)
            self._edits.setdefault(key, (edit, f"{what}: {_arrow(value, element)}"))
        return edit is not None


def only_moves(node: Node | None) -> bool:
    return bool(node and not node.domain and node.op in _ONLY_MOVE)


def _retyping(value: Typed, element: int) -> Edit | None:
    node, graph = value.producer, value.graph
    if node is None:
        is_default = any(declared.name == value.name for declared in graph.inputs)
        if _is_convertible(graph.initializers.get(value.name)) and not is_default:
            return RetypeInitializer(*graph.address, value.name, element)
        return None
    if node.domain or any(attribute.ref_attr_name for attribute in node.stored.attribute):
        return None
    if node.op == "Cast":
        return SetAttribute(node.id, "to", element)
    if element == TensorProto.BFLOAT16:  # older opsets have no such constants
        return None
    if node.op in ("Constant", "ConstantOfShape") and _is_convertible(node.attribute("value")):
        return RetypeValue(node.id, element)
    return None


def _is_convertible(tensor: object) -> bool:
    """External data stays as it is, behind a Cast that a runtime folds when it loads the model."""
    if not isinstance(tensor, TensorProto) or (is_external(tensor) and location(tensor) != EMBEDDED):
        return False
    return math.prod(tensor.dims) <= _LARGEST_CONVERTED


def _is_private(way: list[Typed], reader: Node) -> bool:
    """Whether nothing else reads the values on the way."""
    for value in way:
        graph = value.graph
        is_result = any(declared.name == value.name for declared in graph.outputs)
        if is_result or graph.consumers.get(value.name) != [reader] or reader.reads.count(value.name) > 1:
            return False
        reader = value.producer or reader
    return True


def _arrow(value: Typed, element: int) -> str:
    return f"{label(value.element)} → {label(element)}"
