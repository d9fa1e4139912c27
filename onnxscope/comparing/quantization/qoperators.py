"""Give a QOperator model its float values back, so that it falls into pieces as other models do.

Its layers hand integers to each other. A DequantizeLinear and a QuantizeLinear with the same scale between
two of them change no number.
"""

from onnx import helper

from onnxscope.model.draft import Draft
from onnxscope.model.graph import Graph, Model, Node
from onnxscope.trace.trace import Trace

_SUFFIX = "_quantized"  # what ONNX Runtime's quantizer adds to the name of a value


def with_float_values(exact: Trace, quantized: Trace) -> Model:
    graph = quantized.model.graph
    handovers = [
        (node, slot, value)
        for node in graph.nodes
        if node.op.startswith("QLinear") or node.op == "QGemm"
        for slot, name in enumerate(node.inputs[:-2])
        if (value := _stands_for(name, graph, exact.model.graph))
    ]
    if not handovers:
        return quantized.model
    draft, present = Draft(quantized.model, quantized.backend.limits), set(graph.producers)
    for original, slot, value in handovers:
        node = draft.node(original.id)
        integers, *scaling = original.inputs[slot : slot + 3]  # each operand has its scale and zero point
        if value not in present:
            present.add(value)
            draft.insert_before(node, helper.make_node("DequantizeLinear", [integers, *scaling], [value]))
        again = draft.new_name(integers)
        draft.insert_before(node, helper.make_node("QuantizeLinear", [value, *scaling], [again]))
        draft.set_input(node, slot, again)
    return draft.rebuilt()


def _stands_for(name: str, graph: Graph, exact: Graph) -> str | None:
    """The float model's name for the integers that one layer hands to the next."""
    maker, value = graph.producers.get(name), name.removesuffix(_SUFFIX)
    if maker is None or maker.op == "QuantizeLinear" or value == name or value not in exact.producers:
        return None
    readers = exact.consumers.get(value, [])
    if len(readers) == 1 and _was_folded(readers[0], graph, name):
        return readers[0].outputs[0]
    return value


def _was_folded(reader: Node, graph: Graph, integers: str) -> bool:
    """A quantizer drops a Relu or a Clip where the range of the integers does its work."""
    if reader.op not in ("Relu", "Clip"):
        return False
    maker = graph.producers.get(reader.outputs[0])
    return maker is None or maker.inputs[:1] == (integers,)
