"""A node gets operands of types that do not go together.

ONNX never promotes types, so a float64 or float16 value cannot meet float32 weights. The origin is the Cast
or the constant that brought the odd type in.
"""

from typing import Any

from onnxscope import tensors, words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step, Value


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


def _clashing(step: Step) -> list[Value]:
    """The operands that must share a type and do not; or else all of them."""
    formal = _formal(step)
    groups: dict[str, list[Value]] = {}
    for slot, value in enumerate(step.operands):
        if value and formal:
            groups.setdefault(formal[min(slot, len(formal) - 1)].type_str, []).append(value)
    return next(
        (group for group in groups.values() if len({value.type for value in group}) > 1), list(step.inputs)
    )


def _odd_way(operands: list[Value]) -> list[Value]:
    """The way from the latest node that brought in a type other than float32, or else float32."""
    ways = [way for way in map(_type_source, operands) if way[0].step and not way[0].is_literal]
    return min(ways, key=lambda way: (way[0].type == "tensor(float)", -way[0].at), default=[])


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
    cause = [f"{origin.title}: the data is {tensors.type_label(way[0].type)} from here on"] if way else []
    told = [f"{value.name} is {tensors.type_label(value.type)}" for value in operands]
    cause.append("; ".join(words.abridged(told, 4, by=[value.type for value in operands])))
    return self.finding(
        f"{step.title} got {words.listing(types)}, {clash}",
        help=advice,
        symptom=Place.at(step),
        origin=Place.at(origin),
        cause=tuple(cause),
        routes=(tuple(way),),
    )
