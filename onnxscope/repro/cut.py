"""Cut the steps from an origin to its symptom out of a trace, as a model with inputs of its own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from onnxscope.base import tensors
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.walks import reached
from onnxscope.engine.stepper import result_types
from onnxscope.inputs.feeds import fits_npz
from onnxscope.model.graph import Declared
from onnxscope.model.save import copy, referenced
from onnxscope.model.weights import Extent, byte_length
from onnxscope.provenance.links import Provenance
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_LOWEST_IR_VERSION = 4  # before it, every initializer had to be an input too
_LARGEST_UNCUT = 4 * 10**9  # bytes of weights; a copy of a larger model is no help to anybody
_HEAVY = 16 * 2**20  # bytes from which a value that is made of weights alone is made again, and not stored
_LONGEST_PREPARATION = 4  # steps, such as DequantizeLinear, Cast and Transpose


@dataclass(frozen=True)
class Cut:
    """A model of some steps, and the feeds that bring in what those read from the rest."""

    steps: list[Step]
    proto: ModelProto
    feeds: dict[str, Any]
    nodes: int
    names: dict[Value, str]  # of the values in the new model


def cut_out(trace: Trace, provenance: Provenance, origin: Step, symptom: Step, keep_annotations: bool) -> Cut:
    """Sizes are left free, unless `keep_annotations` says that the declared shapes are at fault."""
    steps = _with_preparations(_between(origin, symptom))
    builder = _Builder(trace, keep_annotations)
    for step in steps:
        builder.add_step(step)
    builder.add_outputs(steps[-1], provenance)
    builder.add_imports(steps)
    return Cut(steps, builder.proto, builder.feeds, len(steps), builder.name_of)


def cut_of(trace: Trace, steps: list[Step], fixes_sizes: bool) -> Cut:
    """Any steps of the main graph. Its outputs are the model's, and the results that none of them reads."""
    builder = _Builder(trace, fixes_sizes)
    for step in steps:
        builder.add_step(step)
    graph, results = builder.graph, set(trace.results)
    read = {name for node in graph.node for name in node.input}
    for value in (value for step in steps for value in step.outputs):
        if (name := builder.name_of[value]) not in read or value in results:
            graph.output.add(name=name, type=tensors.type_proto(value.type, (None,) * len(value.shape)))
    builder.add_imports(steps)
    return Cut(steps, builder.proto, builder.feeds, len(steps), builder.name_of)


def showing_origin(cut: Cut, origin: Step) -> Cut | None:
    """The cut with the origin's results as further outputs; None if that adds none.

    A runtime may compute in a wider type between nodes, but it must round an output.
    """
    proto = copy(cut.proto)
    outputs = {output.name for output in proto.graph.output}
    for value in origin.outputs:
        if (name := cut.names.get(value)) and name not in outputs:
            proto.graph.output.add(name=name, type=tensors.type_proto(value.type, (None,) * len(value.shape)))
    return replace(cut, proto=proto) if len(proto.graph.output) > len(outputs) else None


def uncut(trace: Trace) -> Cut | None:
    """The whole model on its own feeds; None if a reproducer's files cannot hold them."""
    model, feeds = trace.model, trace.feeds.given
    are_arrays = all(isinstance(feed, np.ndarray) and fits_npz(feed) for feed in feeds.values())
    if not are_arrays or trace.unreadable or sum(map(byte_length, referenced(model.proto))) > _LARGEST_UNCUT:
        return None
    return Cut(list(trace.steps), model.proto, feeds, len(model.nodes), {})


def _unaliased(value: Value) -> Value:
    """The value itself, where this is only its name inside or outside a body."""
    while value.role == "alias":
        value = value.sources[0]
    return value


def _between(origin: Step, symptom: Step) -> list[Step]:
    """The steps on any way from one to the other. Bodies are laid flat, with the iterations that ran."""
    if symptom.inner and symptom.outputs and (maker := _unaliased(symptom.outputs[0]).step):
        symptom = maker
    ancestors = _ancestors(symptom, origin.index)
    kept = {origin: None} if origin in ancestors else {}  # a set that keeps its order
    for step in sorted(ancestors, key=lambda step: step.index):
        if step is symptom or any(_unaliased(value).step in kept for value in step.inputs):
            kept[step] = None
    return list(kept)


def _ancestors(last: Step, first_index: int) -> set[Step]:
    """A step and those that it depends on, back to an index."""

    def makers(step: Step) -> list[Step]:
        made_by = (_unaliased(value).step for value in step.inputs)
        return [maker for maker in made_by if maker and maker.index >= first_index and not maker.inner]

    return set(reached([last], makers))


def _with_preparations(steps: list[Step]) -> list[Step]:
    """Add the steps that turn weights into a heavy operand, as a Transpose does for a tied embedding."""
    heavy = [value for step in steps for value in step.inputs if value.content.nbytes > _HEAVY]
    added = [step for value in heavy for step in _preparation(value, _LONGEST_PREPARATION) or ()]
    return sorted({*steps, *added}, key=lambda step: step.index)


def _preparation(value: Value, depth: int) -> list[Step] | None:
    """The steps that make a value of weights alone; None if more goes into it."""
    value = _unaliased(value)
    step = value.step
    if value.is_literal:
        return []
    if not (depth and step) or step.spec.bodies or step.spec.is_random:
        return None
    steps = [step]
    for operand in step.inputs:
        if (earlier := _preparation(operand, depth - 1)) is None:
            return None
        steps += earlier
    return steps


