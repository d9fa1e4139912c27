"""Cut the steps from an origin to its symptom out into a small model that fails by itself."""

import io
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, checker, helper, numpy_helper

from onnxscope import tensors, words
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.engine.recorder import Recorder
from onnxscope.engine.runner import Runner, result_types
from onnxscope.errors import OnnxscopeError
from onnxscope.examination.examination import Examination
from onnxscope.files import check_writable, writing_together
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.load import load
from onnxscope.model.save import to_bytes
from onnxscope.runtime.client import Worker
from onnxscope.trace.steps import Step, Value


@dataclass(frozen=True, repr=False)
class Reproducer:
    """A folder with model.onnx, inputs.npz and run.py.

    `verified` says that it was seen to fail the same way.
    """

    folder: Path
    nodes: int
    verified: bool

    def __repr__(self) -> str:
        seen = "it shows the same fault" if self.verified else "but it does NOT show the same fault by itself"
        return words.plain(f"Saved {words.count(self.nodes, 'node')} to {self.folder}; {seen}.")


def save_reproducer(
    report: Report, finding: Finding, folder: Path, overwrite: bool, input_files: Collection[Path] = ()
) -> Reproducer:
    """Write all three files or none, and never over the model, its data or the `input_files`."""
    trace = report.evidence.trace
    symptom = finding.symptom and finding.symptom.step
    if symptom is None:
        raise OnnxscopeError(
            f"This finding shows at no node, so there is nothing to cut out: {finding.message}."
        )
    paths = [folder / name for name in ("model.onnx", "inputs.npz", "run.py")]
    examined = [*trace.model.weights.files, *input_files]
    for path in paths:
        check_writable(path, overwrite, examined)
    cut = _Cut(report, annotated=finding.rule == "stale-annotation")
    steps = _between((finding.origin and finding.origin.step) or symptom, symptom)
    model = to_bytes(cut.model(steps), trace.model.weights)
    verified = _passes_checker(model) and _fails_alike(report, finding, steps[-1], model, cut.feeds)
    script = files(__package__).joinpath("run.py.txt").read_bytes()
    with writing_together(paths, overwrite, examined) as opened:
        for file, data in zip(opened, (model, _archive(cut.feeds), script), strict=True):
            file.write(data)
    return Reproducer(folder, len(steps), verified)


def _unaliased(value: Value) -> Value:
    while value.role == "alias":
        value = value.sources[0]
    return value


def _between(origin: Step, symptom: Step) -> list[Step]:
    """The steps on any way from one to the other. Bodies are laid flat, with the iterations that ran."""
    if symptom.inner and symptom.outputs and (maker := _unaliased(symptom.outputs[0]).step):
        symptom = maker
    ancestors, pending = {symptom}, [symptom]
    while pending:
        for value in pending.pop().inputs:
            step = _unaliased(value).step
            if step and step.index >= origin.index and not step.inner and step not in ancestors:
                ancestors.add(step)
                pending.append(step)
    kept = {origin: None} if origin in ancestors else {}
    for step in sorted(ancestors, key=lambda step: step.index):
        if step is symptom or any(_unaliased(value).step in kept for value in step.inputs):
            kept[step] = None
    return list(kept)


