"""Run one node, or a spelling of it, alone in the browser, on the operands that it has on the CPU."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from onnx import ModelProto, NodeProto, checker, helper, numpy_helper, shape_inference

from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing.comparison import measured
from onnxscope.comparing.gpu_rounding import allowance_for
from onnxscope.comparing.scales import Scales
from onnxscope.model.build import build
from onnxscope.model.graph import Declared, Dim, Model, text
from onnxscope.model.save import copy, embed_small
from onnxscope.repair.respelling.writer import Operand
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace
from onnxscope.trials.runner import Runner

_LOWEST_IR_VERSION = 4  # before it, every initializer had to be an input too


@dataclass(frozen=True)
class Result:
    agrees: bool
    elsewhere: tuple[str, ...] = ()  # the operators that did not run where they were asked to


class Bench:
    def __init__(self, runner: Runner, on_cpu: Trace) -> None:
        self._runner, self._cpu = runner, on_cpu
        self._scales = Scales(on_cpu)

    def operands(self, step: Step) -> list[Operand | None]:
        return [value and Operand(value.content.element, self._fixed(value)) for value in step.operands]

    def _fixed(self, value: Value) -> tuple[int | None, ...]:
        while value.role == "alias" and value.frame.iteration is None:
            value = value.sources[0]
        if value.is_literal:
            return value.shape
        dims = None if value.frame.parent else self._inferred.get(value.name)
        if dims is None or len(dims) != len(value.shape):
            return (None,) * len(value.shape)
        return tuple(size if dim == size else None for dim, size in zip(dims, value.shape, strict=True))

    @cached_property
    def _inferred(self) -> dict[str, tuple[Dim, ...] | None]:
        return inferred_dims(self._cpu.model)

    def result(self, steps: Sequence[Step], nodes: Sequence[NodeProto], opset: int = 0) -> Result:
        """`steps` are those of one node, and `nodes` stand in its place, in another `opset` if given."""
        elsewhere: dict[str, None] = {}
        for step in steps:
            try:
                trace = self._run(step, nodes, opset)
            except OnnxscopeError:  # the nodes do not form a model
                return Result(False)
            if trace.failures or not trace.complete or not self._agrees(step, trace):
                return Result(False)
            elsewhere |= dict.fromkeys(_elsewhere(trace))
        return Result(True, tuple(elsewhere))

    def _run(self, step: Step, nodes: Sequence[NodeProto], opset: int) -> Trace:
        stored, whole = step.spec.stored, self._cpu.model
        proto = ModelProto(ir_version=max(whole.proto.ir_version, _LOWEST_IR_VERSION))
        opsets = {"": whole.standard_opset, step.spec.domain: opset or step.spec.opset}
        proto.opset_import.extend(helper.make_opsetid(*each) for each in opsets.items())
        graph, feeds = proto.graph, {}
        graph.node.extend(nodes)
        for name, value in dict(zip(map(text, stored.input), step.operands, strict=False)).items():
            if value and value.is_literal:
                graph.initializer.append(numpy_helper.from_array(self._cpu.read(value), name))
            elif value:
                graph.input.append(helper.make_tensor_value_info(name, value.content.element, value.shape))
                feeds[name] = self._cpu.read(value)
        for name in filter(None, stored.output):
            graph.output.add(name=text(name))
        return self._runner.step(build(proto, whole.weights, "node", None, self._cpu.backend.limits), feeds)

    def _agrees(self, step: Step, trace: Trace) -> bool:
        """As `compare` would hold it."""
        cpu, scales = self._cpu, self._scales
        for ours, value in zip(trace.outputs, step.outputs, strict=True):
            allowance, scale = allowance_for(cpu, scales, step, value), partial(scales.of, value)
            if measured(step, value.name, cpu.read(value), ours, allowance, scale).kind != "same":
                return False
        return True


def _elsewhere(trace: Trace) -> list[str]:
    """Arithmetic on sizes and constants does not count: a runtime keeps that off the GPU on purpose."""
    asked, data, found = trace.backend.provider_names[0], set[Value](), []
    for step in trace.steps:
        if step.op != "Shape" and any(value.role == "input" or value in data for value in step.inputs):
            data.update(step.outputs)
            use = trace.placed.get(step.spec)
            if use and step.op != "Identity" and not (use.is_exact and use.ran == (asked,)):
                found.append(step.op)
    return found


def inferred_dims(model: Model) -> dict[str, tuple[Dim, ...] | None]:
    """What follows from the declared inputs. The file's other annotations may be those of one export."""
    proto = copy(model.proto)
    embed_small(proto, model.weights)
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        output.ClearField("type")
    with suppress(shape_inference.InferenceError, checker.ValidationError, ValueError):
        proto = shape_inference.infer_shapes(proto, data_prop=True)
    values = (*proto.graph.input, *proto.graph.value_info, *proto.graph.output)
    return {declared.name: declared.dims for declared in map(Declared.read, values)}
