"""Run pieces on the float model's operands, and models that follow their errors to the output."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from onnxscope.base import tensors
from onnxscope.comparing.comparison import Difference, measured
from onnxscope.comparing.measure import REPEATABLE
from onnxscope.comparing.quantization.pieces import Piece, main_values
from onnxscope.comparing.quantization.rescaling import lenders, rescale
from onnxscope.comparing.quantization.shipped import LOST, Harm, Shipped
from onnxscope.engine.plain import PlainSession, whole_program
from onnxscope.engine.store import Store
from onnxscope.model.build import build
from onnxscope.model.graph import Model, Node, text
from onnxscope.model.save import copy
from onnxscope.model.weights import UnreadableError, byte_length, is_external
from onnxscope.runtime.client import Worker
from onnxscope.trace.content import Content
from onnxscope.trace.trace import Trace

_LOWEST_IR_VERSION = 4  # before it, every initializer had to be an input too
_PREFIX = "onnxscope_float/"  # for what the float model has under a name that is taken
_MOST_SESSIONS = 64  # in one worker; each keeps its weights and its threads
_MOST_KEPT = 64 * 10**6  # bytes of the pieces' results; the others are computed twice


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


def added_bytes(exact: Model, quantized: Model, pieces: list[Piece], chosen: Collection[Piece]) -> int:
    """By how much the weights grow with the chosen pieces in float. One that others read stays as well."""
    staying = [piece for piece in pieces if piece not in chosen]
    floats = _weights(exact, [node for piece in chosen for node in piece.originals])
    there = {*quantized.graph.initializers, *_tied_weights(quantized, floats, staying)}
    rounded = _weights(quantized, [node for piece in chosen for node in piece.nodes])
    needed = {*floats, *(name for piece in staying for node in piece.nodes for name in node.reads)}
    added = sum(byte_length(tensor) for name, tensor in floats.items() if name not in there)
    return max(added - sum(byte_length(tensor) for name, tensor in rounded.items() if name not in needed), 0)


def hybrid(exact: Model, quantized: Model, pieces: list[Piece], in_float: Collection[Piece]) -> ModelProto:
    """The quantized model with some pieces in float, as a quantizer that skips them would leave it.

    A rounding stays for as long as a piece on either side of it is quantized.
    """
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
        unplaced = (node for node in piece.originals if node not in placed)
        replaced[first] = [_rewired(exact, node, piece, renamed) for node in unplaced]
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


def with_followers(pieces: list[Piece], chosen: Collection[Piece]) -> list[Piece]:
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
    made = deepcopy(node.proto)
    made.name = ""
    made.input[:] = [renamed.get(name) or rounded.get(name, name) for name in node.inputs]
    made.output[:] = [renamed.get(name, name) for name in node.outputs]
    for attribute in made.attribute:
        if is_external(attribute.t):
            model.weights.embed(attribute.t)
    return made


def _embedded(model: Model, tensor: TensorProto) -> TensorProto:
    """A copy that holds its data, because it goes into a model with other files."""
    made = deepcopy(tensor)
    if is_external(made):
        model.weights.embed(made)
    made.name = _PREFIX + text(tensor.name)
    return made


class PieceRunner:
    """Runs pieces alone, with the runtime's optimizations: a fused integer kernel has errors of its own."""

    def __init__(self, exact: Trace, quantized: Trace, model: Model, pieces: list[Piece]) -> None:
        self._exact, self._model = exact, model
        self._lenders = with_followers(pieces, lenders(pieces))
        self._ours, self._theirs = main_values(exact), main_values(quantized)
        self._steps = {step.spec: step for step in exact.steps if step.frame is exact.root}
        self._backend = quantized.backend
        self._store = Store(Worker(self._backend, stepping=False), model.weights, budget=0)
        self._kept: dict[Piece, dict[str, Any]] = {}  # from `difference`, for `errors`
        self._room = _MOST_KEPT

    def difference(self, piece: Piece) -> Difference:
        """The piece's worst result, as a difference at its last layer."""
        step, results = self._steps[piece.layers[-1]], self._results(piece)
        self._room -= sum(array.nbytes for array in results.values())
        if self._room >= 0:
            self._kept[piece] = results
        entries = [
            measured(step, name, self._exact.read(self._ours[name]), array) for name, array in results.items()
        ]
        return replace(max(entries, key=lambda entry: entry.damage), rewritten=True)

    def errors(self, piece: Piece) -> dict[str, Any]:
        """What the piece adds to each float value that it stands for."""
        found = {}
        for name, array in (self._kept.pop(piece, None) or self._results(piece)).items():
            wanted = self._exact.read(self._ours[name])
            if wanted.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    found[name] = np.where(array == wanted, 0, array - wanted).astype(wanted.dtype)
        return found

    def close(self) -> None:
        self._store.close()

    def _results(self, piece: Piece) -> dict[str, Any]:
        operands = {name: self._operand(name) for name in piece.operands}
        proto = piece_alone(self._model, piece, operands)
        if piece not in self._lenders:  # What a borrowed scale costs is the lender's error.
            rescale(proto, self._exact, self._model, self._lenders)
        model = build(proto, self._model.weights, self._model.name, None, self._backend.limits)
        if self._store.runs % _MOST_SESSIONS == _MOST_SESSIONS - 1:
            self._store.close()
        program = whole_program(model, operands, "default", self._backend)
        results, _ = self._store.run(program, [Content.of(array) for array in operands.values()])
        return dict(zip(piece.results, map(self._store.read, results), strict=True))

    def _operand(self, name: str) -> Any:
        """The float model's value, in the type that the other model has there."""
        array = self._exact.read(self._ours[name])
        return array.astype(self._theirs[name].dtype, copy=False) if name in self._theirs else array


class Disturbed:
    """The float model, loaded once, with an input for an error to add to each result of the pieces."""

    def __init__(self, exact: Trace, pieces: list[Piece], output: Shipped) -> None:
        values, model = main_values(exact), exact.model
        results = [values[name] for piece in pieces for name in piece.results]
        zeros = {value.name: np.zeros((), value.dtype) for value in results if value.dtype.kind == "f"}
        proto = with_added_errors(model, zeros, output.value.name)
        disturbed = build(proto, model.weights, model.name, None, exact.backend.limits)
        self._session = PlainSession(disturbed, exact.backend, "none")
        self._feeds = exact.feeds.values | _as_feeds(zeros)
        self._output = output

    def repeats_the_trace(self) -> bool:
        """It does not if the model draws random numbers."""
        return self.harm({}).noise <= REPEATABLE

    def harm(self, errors: dict[str, Any]) -> Harm:
        """What these errors make of the output."""
        *_, outputs = self._session.results(self._feeds | _as_feeds(errors))
        return self._output.harm(outputs[0]) if outputs else LOST

    def close(self) -> None:
        self._session.close()


def _as_feeds(errors: dict[str, Any]) -> dict[str, Any]:
    return {error_input(name): array for name, array in errors.items()}
