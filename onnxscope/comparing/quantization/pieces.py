"""Pair each quantized part of a main graph with the float nodes that it replaces.

A piece lies between values that have the same name in both models. In a QDQ model it also takes in the
QuantizeLinear and DequantizeLinear of its result, as a fused kernel would.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from onnx import TensorProto, helper

from onnxscope.base import tensors
from onnxscope.base.walks import reached
from onnxscope.model import passing
from onnxscope.model.edit import Draft
from onnxscope.model.graph import Graph, Model, Node, text
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

# A quantizer takes these along only if their operand is quantized, so they make no error of their own.
_FOLLOWERS = passing.REARRANGING | {"AveragePool", "Clip", "MaxPool", "Relu", "Resize", "Slice"}
# A node between two roundings may have asked for them or not. ONNX Runtime's quantizer takes these unasked.
_TAKEN_BY_DEFAULT = {
    "Add", "BatchNormalization", "Concat", "Conv", "ConvTranspose", "CumSum", "Gather", "GatherElements",
    "Gemm", "GlobalAveragePool", "InstanceNormalization", "LayerNormalization", "LeakyRelu", "MatMul",
    "Mul", "Pad", "Sigmoid", "Softmax", "Split", "TopK", "Where",
}  # fmt: skip
ON_INTEGERS = ("ConvInteger", "MatMulInteger")
_SUFFIX = "_quantized"  # what ONNX Runtime's quantizer adds to the name of a value


@dataclass(frozen=True)
class Rounding:
    """A QuantizeLinear and a DequantizeLinear in a row. The nodes on both sides of it share it."""

    quantize: Node
    dequantize: Node

    @property
    def before(self) -> str:
        return self.quantize.inputs[0]

    @property
    def after(self) -> str:
        return self.dequantize.outputs[0]


@dataclass(frozen=True, eq=False)
class Piece:
    originals: list[Node]  # of the float model, in running order
    nodes: list[Node]  # of the quantized model, in running order
    operands: list[str]
    results: dict[str, str]  # each value of the float model, and the one of `nodes` that stands for it
    roundings: list[Rounding]  # of its operands and its results

    @property
    def layers(self) -> list[Node]:
        """The float nodes that a quantizer chose to quantize; none if the piece only follows another."""
        return [node for node in self.originals if node.op not in _FOLLOWERS and not node.is_constant]

    @property
    def names(self) -> list[str]:
        """What ONNX Runtime's quantizer calls the layers; "" for one without a name."""
        return [self._name(node) for node in self.layers]

    def _name(self, layer: Node) -> str:
        name = text(layer.proto.name)
        # quantize_dynamic turns a Gemm into a MatMul and an Add before it looks at names.
        is_split = layer.op == "Gemm" and any(node.op == "MatMulInteger" for node in self.nodes)
        return f"{name}_MatMul" if name and is_split else name


def is_narrow(value: Value) -> bool:
    """Whether it has one of the types in which quantized numbers are kept."""
    element = value.content.element
    is_number = value.is_tensor and element not in (TensorProto.BOOL, TensorProto.STRING)
    return is_number and (tensors.bits_of(element) <= 8 or element in (TensorProto.INT16, TensorProto.UINT16))


def narrow_steps(trace: Trace) -> list[Step]:
    return [step for step in trace.steps if any(map(is_narrow, step.inputs))]


def main_values(trace: Trace) -> dict[str, Value]:
    """The tensors of the main graph, by name."""
    values = (value for named in trace.named.values() for value in named)
    return {value.name: value for value in values if value.frame is trace.root and value.is_tensor}


def roundings_of(graph: Graph, name: str) -> list[Rounding]:
    return [
        Rounding(quantize, dequantize)
        for quantize in _readers(graph, name, "QuantizeLinear")
        for dequantize in _readers(graph, quantize.outputs[0], "DequantizeLinear")
    ]


def _readers(graph: Graph, name: str, op: str) -> list[Node]:
    readers = graph.consumers.get(name, ())
    return [node for node in readers if node.op == op and node.inputs[0] == name and node.outputs]


def nodes_behind(graph: Graph, results: Iterable[str], known: Container[str]) -> set[Node]:
    """The nodes that make these results from the known values and the weights."""
    makers = graph.producers

    def before(node: Node) -> list[Node]:
        return [makers[name] for name in node.reads if name in makers and name not in known]

    return set(reached((makers[name] for name in results), before))


def find_pieces(exact: Trace, quantized: Trace, model: Model) -> list[Piece]:
    """`model` is that of the quantized trace, or one with further float values in it."""
    finder = _Finder(exact, quantized, model.graph)
    return [piece for node in exact.model.graph.nodes if (piece := finder.piece_ending_at(node))]


