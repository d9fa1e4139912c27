"""The types of a node's operands and results, and the one in which it computes where they disagree."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, checker, shape_inference

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.model.graph import Graph, Model, Node
from onnxscope.repair import guards

# From the narrowest range to the widest.
FLOATS: tuple[int, ...] = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
# An epsilon can still be lost in these. A node with weights is past that.
_ELEMENTWISE = ("Add", "Clip", "Div", "Equal", "Greater", "Less", "Max", "Min", "Mul", "Sub", "Sum", "Where")
_BOUNDED = ("Cos", "Erf", "Sigmoid", "Sign", "Sin", "Softmax", "Tanh")


@dataclass(eq=False)
class Typed:
    name: str
    type: str  # empty if it is unknown
    graph: Graph
    producer: Node | None = None
    is_constant: bool = False
    is_scalar: bool = False  # a constant with one value, however often it is repeated
    largest: float = 0.0  # the magnitudes of the constants that it is computed from
    smallest: float = math.inf
    number: float | None = None  # of a constant with one element

    @property
    def element(self) -> int:
        return tensors.element_of(self.type)

    @property
    def is_float(self) -> bool:
        """Whether it is a tensor that a Cast can bring to another float type."""
        return self.element in FLOATS and self.type.startswith("tensor")

    def overflows(self, element: int) -> bool:
        return self.largest > guards.largest(element)

    def underflows(self, element: int) -> bool:
        return self.smallest < guards.smallest_normal(element)

    def is_exact_in(self, element: int) -> bool:
        if self.number is None or self.overflows(element):
            return False
        return float(np.array(self.number).astype(tensors.dtype_of(element))) == self.number

    def hold(self, array: Array) -> None:
        """Tiny numbers among larger ones do no harm, so only the largest of a constant counts."""
        numbers = tensors.as_numbers(array)
        self.largest = float(np.abs(numbers).max(initial=0, where=np.isfinite(numbers)))
        self.smallest = self.largest or math.inf
        self.number = float(numbers.item()) if numbers.size == 1 else None

    def inherit(self, sources: list["Typed"]) -> None:
        if self.element in FLOATS[1:]:
            self.largest = max((source.largest for source in sources), default=0.0)
            self.smallest = min((source.smallest for source in sources), default=math.inf)


def label(element: int) -> str:
    return tensors.dtype_of(element).name


Operands = list[Typed | None]

_RUNTIME_DOMAINS = ("", "com.microsoft")  # ONNX Runtime's own operators mostly have one float type


@dataclass
class Group:
    """The float operands that must have one type."""

    allowed: list[int]
    members: dict[int, Typed] = field(default_factory=dict)  # by slot


def groups(node: Node, operands: Operands) -> list[Group]:
    floats = {slot: operand for slot, operand in enumerate(operands) if operand and operand.is_float}
    schema = node.schema
    if schema is None:
        return [Group(list(FLOATS), floats)] if floats and node.domain in _RUNTIME_DOMAINS else []
    if node.op == "SequenceInsert" and operands[0] and operands[0].element in FLOATS and floats:
        return [Group([operands[0].element], floats)]
    found: dict[object, Group] = {}
    for slot, operand in floats.items() if schema.inputs else ():
        formal = _formal(schema.inputs, slot)
        allowed = [element for element in FLOATS if tensors.tensor_type(element) in formal.types]
        if allowed:
            key = formal.type_str if formal.is_homogeneous else slot
            found.setdefault(key, Group(allowed)).members[slot] = operand
    return list(found.values())


def result_types(node: Node, operands: Operands) -> list[str]:
    """Empty where nothing tells."""
    schema = node.schema
    if schema is None or not (schema.outputs and node.outputs):
        return [_guessed(node, operands, slot) for slot in range(len(node.outputs))]
    bound = {
        _formal(schema.inputs, slot).type_str: operand.type
        for slot, operand in enumerate(operands if schema.inputs else [])
        if operand and operand.type
    }
    formals = [_formal(schema.outputs, slot) for slot in range(len(node.outputs))]
    types = [next(iter(f.types)) if len(f.types) == 1 else bound.get(f.type_str, "") for f in formals]
    if all(types):
        return types
    inferred = _inferred(node, operands)
    return [
        known or inferred.get(name) or _declared(node, name)
        for known, name in zip(types, node.outputs, strict=True)
    ]


def _formal(formals: Any, slot: int) -> Any:
    return formals[min(slot, len(formals) - 1)]


def _inferred(node: Node, operands: Operands) -> dict[str, str]:
    given = {operand.name: operand.type for operand in operands if operand}
    if node.op == "Cast":
        return {node.outputs[0]: tensors.tensor_type(node.attribute("to", 0))}
    if all(given.values()) and not node.bodies:
        named = zip(node.inputs, operands, strict=True)
        types = {name: tensors.type_proto(given[operand.name]) for name, operand in named if operand}
        with suppress(checker.ValidationError, shape_inference.InferenceError):
            results = shape_inference.infer_node_outputs(node.schema, node.proto, types)
            return {name: tensors.type_text(result) for name, result in results.items()}
    return {}


def _guessed(node: Node, operands: Operands, slot: int) -> str:
    """An operator that ONNX does not define is taken to hand the type of its floats on."""
    declared = _declared(node, node.outputs[slot])
    floats = [operand for operand in operands if operand and operand.is_float]
    if not floats or node.domain not in _RUNTIME_DOMAINS:
        return declared
    if declared:
        follows = tensors.element_of(declared) in FLOATS and slot == 0
    else:
        follows = slot == 0 and floats[0] is operands[0] and "Quantize" not in node.op
    return floats[0].type if follows else declared


def _declared(node: Node, name: str) -> str:
    declared = node.graph.annotations.get(name)
    return declared.type if declared else ""


def main_type(model: Model) -> int:
    """The float type that most weights, inputs and outputs have. The narrower wins a tie."""
    graphs = {model.graph, *(node.graph for node in model.nodes)}
    stored = [tensor for graph in graphs for tensor in graph.initializers.values()]
    stored += [node.attribute("value") for node in model.nodes if node.is_constant]
    votes = Counter(t.data_type for t in stored if isinstance(t, TensorProto) and math.prod(t.dims) > 1)
    votes.update(tensors.element_of(declared.type) for declared in (*model.required, *model.graph.outputs))
    return max(FLOATS, key=lambda element: votes[element])


def chosen(node: Node, operands: list[Typed], allowed: list[int], main: int) -> int:
    """The preferred type, or a wider one if that would ruin a constant."""
    present = [element for element in allowed if any(operand.element == element for operand in operands)]
    if not present:
        return TensorProto.FLOAT if TensorProto.FLOAT in allowed else allowed[-1]
    wanted = _preferred([operand for operand in operands if operand.element in present], main)
    ruined = [operand for operand in operands if _is_ruined(node, operand, wanted)]
    return max([wanted, *(o.element for o in ruined if o.element in allowed)], key=FLOATS.index)


def _preferred(operands: list[Typed], main: int) -> int:
    """A scalar follows the data, so that a part which was cast up on purpose stays precise."""
    deciding = [operand for operand in operands if not operand.is_scalar] or operands
    if any(operand.element == main for operand in deciding):
        return main
    computed = [operand for operand in deciding if not operand.is_constant] or deciding
    return max((operand.element for operand in computed), key=FLOATS.index)


def _is_ruined(node: Node, operand: Typed, element: int) -> bool:
    is_exposed = operand.is_constant or node.op in _ELEMENTWISE
    return operand.overflows(element) or (is_exposed and operand.underflows(element))


def carried(node: Node, operands: list[Typed | None]) -> list[Typed]:
    """The operands whose magnitude can show in a node's result."""
    if node.op in _BOUNDED or node.op.endswith("Normalization") or node.op.endswith("Like"):
        return [operands[0]] if node.op == "CastLike" and operands[0] else []
    given = [operand for operand in operands if operand]
    if node.op in ("Clip", "Div"):
        return given[:1]
    if node.op in ("Max", "Min"):  # a constant is a bound
        return [operand for operand in given if not operand.is_constant]
    return given