class _Cut:
    def __init__(self, report: Report, annotated: bool) -> None:
        self.tracer, self.trace = report.evidence.tracer, report.evidence.trace
        self.annotated = annotated
        self.feeds: dict[str, Any] = {}
        self.proto = ModelProto(ir_version=self.trace.model.proto.ir_version, producer_name="onnxscope")
        self.proto.ir_version = max(self.proto.ir_version, 4)
        self.graph = self.proto.graph
        self.names: dict[Value, str] = {}
        self.taken: set[tuple[str, str]] = set()

    def model(self, steps: list[Step]) -> ModelProto:
        self.graph.name = "reproducer"
        for step in steps:
            self._add(step)
        last = steps[-1]
        predicted = self.tracer.predict(last).shapes
        types = [value.type for value in last.outputs]
        if not types and not last.inner:
            types = result_types(self.trace, last)
        like = last.inputs[0] if last.inputs else None
        for at, name in enumerate(filter(None, self.graph.node[-1].output)):
            shape = (
                last.outputs[at].shape
                if last.outputs
                else predicted[at]
                if predicted[at:]
                else like.shape
                if like
                else ()
            )
            declared = last.spec.graph.annotations.get(last.spec.outputs[at])
            type_ = (
                types[at]
                if types[at:]
                else declared.type
                if declared and declared.type
                else like.type
                if like and not last.inner
                else "tensor(float)"
            )
            dims = declared.dims if self.annotated and declared and declared.dims else [None] * len(shape)
            self.graph.output.add(name=name, type=tensors.type_proto(type_, dims))
        opsets = {
            entry.domain.replace("ai.onnx", "") if entry.domain == "ai.onnx" else entry.domain: entry.version
            for entry in self.trace.model.proto.opset_import
        }
        opsets |= {step.spec.domain: step.spec.opset for step in steps}
        self.proto.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
        if any(step.spec.bodies for step in steps):
            self.proto.functions.extend(self.trace.model.proto.functions)
        return self.proto

    def _unique(self, what: str, name: str) -> str:
        made, number = name, 1
        while (what, made) in self.taken:
            number += 1
            made = f"{name}_{number}"
        self.taken.add((what, made))
        return made

    def _add(self, step: Step) -> None:
        spec = step.spec
        for name in spec.captures:  # a body reads these by their names
            captured = self.trace.find(name, step.index, step.frame)
            if (given := self._name(captured)) != name:
                self.graph.node.append(helper.make_node("Identity", [given], [self._unique("value", name)]))
        node = NodeProto(op_type=spec.op, domain=spec.domain, attribute=spec.proto.attribute)
        node.name = self._unique("node", spec.name)
        node.input.extend([self._name(value) if value else "" for value in step.operands])
        node.output.extend([name and self._unique("value", name) for name in spec.outputs])
        self.graph.node.append(node)
        for value in step.outputs:
            self.names[value] = node.output[value.slot]
            if self.annotated and (declared := spec.graph.annotations.get(value.name)) and declared.type:
                self.graph.value_info.add(
                    name=self.names[value], type=tensors.type_proto(declared.type, declared.dims)
                )

    def _name(self, value: Value) -> str:
        value = _unaliased(value)
        if value not in self.names:
            self.names[value] = self._given(value.name, self.trace.read(value), value.is_literal)
        return self.names[value]

    def _given(self, name: str, data: Any, constant: bool) -> str:
        """Bring a value in from outside the cut: as a weight, as an input, or as a sequence of inputs."""
        name = self._unique("value", name)
        if isinstance(data, list):
            items = [self._given(f"{name}_{at}", item, False) for at, item in enumerate(data)]
            self.graph.node.append(
                helper.make_node("SequenceConstruct" if items else "SequenceEmpty", items, [name])
            )
        elif not isinstance(data, np.ndarray):
            raise OnnxscopeError(f"{name} is a map or an empty optional, which inputs.npz cannot hold.")
        elif constant or (element := tensors.element_for(data.dtype)) > TensorProto.COMPLEX128:
            self.graph.initializer.append(numpy_helper.from_array(data, name))
        else:
            dims = data.shape if self.annotated else [None] * data.ndim
            self.graph.input.append(helper.make_tensor_value_info(name, element, dims))
            self.feeds[name] = data
        return name


def _archive(feeds: dict[str, Any]) -> bytes:
    """As np.savez, which cannot take every name."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in feeds.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return data.getvalue()


def _passes_checker(model: bytes) -> bool:
    try:
        checker.check_model(model)
    except (checker.ValidationError, ValueError):
        return False
    return True


def _fails_alike(report: Report, finding: Finding, last: Step, data: bytes, feeds: dict[str, Any]) -> bool:
    backend = report.evidence.trace.backend
    model = load(data, backend.limits)
    recorder = Recorder(model, Feeds.of(feeds, model), Runner(backend, Worker(backend), model, 2**28))
    with recorder.trace as trace:
        again = Examination(recorder).finished()
    if last.error:

        def gist(
            step: Step,
        ) -> object:  # a crash and other runtimes say things that differ from model to model
            worded = backend.is_onnxruntime and step.stage != "crash"
            return step.op, step.stage, [value.label for value in step.inputs], worded and step.error

        return again.verdict == "fails" and gist(last) in map(gist, trace.failures)
    return again.verdict == report.verdict and any(
        other.rule in (finding.rule, "empty-feed") for other in again.findings
    )
