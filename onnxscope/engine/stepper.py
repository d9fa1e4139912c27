"""Compute one node or read one constant. A node is wrapped in a model that all like nodes share."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import (
    AttributeProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    helper,
    shape_inference,
)

from onnxscope.base import tensors
from onnxscope.engine.store import Program, Store
from onnxscope.model.graph import Model, Node
from onnxscope.model.save import in_pieces
from onnxscope.model.weights import Piece, UnreadableError
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.runtime.providers import CPU_ALONE, ProviderUse
from onnxscope.runtime.web_setup import TYPES
from onnxscope.trace.content import Content, type_of
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_IR_VERSION = 8  # old enough for old runtimes; newer ones do not hold types or operators against it
_HOLDS_TENSORS = {AttributeProto.TENSOR, AttributeProto.TENSORS, AttributeProto.GRAPH, AttributeProto.GRAPHS}
Typed = tuple[str, Content]
_LITERALS = {"float": np.float32, "int": np.int64, "string": object}
_BUILT_IN = ("ai.onnx", "com.microsoft", "com.ms.")  # how the names of ONNX Runtime's own domains begin


class Programs:
    def __init__(self, backend: Backend) -> None:
        self._static, self._in_browser = backend.compiles, bool(backend.web)
        self._picks_opsets = backend.adapter == "onnxruntime"  # for domains that a model does not import
        self._signatures: dict[Node, object] = {}
        self._made: dict[object, Program] = {}

    def signature(self, node: Node) -> object:
        """Equal for nodes that compute the same function of their operands."""
        signature = self._signatures.get(node)
        if signature is None:
            attributes = b"".join([attribute.SerializeToString() for attribute in node.proto.attribute])
            ports = tuple([bool(name) for name in (*node.inputs, *node.outputs)])
            own = _place(node) if node.is_random else None
            signature = (node.domain, node.op, node.opset, attributes, len(node.inputs), ports, own)
            self._signatures[node] = signature
        return signature

    def baked(self, node: Node, operands: Sequence[Value]) -> list[bool]:
        """Which operands are compiled in. Compilers need shapes, axes and the like as constants."""
        if self._in_browser:
            return [False] * len(operands)
        first = 0 if node.op in ("ConstantOfShape", "Range") else 1
        return [
            self._static and first <= at < len(operands) - len(node.captures) and not value.content.large
            and isinstance(value.content.data, bytes)
            for at, value in enumerate(operands)
        ]  # fmt: skip

    def for_types(self, model: Model, node: Node, types: list[str]) -> Program:
        """The program that serves operands of any shape."""
        key = (self.signature(node), *types)
        return self._made.get(key) or self._make(key, model, node, self._wrap(model, node, types))

    def program(self, model: Model, node: Node, operands: Sequence[Value], detailed: bool = False) -> Program:
        """`detailed` declares shapes and the oldest opset, for nodes that do not compile without."""
        types = [value.type for value in operands]
        if not (detailed or self._static):
            return self.for_types(model, node, types)
        baked = self.baked(node, operands)
        fixed = [v.content.identity if b else v.shape for v, b in zip(operands, baked, strict=True)]
        key = (self.signature(node), *types, detailed, *fixed)
        return self._made.get(key) or self._make(
            key, model, node, self._wrap(model, node, types, operands, detailed)
        )

    def _make(self, key: object, model: Model, node: Node, proto: ModelProto) -> Program:
        holds_tensors = any(attribute.type in _HOLDS_TENSORS for attribute in node.proto.attribute)
        data: list[Piece] = in_pieces(proto, model.weights) if holds_tensors else [proto.SerializeToString()]
        is_random = any(inner.is_random for inner in node.with_bodies())
        options = {"inputs": [given.name for given in proto.graph.input]}
        fits = not self._in_browser or _fits_a_page(proto)
        self._made[key] = Program(data, is_random, options, fits_a_page=fits)
        return self._made[key]

    def _wrap(
        self, model: Model, node: Node, types: list[str], shaped: Sequence[Value] = (), oldest: bool = False
    ) -> ModelProto:
        proto = ModelProto(ir_version=_IR_VERSION)
        graph = proto.graph
        graph.name = "step"
        lone = graph.node.add(op_type=node.op, domain=node.domain, name="step")
        lone.attribute.extend(node.proto.attribute)
        lone.input.extend(name and f"step_in_{at}" for at, name in enumerate(node.inputs))
        lone.output.extend(name and f"step_out_{at}" for at, name in enumerate(node.outputs))
        if node.is_random and node.attribute("seed") is None:
            _seed(lone, node)
        names = [*filter(None, lone.input), *node.captures]
        baked = self.baked(node, shaped)
        for at, name in enumerate(names):
            if shaped and baked[at]:
                held = shaped[at].content
                graph.initializer.add(name=name, data_type=held.element, dims=held.shape, raw_data=held.data)
            else:
                shape = shaped[at].shape if shaped else None
                graph.input.add(name=name, type=tensors.type_proto(types[at], shape))
        for name in filter(None, lone.output):
            graph.output.add(name=name)
        opsets = self._opsets(model, node, oldest)
        proto.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in opsets.items())
        if node.bodies:
            proto.functions.extend(model.proto.functions)
        if self._static:
            with suppress(shape_inference.InferenceError):
                return shape_inference.infer_shapes(proto, data_prop=True)
        return proto

    def _opsets(self, model: Model, node: Node, oldest: bool) -> dict[str, int]:
        """What the model of one node imports."""
        opsets = {("" if o.domain == "ai.onnx" else o.domain): o.version for o in model.proto.opset_import}
        if not node.bodies:
            opsets = {"": min(opsets.get("", 17), 17)}
        for inner in _with_nested(node):
            if inner.imported or not self._picks_opsets:
                opsets[inner.domain] = inner.opset
            else:
                opsets.pop(inner.domain, None)
        if oldest and node.imported and (schema := node.schema):
            opsets[node.domain] = schema.since_version
        return opsets or {"ai.onnx.ml": 1}  # a model must import something

    def without_functions(self, model: Model, call: Node, operands: Sequence[Value]) -> Program:
        """A call by itself, which compiles only if the runtime has an operator of that name."""
        proto = self._wrap(model, call, [value.type for value in operands])
        proto.ClearField("functions")
        return Program(in_pieces(proto, model.weights))


def _fits_a_page(proto: ModelProto) -> bool:
    types = (port.type for port in (*proto.graph.input, *proto.graph.output))
    return all(type_.tensor_type.elem_type in TYPES for type_ in types if type_.WhichOneof("value"))


def _with_nested(node: Node) -> Iterator[Node]:
    """A node and those in its graph attributes. A function that it calls has imports of its own."""
    yield node
    for body in () if node.is_call else node.bodies.values():
        for inner in body.nodes:
            yield from _with_nested(inner)


def with_own_names(message: str, node: Node) -> str:
    """Put the node's names back into what a runtime says about its program."""
    names = {f"step_in_{at}": name for at, name in enumerate(node.inputs)}
    names |= {f"step_out_{at}": name for at, name in enumerate(node.outputs)}
    placeholder = r"""step_(?:in|out)_\d+|(?<=["'(])step(?=["')])|(?<=\] )step(?=" )"""
    return re.sub(placeholder, lambda found: names.get(found[0], node.name), message)


