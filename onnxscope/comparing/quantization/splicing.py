"""Build the models that are run: one piece, the float model with errors, and a hybrid of both models."""

from collections.abc import Collection
from typing import Any

from onnx import ModelProto, NodeProto, TensorProto, helper

from onnxscope.base import tensors
from onnxscope.comparing.quantization.pieces import Piece
from onnxscope.model.graph import Model, Node, text
from onnxscope.model.save import copy
from onnxscope.model.weights import UnreadableError, is_external

_LOWEST_IR_VERSION = 4  # before it, every initializer had to be an input too
_PREFIX = "onnxscope_float/"  # for what the float model has under a name that is taken


def piece_alone(model: Model, piece: Piece, operands: dict[str, Any]) -> ModelProto:
    """A model that takes these operands, and gives the piece's results in their order."""
    proto = ModelProto(ir_version=max(model.proto.ir_version, _LOWEST_IR_VERSION))
    proto.opset_import.extend(model.proto.opset_import)
    proto.functions.extend(model.proto.functions)
    graph = proto.graph
    graph.name = "piece"
    graph.node.extend(node.proto for node in piece.nodes)
    graph.initializer.extend(_weights(model, piece.nodes).values())
    for name, array in operands.items():
        graph.input.append(helper.make_tensor_value_info(name, tensors.element_for(array.dtype), array.shape))
    for name in piece.results.values():
        graph.output.add(name=name)
    return proto


def _weights(model: Model, nodes: list[Node]) -> dict[str, TensorProto]:
    found = {}
    for name in (name for node in nodes for name in node.reads if name in model.graph.initializers):
        tensor = model.graph.initializers[name]
        if not isinstance(tensor, TensorProto):
            raise UnreadableError(f"The weight {name!r} is sparse.")
        found[name] = tensor
    return found


def error_input(name: str) -> str:
    return f"onnxscope_error/{name}"


def with_added_errors(model: Model, zeros: dict[str, Any], output: str) -> ModelProto:
    """The model with that one output, and with an `error_input` of any shape added to each named value."""
    proto = copy(model.proto)
    graph = proto.graph
    del graph.node[:], graph.output[:]
    graph.output.add(name=output)
    for node in model.graph.nodes:
        graph.node.append(node.proto)
        graph.node[-1].output[:] = [_PREFIX + name if name in zeros else name for name in node.outputs]
        for name in filter(zeros.__contains__, node.outputs):
            element = tensors.element_for(zeros[name].dtype)
            graph.input.append(helper.make_tensor_value_info(error_input(name), element, None))
            graph.node.append(helper.make_node("Add", [_PREFIX + name, error_input(name)], [name]))
    return proto


def hybrid(exact: Model, quantized: Model, pieces: list[Piece], chosen: Collection[Piece]) -> ModelProto:
    """The quantized model with the chosen pieces in float, as a quantizer that skips them would leave it.

    A rounding stays for as long as a piece on either side of it is quantized.
    """
    in_float = _with_followers(pieces, chosen)
    staying = [piece for piece in pieces if piece not in in_float]
    kept = {rounding for piece in staying for rounding in piece.roundings}
    replaced: dict[Node, list[NodeProto]] = {
        rounding.dequantize: [helper.make_node("Identity", [rounding.before], [rounding.after])]
        for piece in in_float
        for rounding in piece.roundings
        if rounding not in kept
    }
    weights = _weights(exact, [node for piece in in_float for node in piece.originals])
    made = {name for piece in in_float for node in piece.originals for name in node.outputs if name}
    private = {*weights, *made} - {name for piece in in_float for name in piece.results}
    renamed = {name: _PREFIX + name for name in private} | _tied_weights(quantized, weights, staying)
    placed: set[Node] = set()  # two pieces may share a float node
    for piece in in_float:
        first, *others = (node for node in piece.nodes if piece.results.keys() & node.outputs)
        replaced |= {node: [] for node in others}
        replaced[first] = [
            _rewired(exact, node, piece, renamed) for node in piece.originals if node not in placed
        ]
        placed.update(piece.originals)
    proto = copy(quantized.proto)
    del proto.graph.node[:]
    proto.graph.node.extend(new for node in quantized.graph.nodes for new in replaced.get(node, [node.proto]))
    proto.graph.initializer.extend(_embedded(exact, tensor) for tensor in weights.values())
    proto.ir_version = max(proto.ir_version, _LOWEST_IR_VERSION)
    _drop_unread(proto)
    return proto


def _drop_unread(proto: ModelProto) -> None:
    """A runtime also runs the nodes whose results nobody reads, and they keep it from fusing others."""
    graph = proto.graph
    needed = {output.name for output in graph.output}
    for at in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[at].output):
            del graph.node[at]
        else:
            needed.update(_reads(graph.node[at]))


def _reads(node: NodeProto) -> list[str]:
    inner = (inner for attribute in node.attribute for inner in attribute.g.node)
    return [*filter(None, node.input), *(name for body_node in inner for name in _reads(body_node))]


def _with_followers(pieces: list[Piece], chosen: Collection[Piece]) -> list[Piece]:
    """The chosen pieces, and those that were quantized only because they follow one of them."""
    found: list[Piece] = []
    in_float: set[str] = set()
    for piece in pieces:
        if piece in chosen or (not piece.layers and in_float.intersection(piece.operands)):
            found.append(piece)
            in_float.update(piece.results)
    return found


def _tied_weights(quantized: Model, weights: Collection[str], staying: list[Piece]) -> dict[str, str]:
    """In a QDQ model, a weight stays rounded for all its readers while one of them is quantized.

    These are the weights in question, each with the value that a DequantizeLinear makes of it.
    """
    found = {}
    for piece in staying:
        for layer in piece.layers:
            twin = next((node for node in piece.nodes if node.op == layer.op), layer)
            for name, read in zip(layer.inputs, twin.inputs, strict=False):
                maker = quantized.graph.producers.get(read)
                if name in weights and maker and maker.op == "DequantizeLinear":
                    found[name] = read
    return found


def _rewired(model: Model, node: Node, piece: Piece, renamed: dict[str, str]) -> NodeProto:
    """A float node that reads its operands where the quantized piece read them."""
    rounded = {rounding.before: rounding.after for rounding in piece.roundings}
    made = NodeProto()
    made.CopyFrom(node.proto)
    made.name = ""
    made.input[:] = [renamed.get(name) or rounded.get(name, name) for name in node.inputs]
    made.output[:] = [renamed.get(name, name) for name in node.outputs]
    for attribute in made.attribute:
        if is_external(attribute.t):
            model.weights.embed(attribute.t)
    return made


def _embedded(model: Model, tensor: TensorProto) -> TensorProto:
    """A copy that holds its data, because it goes into a model with other files."""
    made = TensorProto()
    made.CopyFrom(tensor)
    if is_external(made):
        model.weights.embed(made)
    made.name = _PREFIX + text(tensor.name)
    return made
