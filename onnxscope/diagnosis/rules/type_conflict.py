"""A node gets operands whose types do not go together.

Unlike PyTorch, ONNX never promotes types, so a float64 or float16 value cannot be combined with float32
weights. The origin is the Cast or the constant that brought in the other type. A conversion to float16
often leaves many such conflicts, and the suggested fix resolves them all at once.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.edit import SetAttribute
from onnxscope.trace.steps import Step, Value

_USUAL = ("tensor(float)", "tensor(int64)", "tensor(bool)")  # where an operator takes several types


def _type_source(value: Value) -> list[Value]:
    """The way from where a value got its type."""
    way = [value]
    while True:
        step = way[-1].step
        operands = way[-1].sources or (step.inputs if step and step.op != "Cast" else ())
        alike = sorted((v for v in operands if v.type == value.type), key=lambda operand: operand.is_literal)
        if not alike:
            return way[::-1]
        way.append(alike[0])


def _formal(step: Step) -> list[Any]:
    schema = step.spec.schema
    return list(schema.inputs) if schema else []


def _not_taken(step: Step) -> tuple[Value, str, list[str]] | None:
    """An operand of a type that the operator never takes there, with that input's name and its types."""
    for value, formal in zip(step.operands, _formal(step), strict=False):
        if value and formal.types and value.type not in formal.types:
            return value, formal.name, sorted(map(tensors.type_label, formal.types))
    return None


def _sharing_a_type(step: Step) -> list[list[Value]]:
    formal = _formal(step)
    groups: dict[str, list[Value]] = {}
    for slot, value in enumerate(step.operands):
        if value and formal:
            groups.setdefault(formal[min(slot, len(formal) - 1)].type_str, []).append(value)
    return list(groups.values())


def _clashing(step: Step) -> list[Value]:
    """The operands that must share a type and do not; or else all of them."""
    mixed = (group for group in _sharing_a_type(step) if len({value.type for value in group}) > 1)
    return next(mixed, list(step.inputs))


def _odd_way(operands: list[Value]) -> list[Value]:
    """The way from the latest node that brought in a type other than float32, or else float32."""
    ways = [way for way in map(_type_source, operands) if way[0].step and not way[0].is_literal]
    ways = [way for way in ways if _is_declared_otherwise(way[0])] or ways
    return min(ways, key=lambda way: (way[0].type == "tensor(float)", -way[0].at), default=[])


def _is_declared_otherwise(value: Value) -> bool:
    """A converter to float16 may change the type that the file declares, and forget the node."""
    declared = value.frame.graph.annotations.get(value.name)
    return declared is not None and declared.type not in ("", value.type)


def _partners(way: list[Value]) -> list[str]:
    """The other values of the odd type that the Cast's result is combined with on its way."""
    names = []
    for before, value in pairwise(way):
        groups = _sharing_a_type(value.step) if value.step and not value.sources else []
        names += [other.name for group in groups if before in group for other in group if other not in way]
    return list(dict.fromkeys(names))


def _recast(way: list[Value], operands: list[Value], taken: list[str]) -> tuple[str, Fix | None]:
    """What to set on the Cast that brought the odd type in, as advice and as a fix."""
    cast = way[0].step if way else None
    if not (cast and cast.op == "Cast"):
        return "", None
    others = {value.type for value in operands if value.is_tensor} - {way[0].type}
    usual = [type_ for type_ in _USUAL if tensors.type_label(type_) in taken]
    wanted = usual[:1] if taken else list(others)
    if len(wanted) != 1:
        return "", None
    element = tensors.element_of(wanted[0])
    change = f"set the attribute “to” of {cast.node} to {tensors.type_label(wanted[0])} ({element})"
    if partners := _partners(way):
        return f"{change} and give {words.listing(partners)} that type too", None
    old, new = way[0].dtype, tensors.dtype_of(element)
    keeps_numbers = old.kind == new.kind and (np.can_cast(old, new) or new == np.float32)
    edit = SetAttribute(cast.spec.id, "to", element)
    return change, Fix(change, (edit,), promise="form" if keeps_numbers else "numbers")


def _needs_a_repair(evidence: Evidence, way: list[Value], operands: list[Value]) -> bool:
    """Whether setting one Cast may be too little, or undo precision that was meant. A repair then decides."""
    element = way[0].content.element
    if len({value.type for value in operands if tensors.is_float(value.content.element)}) < 2:
        return False
    casts = [node for node in evidence.model.nodes if node.op == "Cast" and node.attribute("to") == element]
    is_cast_up = any(tensors.is_float(v.content.element) for v in (way[0].step.inputs if way[0].step else ()))
    return len(casts) > 1 or len(evidence.failures) > 1 or is_cast_up


@rule("load-error", "cast the operands to one type that the operator takes")
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    mixed = step.reason == "mixed-types"
    refused = None if mixed else _not_taken(step)
    operands = [refused[0]] if refused else _clashing(step)
    types = list(dict.fromkeys(tensors.type_label(value.type) for value in operands))
    way = _odd_way(operands)
    origin = (way[0].step if way else None) or step
    clash, advice = "which must be one type" if mixed else "which it does not take", ""
    if refused:
        value, formal, taken = refused
        clash, advice = f"{clash} for its input {formal}", f"cast {value.name} to {' or '.join(taken)}"
    elif way and types[1:]:
        advice = f"make {origin.node} give the other type, or add a Cast before {step.node}"
    change, fix = _recast(way, operands, refused[2] if refused else [])
    if change:
        advice = f"{change}, or add a Cast before {step.node}"
    cause = [f"{origin.title}: the data is {tensors.type_label(way[0].type)} from here on"] if way else []
    told = [f"{value.name} is {tensors.type_label(value.type)}" for value in operands]
    cause.append("; ".join(words.abridged(told, 4, by=[value.type for value in operands])))
    return self.finding(
        f"{step.title} got {words.listing(types)}, {clash}",
        help=advice,
        symptom=Place.at(step),
        origin=Place.at(origin),
        cause=cause,
        fix=None if fix and _needs_a_repair(evidence, way, operands) else fix,
        routes=(tuple(way),),
    )
