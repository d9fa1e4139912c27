"""Record a model, make the plain runs beside it, and report."""

import threading
from typing import Any, Unpack

from onnx import TensorProto

from onnxscope.diagnosis import fidelity
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.report import Report, diagnose
from onnxscope.engine.job import Job
from onnxscope.engine.plain import Outcome, PlainRun
from onnxscope.engine.record import Options, prepare
from onnxscope.examination.bisection import first_wrong
from onnxscope.model.edit import AddOutputs, ClearAnnotations, edited
from onnxscope.model.graph import Model
from onnxscope.model.weights import byte_length, is_external
from onnxscope.runtime.backend import INT32
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace

_HEAVY = 128 * 10**6  # bytes of weights from which two runs at once could overfill a small machine
_GRACE = 2.0  # seconds that a plain run may outlast a recording that was cut short


class Examination:
    """The work from an empty trace to a report. It runs in the background, and can pause and go on."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.report: Report | None = None
        self.job = Job(self._work, trace.runner.store.worker.interrupt, self.status)
        self._plain: Outcome | None = None

    def finished(self) -> Report:
        while self.report is None:
            self.job.wait()
        return self.report

    def so_far(self) -> Report:
        """A report on a recording that was interrupted."""
        return self.report or diagnose(Evidence(self.trace, self._plain, {}))

    def status(self) -> tuple[float, str]:
        return (1.0, "the plain run") if self.trace.ended else self.trace.progress

    def _work(self, halt: threading.Event) -> bool:
        trace = self.trace
        wanted = self._plain is None and trace.backend.runtime != INT32
        beside = self._start(trace.model) if wanted else None
        try:
            if beside and _goes_first(trace.model):
                self._plain, beside = beside.wait(halt), None
            if not halt.is_set():
                trace.advance(halt)
            if beside and trace.ended:
                self._plain = beside.wait(halt, _GRACE if trace.at_step_limit else float("inf"))
        finally:
            if beside:
                beside.cancel()
        reruns = self._reruns(halt) if not halt.is_set() else {}
        spoiled = self._spoiled(reruns, halt)
        if halt.is_set():
            return False
        self.report = diagnose(Evidence(trace, self._plain, reruns, spoiled))
        return True

    def _start(self, model: Model, level: str = "default") -> PlainRun:
        return PlainRun(model, self.trace.feeds.given, self.trace.backend, level)

    def _reruns(self, halt: threading.Event) -> dict[str, Outcome]:
        """Where the plain run goes wrong and stepping does not say why, find what makes the difference."""
        trace, plain = self.trace, self._plain
        if not (plain and trace.complete and trace.backend.is_onnxruntime) or trace.failures:
            return {}
        if plain.failed and (
            trace.interpreter.unreadable or any(f.problem != "dimension" for f in trace.feeds.faults)
        ):
            return {}
        halves = any(
            value.content.element == TensorProto.FLOAT16 for step in trace.steps for value in step.outputs
        )
        if not (plain.failed or fidelity.departs(trace, plain) or (halves and not fidelity.is_finite(plain))):
            return {}
        reruns: dict[str, Outcome] = {}
        if plain.failed and (
            outcome := self._start(edited(trace.model, [ClearAnnotations()], trace.backend.limits)).wait(halt)
        ):
            reruns["unannotated"] = outcome
            if not outcome.failed:
                return reruns
        for level in ("none", "basic", "extended"):
            if not (outcome := self._start(trace.model, level).wait(halt)):
                break
            reruns[level] = outcome
            if fidelity.is_wrong(trace, outcome):
                break
        return reruns

    def _spoiled(self, reruns: dict[str, Outcome], halt: threading.Event) -> Step | None:
        """Where an optimization gives wrong numbers and no error, the first step that it changes."""
        trace, plain = self.trace, self._plain
        if not plain or plain.failed or not fidelity.lowest_bad_level(trace, reruns):
            return None

        def is_wrong(step: Step) -> bool | None:
            model = edited(
                trace.model, [AddOutputs(tuple(v.name for v in step.outputs))], trace.backend.limits
            )
            outcome = self._start(model).wait(halt)
            if not outcome or outcome.failed:
                return None
            got = dict(zip((declared.name for declared in model.graph.outputs), outcome.outputs, strict=True))
            return any(fidelity.differences(trace, step.outputs, [got[value.name] for value in step.outputs]))

        wrong = next(fidelity.differences(trace, trace.results, plain.outputs), None)
        return first_wrong(trace, wrong[0], is_wrong) if wrong else None


def _goes_first(model: Model) -> bool:
    """A heavy model gets its plain run before the stepping, unless a Loop could make it endless."""
    weights = [
        t
        for t in model.graph.initializers.values()
        if isinstance(t, TensorProto) and is_external(t) and 0 < t.data_type < 21
    ]
    return sum(map(byte_length, weights)) > _HEAVY and not any(node.op == "Loop" for node in model.nodes)


def check(model: Any, inputs: Any = None, **options: Unpack[Options]) -> Report:
    """Examine a model on these inputs.

    A fault of the model is a finding in the report, never an exception.
    """
    with prepare(model, inputs, options) as trace:
        return Examination(trace).finished()
