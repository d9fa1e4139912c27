"""Choose the type in which a node computes, where its operands disagree."""

import math
from collections import Counter

from onnx import TensorProto

from onnxscope.base import tensors
from onnxscope.model.graph import Model, Node
from onnxscope.repair.retyping.typed import FLOATS, Typed

# An epsilon can still be lost in these. A node with weights is past that.
_ELEMENTWISE = ("Add", "Clip", "Div", "Equal", "Greater", "Less", "Max", "Min", "Mul", "Sub", "Sum", "Where")
_BOUNDED = ("Cos", "Erf", "Sigmoid", "Sign", "Sin", "Softmax", "Tanh")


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