class _Finder:
    def __init__(self, exact: Trace, quantized: Trace, graph: Graph) -> None:
        self.exact_graph, self.graph = exact.model.graph, graph
        ours, theirs = main_values(exact), main_values(quantized)
        self.theirs = theirs
        self.floats = {name for name, value in theirs.items() if tensors.is_float(value.content.element)}
        self.narrow = {name for name, value in theirs.items() if is_narrow(value)}
        self.narrow_before = {name for name, value in ours.items() if is_narrow(value)}
        present = {*graph.producers, *quantized.feeds.values}
        self.shared = {name for name, value in ours.items() if name in present and value.role != "weight"}
        self.order = {node: at for side in (self.exact_graph, graph) for at, node in enumerate(side.nodes)}

    def piece_ending_at(self, last: Node) -> Piece | None:
        made = [name for name in last.outputs if name in self.shared and name in self.graph.producers]
        if not made:
            return None
        originals = nodes_behind(self.exact_graph, made, self.shared)
        if any(name in self.narrow_before for node in originals for name in (*node.reads, *node.outputs)):
            return None
        nodes = nodes_behind(self.graph, made, self.shared)
        if any(node.bodies for node in (*originals, *nodes)):
            return None
        operands = sorted({name for node in nodes for name in node.reads if name in self.shared} - {*made})
        entering = [r for name in operands for r in roundings_of(self.graph, name) if r.dequantize in nodes]
        leaving = [rounding for name in made for rounding in roundings_of(self.graph, name)]
        if not self._is_quantized(nodes, entering, leaving):
            return None
        nodes.update(node for rounding in leaving for node in (rounding.quantize, rounding.dequantize))
        results = {name: name for name in made} | {rounding.before: rounding.after for rounding in leaving}
        return Piece(self._ordered(originals), self._ordered(nodes), operands, results, entering + leaving)

    def _is_quantized(self, nodes: set[Node], entering: list[Rounding], leaving: list[Rounding]) -> bool:
        """A node that only reads what its neighbour rounded is not quantized itself."""
        own = nodes - {node for rounding in entering for node in (rounding.quantize, rounding.dequantize)}
        reads = {name for node in own for name in node.reads}
        if reads & self.narrow:
            return True
        if not (entering and leaving and reads & self.floats <= {r.after for r in entering}):
            return False
        if all(node.op in _FOLLOWERS for node in own):  # A quantizer gives these one scale on both sides.
            return self._scale(entering[0]) == self._scale(leaving[0])
        return any(node.op in _TAKEN_BY_DEFAULT for node in own)

    def _scale(self, rounding: Rounding) -> object:
        scale = self.theirs.get(rounding.quantize.inputs[1]) if rounding.quantize.inputs[1:] else None
        return scale and scale.content.identity

    def _ordered(self, nodes: set[Node]) -> list[Node]:
        return sorted(nodes, key=self.order.__getitem__)


def with_float_values(exact: Trace, quantized: Trace) -> Model:
    """Put float values between layers that hand integers to each other, so that each is a piece.

    The layers of a QOperator model do that, and so does a Gather in a dynamic one. A DequantizeLinear and a
    QuantizeLinear with the same scale between two of them change no number.
    """
    graph = quantized.model.graph
    handovers = [
        (node, slot, scaling, value)
        for node in graph.nodes
        for slot, scaling in _integer_operands(node).items()
        if (value := _stands_for(node.inputs[slot], graph, exact.model.graph))
    ]
    if not handovers:
        return quantized.model
    draft, present = Draft(quantized.model, quantized.backend.limits), set(graph.producers)
    for original, slot, scaling, value in handovers:
        node, integers = draft.node(original.id), original.inputs[slot]
        if value not in present:
            present.add(value)
            draft.insert_before(node, helper.make_node("DequantizeLinear", [integers, *scaling], [value]))
        again = draft.new_name(integers)
        draft.insert_before(node, helper.make_node("QuantizeLinear", [value, *scaling], [again]))
        draft.set_input(node, slot, again)
    return draft.rebuilt()


def is_qoperator(node: Node) -> bool:
    return node.op.startswith("QLinear") or node.op == "QGemm"


def _integer_operands(node: Node) -> dict[int, tuple[str, ...]]:
    """The slots that may hold integers, each with its scale and zero point."""
    if is_qoperator(node):
        return {slot: node.inputs[slot + 1 : slot + 3] for slot in range(len(node.inputs) - 2)}
    if node.op in ON_INTEGERS and node.inputs[2:] and (product := scales_product(node)):
        return {0: (product.inputs[0], node.inputs[2])}
    return {}


def scales_product(node: Node) -> Node | None:
    """The Mul of the two scales, by which the result of a MatMulInteger or a ConvInteger is multiplied."""
    graph = node.graph
    for cast in _readers(graph, node.outputs[0], "Cast"):
        for scaling in _readers(graph, cast.outputs[0], "Mul"):
            if (product := graph.producers.get(scaling.inputs[-1])) and product.op == "Mul":
                return product
    return None


def _stands_for(name: str, graph: Graph, exact: Graph) -> str | None:
    """The float model's name for the integers that one layer hands to the next."""
    maker, value = graph.producers.get(name), name.removesuffix(_SUFFIX)
    if maker is None or maker.op.endswith("QuantizeLinear") or value == name or value not in exact.producers:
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
