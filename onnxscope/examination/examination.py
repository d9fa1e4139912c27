"""Record a model, make the plain runs beside it, and report."""

import math
import threading
from collections.abc import Callable
from typing import Any, Unpack

from onnx import TensorProto

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.report import Report, diagnose
from onnxscope.engine.background import Background
from onnxscope.engine.plain import PlainRun
from onnxscope.engine.record import Options, prepare
from onnxscope.engine.recorder import Recorder
from onnxscope.examination.reruns import Reruns
from onnxscope.model.graph import Model
from onnxscope.model.weights import byte_length, is_external
from onnxscope.runtime.backend import INT32
from onnxscope.trace.outcome import Outcome

_HEAVY = 128 * 10**6  # bytes of weights from which two runs at once could overfill a small machine
_GRACE = 2.0  # seconds that a plain run may outlast a recording that was cut short


class Examination:
    """The work from an empty trace to a report. It has no thread of its own, and can pause and go on."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.trace = recorder, recorder.trace
        self.report: Report | None = None
        self.done = False
        self.on_report: Callable[[], None] = lambda: None  # called in the thread that runs `advance`
        self._plain: Outcome | None = None

    def advance(self, halt: threading.Event) -> bool:
        """Work until the report is final or `halt` is set, and say whether it is final."""
        if not self.done and (evidence := self._gather(halt)):
            self.report, self.done = diagnose(evidence), True
            self.on_report()
        return self.done

    def interrupt(self) -> None:
        self.recorder.interrupt()

    def status(self) -> tuple[float, str]:
        return (1.0, "the plain run") if self.trace.ended else self.recorder.progress

    def finished(self) -> Report:
        """Do all the work now. An interrupt pauses it and is raised."""
        Background(self.advance, self.interrupt, self.status).finish()
        assert self.report
        return self.report

    def so_far(self) -> Report:
        """A report on a recording that was interrupted."""
        return self.report or diagnose(Evidence(self.trace, self._plain))

    def _gather(self, halt: threading.Event) -> Evidence | None:
        """All the runs that a diagnosis needs; None if halted before that."""
        self._record_beside_plain_run(halt)
        if self._plain and self._plain.is_inconclusive and not halt.is_set():
            # It may have been killed from outside, or have lacked the memory that the recording was using.
            self._plain = self._wait_for(self._start_plain_run(), halt) or self._plain
        if halt.is_set():
            return None
        if self._plain is None:
            return Evidence(self.trace, None)
        reruns = Reruns(self.trace, self._plain, halt)
        reruns.make()
        if halt.is_set():
            return None
        return Evidence(self.trace, self._plain, reruns.outcomes, reruns.first_changed)

    def _record_beside_plain_run(self, halt: threading.Event) -> None:
        trace = self.trace
        if self._plain or trace.backend.runtime == INT32:  # a simulation has no plain run
            self.recorder.advance(halt)
            return
        plain_run = self._start_plain_run()
        try:
            if _goes_first(trace.model):
                plain_run.wait(halt)
            if not halt.is_set():
                self.recorder.advance(halt)
            self._plain = self._wait_for(plain_run, halt)
        finally:
            plain_run.cancel()

    def _start_plain_run(self) -> PlainRun:
        return PlainRun(self.trace.model, self.trace.feeds.given, self.trace.backend)

    def _wait_for(self, plain_run: PlainRun, halt: threading.Event) -> Outcome | None:
        return plain_run.wait(halt, _GRACE if self.trace.at_step_limit else math.inf)


def _goes_first(model: Model) -> bool:
    """A heavy model gets its plain run before the stepping, unless a Loop could make it endless."""
    weights = [
        tensor
        for tensor in model.graph.initializers.values()
        if isinstance(tensor, TensorProto) and is_external(tensor) and 0 < tensor.data_type < 21
    ]
    return sum(map(byte_length, weights)) > _HEAVY and not any(node.op == "Loop" for node in model.nodes)


def check(model: Any, inputs: Any = None, **options: Unpack[Options]) -> Report:
    """Examine a model on these inputs.

    A fault of the model is a finding in the report, never an exception.
    """
    recorder = prepare(model, inputs, options)
    with recorder.trace:
        return Examination(recorder).finished()
