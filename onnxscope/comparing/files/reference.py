"""Another ONNX file as a reference."""

import os
import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import ModelProto, TensorProto

from onnxscope.base import tensors, words
from onnxscope.base.errors import InputsError, OnnxscopeError
from onnxscope.base.tensors import Array
from onnxscope.comparing.files import borders
from onnxscope.comparing.files.inquiry import Inquiry
from onnxscope.comparing.kinds import Answer, Detail, HaltedError, Question, Reference, ReferenceFailedError
from onnxscope.comparing.measure import Tolerance
from onnxscope.comparing.records import Agreement, Reason, Refusal
from onnxscope.engine.plain import PlainSession
from onnxscope.engine.record import Recorder
from onnxscope.engine.stepper import Stepper
from onnxscope.engine.store import Program, Store
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.graph import Model
from onnxscope.model.load import load, model_file
from onnxscope.model.save import to_bytes
from onnxscope.model.weights import Weights, tensors_in
from onnxscope.runtime.backend import INT32, Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.failure import RefusedError
from onnxscope.trace.content import Content
from onnxscope.trace.trace import Trace

_OPTIMIZED = Reason(
    "node by node the two files agree, so the runtime's optimizations change one of them",
    "check each file alone, and lower graph_optimization_level for the one that departs from its steps",
)


class OtherFile(Reference):
    """It runs where the model does. It holds no process between two questions."""

    lesson = ""
    tells_what_matches = True
    unplaced = Reason(
        "no node was seen at which the two files part",
        "onnxscope.compare lists every value that the two files have in common",
    )

    def __init__(self, given: Any, backend: Backend, ours: Model | None = None, who: str = "") -> None:
        runtime = "onnxruntime" if backend.runtime == INT32 else backend.runtime
        self._backend = replace(backend, runtime=runtime, session=None)
        self._model = load(given, backend.limits)
        self.who = who or name_beside(self._model, ours, "the reference")
        self.files, self.precision = tuple(self._model.weights.files), _precision(self._model)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a sweep on other processes."""
        model = self._model
        source = str(model.path) if model.path else to_bytes(model.proto, model.weights)
        return OtherFile, (source, self._backend, None, self.who)

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        with closing(PlainSession(self._model, self._backend)) as session:
            outcome, results = session.results(self._feeds(feeds))
        if outcome.failed:
            raise _failed(self.who, outcome.message, is_loaded=outcome.stage != "compile")
        return borders.named([declared.name for declared in self._model.graph.outputs], results)

    def answer(self, question: Question) -> Answer:
        return super().answer(question)._replace(remarks=tuple(self._on_the_inputs(question.trace)))

    def _feeds(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return borders.feeds_for_other(feeds, self._model, self.who)
        except InputsError as error:
            raise ReferenceFailedError(_as_the_reference(self.who), error) from None

    def looked_into(
        self,
        agreement: Agreement,
        trace: Trace,
        positions: Mapping[str, int],
        memory: int,
        halt: threading.Event,
        detail: Detail,
    ) -> Agreement:
        feeds = Feeds.of(self._feeds(trace.feeds.values), self._model)
        stepper = Stepper(self._backend, Worker(self._backend), self._model, memory)
        recorder = Recorder(self._model, feeds, stepper)
        with recorder.trace as theirs:
            if not recorder.advance(halt):
                raise HaltedError
            try:
                return self._beside(agreement, trace, theirs, memory, halt, detail)
            except OnnxscopeError as error:  # a value could not be read again
                return replace(agreement, remarks=(*agreement.remarks, words.shorten(str(error), 300)))

    def _beside(
        self,
        agreement: Agreement,
        ours: Trace,
        theirs: Trace,
        memory: int,
        halt: threading.Event,
        detail: Detail,
    ) -> Agreement:
        inquiry = Inquiry(ours, theirs, self.who, tolerance_for(ours, theirs), memory, halt)
        wrong = {pair.value for pair in agreement.differing}
        wrong |= set(map(borders.unzipped, wrong))
        outputs = [value for value in inquiry.differing if value in wrong]
        departure = inquiry.run(outputs)
        are_all_made = len(inquiry.links.outputs) >= len(agreement.outputs)
        shows_values = detail == "values" or (detail == "cause" and bool(wrong))
        return replace(
            agreement,
            departure=departure,
            pairs=inquiry.pairs() if shows_values else (),
            matched=inquiry.matched,
            unplaced=_OPTIMIZED if are_all_made and not outputs else agreement.unplaced,
        )

    def _on_the_inputs(self, trace: Trace) -> list[str]:
        feeds, sources = trace.feeds.values, borders.sources_of(trace.feeds.values, self._model)
        renamed = [f"{source} as {name}" for name, source in sources.items() if name != source]
        unused = [name for name in feeds if name not in sources.values()]
        remarks = [f"{self.who} got {words.listing(renamed)}"] if renamed else []
        return remarks + ([f"{self.who} has no input for {words.listing(unused)}"] if unused else [])


class OrtFile(Reference):
    """ONNX Runtime's own format has no graph to step through, so only its outputs are compared."""

    lesson = ""
    unplaced = Reason(
        "an .ort file shows only its outputs",
        "pass the .onnx that it was made from, and the report names the node at which they part",
    )

    def __init__(self, path: Path, backend: Backend) -> None:
        self._backend = replace(backend, runtime="onnxruntime", session=None)
        self.who, self.files = path.name, (path,)

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        program = Program(
            str(self.files[0]), options={"whole": True, "level": "default", "inputs": list(feeds)}
        )
        with closing(Store(Worker(self._backend, stepping=False), Weights(b"", None), 2**62)) as store:
            try:
                outputs, _ = store.run(program, [Content.of(feed) for feed in feeds.values()])
            except RefusedError as error:
                raise _failed(self.who, error.failure.message, error.failure.stage != "compile") from None
            return [("", store.read(output)) for output in outputs if output.kind == "tensor"]


