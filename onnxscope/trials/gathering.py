"""Record a model and make the plain runs beside it: all that a diagnosis needs."""

import math
import threading

from onnx import TensorProto

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.engine.plain import PlainRun
from onnxscope.engine.recorder import Recorder
from onnxscope.model.graph import Model
from onnxscope.model.weights import byte_length, is_external
from onnxscope.runtime.backend import INT32
from onnxscope.trace.outcome import Outcome
from onnxscope.trials.reruns import Reruns

_HEAVY = 1 / 12  # the share of a worker's memory from which weights are too heavy for two runs at once
_GRACE = 2.0  # seconds that a plain run may outlast a recording that was cut short


class Gathering:
    """It can be halted, and goes on where it was."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.trace = recorder, recorder.trace
        self._plain: Outcome | None = None

    def so_far(self) -> Evidence:
        return Evidence(self.trace, self._plain)

    def gather(self, halt: threading.Event) -> Evidence | None:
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