def _place(node: Node) -> str:
    owner = node.graph.owner
    return f"{_place(owner)} {node.name}" if owner else node.name


def _seed(lone: NodeProto, node: Node) -> None:
    """Alone in their sessions, all unseeded nodes would draw the same noise. Give each its own, for good."""
    seed = zlib.crc32(_place(node).encode()) % 2**24
    lone.attribute.append(helper.make_attribute("seed", seed if node.op == "Dropout" else float(seed)))


def _is_expanded(node: Node) -> bool:
    """Whether a runtime may replace the operator by a body that it builds from the operands' shapes."""
    schema = node.schema
    return bool(schema and schema.has_context_dependent_function)


class Stepper:
    """Outlives a trace: the traces that edits fork share its worker, its programs and its tensors."""

    def __init__(self, backend: Backend, worker: Worker, model: Model, memory: int) -> None:
        self.backend = backend
        self.store = Store(worker, model.weights, memory)
        self.programs = Programs(backend)
        self._constants: dict[object, Content] = {}
        self._known_operators: dict[tuple[str, int], bool] = {}
        self.placed: dict[Node, ProviderUse] = {}  # in a browser: what has run each node
        self._native: Stepper | None = None

    def run(self, model: Model, node: Node, operands: Sequence[Value]) -> tuple[list[Typed], float]:
        """Give the results for the outputs that have a name. Raises RefusedError."""
        if node.op.startswith("Sequence") and not node.domain and (quick := self._sequence(node, operands)):
            self.note_place(node, CPU_ALONE)
            return [quick], 0.0
        try:
            return self._run_program(model, node, operands)
        except UnreadableError as error:
            raise RefusedError(Failure("compile", str(error))) from None
        except RefusedError as refusal:
            if refusal.failure.reason != "killed":
                raise
        return self._run_program(model, node, operands)  # one kill from outside says nothing about the node

    def note_place(self, node: Node, use: ProviderUse) -> None:
        """A node in a Loop may run in several places."""
        if self.backend.web and use.started:
            self.placed[node] = self.placed.get(node, ProviderUse()) | use

    def overrules(self, model: Model, call: Node, operands: Sequence[Value]) -> bool:
        """Whether ONNX Runtime has an operator of a function's name. It then ignores the function."""
        may_know = not call.domain or call.domain.startswith(_BUILT_IN) or self.backend.custom_ops
        if not (may_know and self.backend.adapter == "onnxruntime"):
            return False
        key = call.kind, call.opset
        if key not in self._known_operators:
            try:
                self.store.compile(self.programs.without_functions(model, call, operands))
                self._known_operators[key] = True
            except RefusedError as refusal:
                is_unknown = refusal.failure.reason in ("unknown-operator", "opset-too-new")
                self._known_operators[key] = not is_unknown
        return self._known_operators[key]

    def _run_program(self, model: Model, node: Node, operands: Sequence[Value]) -> tuple[list[Typed], float]:
        """Use the program for any shapes, and failing that, one that declares these."""
        try:
            return self._run_once(model, node, operands, detailed=False)
        except RefusedError as refusal:
            stage = refusal.failure.stage
            needs_shapes = stage == "run" and _is_expanded(node)
            is_too_new = self.backend.web and refusal.failure.reason == "opset-too-new"
            if not (stage == "compile" or needs_shapes) or not (self.backend.is_onnxruntime or is_too_new):
                raise
            try:
                return self._run_once(model, node, operands, detailed=True)
            except RefusedError as second:
                raise (refusal if needs_shapes or second.failure.stage == "compile" else second) from None

    def _run_once(
        self, model: Model, node: Node, operands: Sequence[Value], detailed: bool
    ) -> tuple[list[Typed], float]:
        baked = self.programs.baked(node, operands)
        contents = [value.content for value, is_baked in zip(operands, baked, strict=True) if not is_baked]
        program = self.programs.program(model, node, operands, detailed)
        if not program.fits_a_page:
            return self._run_natively(model, node, operands)
        worker = self.store.worker
        if self.backend.web:
            worker.latest_providers = ProviderUse()
        try:
            results, seconds = self.store.run(program, contents)
        finally:  # a kernel that raises has its place too
            self.note_place(node, worker.latest_providers)
        return list(zip(program.types or map(type_of, results), results, strict=False)), seconds

    def _run_natively(self, model: Model, node: Node, operands: Sequence[Value]) -> tuple[list[Typed], float]:
        """In a whole model, a browser may well run a node whose operands its page cannot pass."""
        if self._native is None:
            backend = self.backend.native
            self._native = Stepper(backend, Worker(backend), model, self.store.budget)
            self.store.beside = self._native.store
        self.note_place(node, CPU_ALONE)
        given = [replace(value, content=Content.of(self.store.read(value.content))) for value in operands]
        results, seconds = self._native.run(model, node, given)
        return [(type_, Content.of(self._native.store.read(content))) for type_, content in results], seconds

    def _sequence(self, node: Node, operands: Sequence[Value]) -> Typed | None:
        """Append and look up without the runtime, which would copy the whole sequence in and out."""
        if not operands or not operands[0].type.startswith("seq(tensor") or sum(map(bool, node.outputs)) != 1:
            return None
        sequence, type_ = operands[0].content, operands[0].type
        if node.op == "SequenceLength" and len(operands) == 1:
            return "tensor(int64)", Content.of(np.array(sequence.shape[0], np.int64))
        if node.op == "SequenceInsert" and len(operands) == 2 and type_ == f"seq({operands[1].type})":
            return type_, sequence.appended(operands[1].content)
        if node.op == "SequenceAt" and [value.label for value in operands[1:]] in (["int64[]"], ["int32[]"]):
            position, length = int(self.store.read(operands[1].content)), sequence.shape[0]
            if -length <= position < length:
                return type_[len("seq(") : -1], sequence.data[position % length]
        return None

    def constant(self, model: Model, node: Node) -> Content:
        """The value of a Constant node. Raises UnreadableError."""
        attribute = next(iter(node.proto.attribute), None)
        if attribute is None or len(node.outputs) != 1:
            raise UnreadableError("A Constant needs one value and one output.")
        if attribute.HasField("t") or attribute.HasField("sparse_tensor"):
            return self.weight(model, attribute.t if attribute.HasField("t") else attribute.sparse_tensor)
        try:
            dtype = _LITERALS[attribute.name.removeprefix("value_").removesuffix("s")]
            return Content.of(np.array(node.attribute(attribute.name), dtype))
        except (KeyError, ValueError, TypeError):
            raise UnreadableError(f"Its attribute {attribute.name!r} holds no valid value.") from None

    def weight(self, model: Model, tensor: TensorProto | SparseTensorProto) -> Content:
        if isinstance(tensor, SparseTensorProto):
            tensor = model.weights.dense(tensor, self.backend.limits.tensor)
        extent = model.weights.locate(tensor)
        content = Content.tensor(tensor.data_type, tuple(tensor.dims), None, extent)
        if len(content.shape) > 32 or max(content.shape, default=0) > 2**40:
            raise UnreadableError(f"The tensor {tensor.name!r} has no valid shape.")
        if not (extent and content.large):
            content.data = model.weights.data(tensor)
        if not content.large or isinstance(content.data, list):
            return content
        return self._constants.setdefault((content.element, content.shape, extent or content.data), content)


def stepper_of(trace: Trace) -> Stepper:
    """One that runs on the trace's own worker, where its large values are."""
    store = trace._reader
    assert isinstance(store, Store)
    stepper = Stepper(trace.backend, store.worker, trace.model, store.budget)
    stepper.store = store
    return stepper


def result_types(trace: Trace, step: Step) -> list[str]:
    """The types that a failed step would have given, as the runtime infers them; none if it cannot."""
    stepper = Stepper(trace.backend, Worker(trace.backend), trace.model, 0)
    program = stepper.programs.program(trace.model, step.spec, [*step.inputs, *step.related])
    try:
        stepper.store.compile(program)
    except RefusedError:
        return []
    finally:
        stepper.store.close()
    return program.types or []