def _failed(who: str, message: str, is_loaded: bool) -> ReferenceFailedError:
    """A file that the runtime cannot even load says nothing about the inputs, so that is no finding."""
    error = ReferenceFailedError(_as_the_reference(who), RuntimeError(message))
    if is_loaded:
        error.refusal = Refusal(words.shorten(message, 400))
    else:
        error.args = (f"The runtime cannot load {_as_the_reference(who)}: {words.shorten(message, 400)}",)
    return error


def _as_the_reference(who: str) -> str:
    return f"the reference {who}".replace("the reference the ", "the ")


def file_reference(given: Any, backend: Backend, ours: Model) -> Reference:
    backend = backend.native  # a browser's broken kernel must not spoil the reference
    if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() == ".ort":
        return OrtFile(model_file(given), backend)
    return OtherFile(given, backend, ours)


def is_a_model(given: Any) -> bool:
    """Any other path is that of expected outputs."""
    if isinstance(given, str | os.PathLike):
        return Path(given).suffix.lower() in (".onnx", ".ort")
    package = type(given).__module__.partition(".")[0]
    is_session = hasattr(given, "_model_path") and hasattr(given, "_model_bytes")
    return (
        isinstance(given, ModelProto | bytes)
        or is_session
        or (package == "onnx_ir" and hasattr(given, "graph"))
    )


def name_beside(model: Model, other: Model | None, nameless: str) -> str:
    """Two exports are often both called model.onnx."""
    if model.path is None:
        return nameless
    is_ambiguous = other and other.name == model.name and other.path != model.path
    return f"{model.path.parent.name}/{model.name}" if is_ambiguous else model.name


def tolerance_for(ours: Trace, theirs: Trace) -> Tolerance:
    return Tolerance.of(ours, Tolerance.of(theirs).precision)


def _precision(model: Model) -> str:
    """The narrowest float type that the file stores, takes or casts to."""
    elements = {tensor.data_type for tensor in tensors_in(model.proto)}
    elements |= {node.attribute("to") for node in model.nodes if node.op == "Cast"}
    elements |= {tensors.element_of(declared.type) for declared in model.graph.inputs}
    if TensorProto.BFLOAT16 in elements:
        return "bfloat16"
    return "float16" if TensorProto.FLOAT16 in elements else "float32"
