"""Record a model and make the plain runs beside it: all that a diagnosis needs."""

import math
import threading
from contextlib import suppress

from onnx import TensorProto

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.engine.plain import PlainRun
from onnxscope.engine.recorder import Recorder
from onnxscope.model.graph import Model
from onnxscope.model.weights import byte_length, is_external
from onnxscope.runtime.backend import INT32
from onnxscope.trace.outcome import Outcome
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.reruns import needs_reruns, with_reruns
from onnxscope.trials.runner import Runner

_HEAVY = 1 / 12  # the share of a worker's memory from which weights are too heavy for two runs at once
_GRACE = 2.0  # seconds that a plain run may outlast a recording that was cut short


class Gathering:
    """It can be halted, and goes on where it was."""

    def __init__(self, recorder: Recorder, runner: Runner) -> None:
        self.recorder, self.trace, self._runner = recorder, recorder.trace, runner
        self._plain: Outcome | None = None

    def so_far(self) -> Evidence:
        return Evidence(self.trace, self._plain)

    def gather(self, halt: threading.Event) -> Evidence | None:
        """All the runs that a diagnosis needs; None if halted before that."""
        self._record_beside_plain_run(halt)
        if self._plain and self._plain.is_inconclusive and not halt.is_set():
            # It may have been killed from outside, or have lacked the memory that the recording was using.
            self._plain = self._wait_for(self._start_plain_run(), halt) or self._plain
        evidence = Evidence(self.trace, self._plain)
        if not halt.is_set() and needs_reruns(evidence):
            with self._runner.working(halt, bounded=False), suppress(OutOfTriesError):
                evidence = with_reruns(evidence, lambda change: self._runner.run(change, "outcome").outcome)
        return None if halt.is_set() else evidence

    def _record_beside_plain_run(self, halt: threading.Event) -> None:
        trace = self.trace
        if self._plain or trace.backend.runtime == INT32:  # a simulation has no plain run
            self.recorder.advance(halt)
            return
        plain_run = self._start_plain_run()
        try:
            if _goes_first(trace.model, trace.backend.limits.worker_memory):
                plain_run.wait(halt)
            if not halt.is_set():
                self.recorder.advance(halt)
            self._plain = self._wait_for(plain_run, halt)
        finally:
            plain_run.cancel()

    def _start_plain_run(self) -> PlainRun:
        return PlainRun(self.trace.model, self.trace.feeds.given, self.trace.backend)

    def _wait_for(self, plain_run: PlainRun, halt: threading.Event) -> Outcome | None:
        return plain_run.wait(halt, _GRACE if self.trace.was_stopped else math.inf)


def _goes_first(model: Model, memory: int) -> bool:
    """A heavy model gets its plain run before the stepping, unless a Loop could make it endless."""
    weights = [
        tensor
        for tensor in model.graph.initializers.values()
        if isinstance(tensor, TensorProto) and is_external(tensor) and 0 < tensor.data_type < 21
    ]
    is_heavy = sum(map(byte_length, weights)) > _HEAVY * memory
    return is_heavy and not any(node.op == "Loop" for node in model.nodes)
