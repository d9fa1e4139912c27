"""Which operands of a node share a type, and which types its results then have."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from onnx import checker, shape_inference

from onnxscope.base import tensors
from onnxscope.model.graph import Node
from onnxscope.repair.retyping.typed import FLOATS, Typed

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
        types = {name: tensors.type_proto(given[operand.name]) for name, operand in _named(node, operands)}
        with suppress(checker.ValidationError, shape_inference.InferenceError):
            results = shape_inference.infer_node_outputs(node.schema, node.proto, types)
            return {name: tensors.type_text(result) for name, result in results.items()}
    return {}


def _named(node: Node, operands: Operands) -> list[tuple[str, Typed]]:
    return [(name, operand) for name, operand in zip(node.inputs, operands, strict=True) if operand]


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
