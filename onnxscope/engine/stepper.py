"""Compute one node, or read one constant: everything that a step needs from model and runtime."""

from collections.abc import Sequence

import numpy as np
from onnx import SparseTensorProto, TensorProto

from onnxscope.engine.programs import Programs
from onnxscope.engine.store import Store
from onnxscope.model.graph import Model, Node
from onnxscope.model.weights import UnreadableError
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.trace.content import Content, type_of
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

Typed = tuple[str, Content]
_LITERALS = {"float": np.float32, "int": np.int64, "string": object}
_BUILT_IN = ("ai.onnx", "com.microsoft", "com.ms.")  # how the names of ONNX Runtime's own domains begin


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

    def run(self, model: Model, node: Node, operands: Sequence[Value]) -> tuple[list[Typed], float]:
        """Give the results for the outputs that have a name. Raises RefusedError."""
        if node.op.startswith("Sequence") and not node.domain and (quick := self._sequence(node, operands)):
            return [quick], 0.0
        try:
            return self._run_program(model, node, operands)
        except UnreadableError as error:
            raise RefusedError(Failure("compile", str(error))) from None
        except RefusedError as refusal:
            if refusal.failure.reason != "killed":
                raise
        return self._run_program(model, node, operands)  # one kill from outside says nothing about the node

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
                self._known_operators[key] = refusal.failure.reason not in (
                    "unknown-operator",
                    "opset-too-new",
                )
        return self._known_operators[key]

    def _run_program(self, model: Model, node: Node, operands: Sequence[Value]) -> tuple[list[Typed], float]:
        """Use the program for any shapes, and failing that, one that declares these."""
        try:
            return self._run_once(model, node, operands, detailed=False)
        except RefusedError as refusal:
            stage = refusal.failure.stage
            needs_shapes = stage == "run" and _is_expanded(node)
            if not (stage == "compile" or needs_shapes) or not self.backend.is_onnxruntime:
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
        results, seconds = self.store.run(program, contents)
        return list(zip(program.types or map(type_of, results), results, strict=False)), seconds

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
