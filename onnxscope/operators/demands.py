"""Requirements whose rule knows why they hold and what to change, such as those on packed weights."""

from collections.abc import Sequence

from onnxscope.base import words
from onnxscope.operators.call import Call
from onnxscope.operators.terms import (
    RELATIONS,
    Conflict,
    DeclinedError,
    Number,
    Relation,
    Term,
    term,
    written,
)

Shapes = Sequence[Sequence[Number]]


def need(
    call: Call, left: Number, relation: Relation, right: Number, text: str, why: str = "", advice: str = ""
) -> bool:
    """Record a requirement, and return whether it is met."""
    if not call.violates(left, relation, right):
        return True
    sides = term(left), term(right)
    call.conflicts.append(Conflict("operand", text, *sides, RELATIONS[relation], why=why, advice=advice))
    return False


def need_shape(call: Call, slot: int, role: str, shapes: Shapes, why: str = "", advice: str = "") -> bool:
    """Require an operand, if it is given, to have one of some shapes. The usual one comes first."""
    if not call.has(slot):
        return True
    value, dims = call.value(slot), call.shape(slot)
    choices = dict.fromkeys(written(shape) if shape else "a scalar" for shape in shapes)
    text = f"needs its {role} to be {' or '.join(choices)}, and {value.name} is {value.label}"
    of_rank = [shape for shape in shapes if len(shape) == len(dims)]
    if not of_rank:
        return need(call, len(dims), "==", len(shapes[0]), text, why, advice)
    wanted = _choose(call, dims, of_rank)
    return all(need(call, a, "==", b, text, why, advice) for a, b in zip(dims, wanted, strict=True))


def _choose(call: Call, dims: list[Term], shapes: Shapes) -> Sequence[Number]:
    """The shape that an operand has, or else the usual one."""
    for shape in shapes[1:]:
        if all(call.branch("side", a, "==", b, binding=False) for a, b in zip(dims, shape, strict=True)):
            return shape
    return shapes[0]


def need_single(call: Call, **slots: int) -> None:
    """Require operands, given by their roles, to hold one number for the whole tensor."""
    for role, slot in slots.items():
        why = f"{call.op} takes one {role} for the whole tensor"
        need_shape(call, slot, role, [[], [1]], why, "quantize this tensor as a whole, not per channel")


def need_attribute(call: Call, name: str, given: int, allowed: Sequence[int], advice: str = "") -> None:
    """Require an attribute to be one of a few numbers. Any other ends the rule."""
    choices = words.listing([str(number) for number in allowed], most=9).replace(" and ", " or ")
    text = f"needs its attribute {name} to be {choices}, and it is {given}"
    if not need(call, given, "==", given if given in allowed else allowed[0], text, advice=advice):
        raise DeclinedError(text)