def _output_rank(step: Step, at: int, provenance: Provenance) -> int:
    """The rank that an output had; if the step failed, the predicted one or that of its first operand."""
    if step.outputs:
        return len(step.outputs[at].shape)
    predicted = provenance.predict(step).shapes
    if at < len(predicted):
        return len(predicted[at])
    return len(step.inputs[0].shape) if step.inputs else 0


def _output_type(step: Step, at: int, declared: Declared, trace: Trace) -> str:
    """The type that an output had; if the step failed, the best that the runtime or the file can tell."""
    types = [value.type for value in step.outputs]
    if not types and not step.inner:
        types = result_types(trace, step)
    if at < len(types):
        return types[at]
    if declared.type:
        return declared.type
    if step.inputs and not step.inner:
        return step.inputs[0].type
    return "tensor(float)"


def _unique(name: str, taken: set[str]) -> str:
    """Take a name, with a number if need be: the iterations of a loop all bring the same ones."""
    made, number = name, 1
    while made in taken:
        number += 1
        made = f"{name}_{number}"
    taken.add(made)
    return made


class _Builder:
    """Grows the model and its feeds, one step at a time."""

    def __init__(self, trace: Trace, keep_annotations: bool) -> None:
        self.trace = trace
        self.keep_annotations = keep_annotations
        self.feeds: dict[str, Any] = {}
        ir_version = max(trace.model.proto.ir_version, _LOWEST_IR_VERSION)
        self.proto = ModelProto(ir_version=ir_version, producer_name="onnxscope")
        self.graph = self.proto.graph
        self.graph.name = "reproducer"
        self.name_of: dict[Value, str] = {}
        self.value_names: set[str] = set()
        self.node_names: set[str] = set()

    def add_step(self, step: Step) -> None:
        """Append a step's node, after bringing in what it reads and no earlier step has made."""
        spec = step.spec
        self._add_captures(step)
        node = NodeProto(op_type=spec.op, domain=spec.domain, attribute=spec.proto.attribute)
        node.name = _unique(spec.name, self.node_names)
        node.input.extend([self._operand(value) if value else "" for value in step.operands])
        node.output.extend([_unique(name, self.value_names) if name else "" for name in spec.outputs])
        self.graph.node.append(node)
        for value in step.outputs:
            self.name_of[value] = node.output[value.slot]
            declared = spec.graph.annotations.get(value.name)
            if self.keep_annotations and declared and declared.type:
                type_ = tensors.type_proto(declared.type, declared.dims)
                self.graph.value_info.add(name=self.name_of[value], type=type_)

    def add_outputs(self, last: Step, provenance: Provenance) -> None:
        """Make the outputs of the step that was added last those of the model."""
        originals = filter(None, last.spec.outputs)
        names = filter(None, self.graph.node[-1].output)
        for at, (original, name) in enumerate(zip(originals, names, strict=True)):
            declared = last.spec.graph.annotations.get(original, Declared(original))
            if self.keep_annotations and declared.dims:
                dims = declared.dims
            else:
                dims = (None,) * _output_rank(last, at, provenance)
            type_ = _output_type(last, at, declared, self.trace)
            self.graph.output.add(name=name, type=tensors.type_proto(type_, dims))

    def add_imports(self, steps: list[Step]) -> None:
        """Name the opsets that the steps ran with, and copy the functions that they may call."""
        original = self.trace.model.proto
        opsets = {}
        for entry in original.opset_import:
            opsets["" if entry.domain == "ai.onnx" else entry.domain] = entry.version
        opsets |= {step.spec.domain: step.spec.opset for step in steps}
        self.proto.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
        if any(step.spec.bodies for step in steps):
            self.proto.functions.extend(original.functions)

    def _add_captures(self, step: Step) -> None:
        """A body reads outer values by their names, so those must be there under the same names."""
        for name in step.spec.captures:
            ours = self._operand(self.trace.find(name, step.index, step.frame))
            if ours != name:
                theirs = _unique(name, self.value_names)
                self.graph.node.append(helper.make_node("Identity", [ours], [theirs]))

    def _operand(self, value: Value) -> str:
        """The name of a value in the new model."""
        value = _unaliased(value)
        if value not in self.name_of:
            if value.is_literal and isinstance(extent := value.content.source, Extent):
                self.name_of[value] = self._refer_to(value, extent)
            else:
                self.name_of[value] = self._bring_in(value.name, self.trace.read(value), value.is_literal)
        return self.name_of[value]

    def _refer_to(self, weight: Value, extent: Extent) -> str:
        """Add a weight without reading it."""
        name = _unique(weight.name, self.value_names)
        tensor = self.graph.initializer.add(name=name, data_type=weight.content.element, dims=weight.shape)
        self.trace.model.weights.refer(tensor, extent)
        return name

    def _bring_in(self, name: str, data: Any, constant: bool) -> str:
        """Add a value from outside the cut: as a weight, as an input, or as a sequence of inputs."""
        name = _unique(name, self.value_names)
        if isinstance(data, list):
            items = [self._bring_in(f"{name}_{at}", item, False) for at, item in enumerate(data)]
            op = "SequenceConstruct" if items else "SequenceEmpty"
            self.graph.node.append(helper.make_node(op, items, [name]))
        elif not isinstance(data, np.ndarray):
            raise OnnxscopeError(f"{name} is a map or an empty optional, which inputs.npz cannot hold.")
        elif constant or not fits_npz(data):
            self.graph.initializer.append(numpy_helper.from_array(data, name))
        else:
            dims = data.shape if self.keep_annotations else [None] * data.ndim
            element = tensors.element_for(data.dtype)
            self.graph.input.append(helper.make_tensor_value_info(name, element, dims))
            self.feeds[name] = data
        return name
