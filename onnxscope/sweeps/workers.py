"""Hand a check's two workers on to the next, with the model loaded and its nodes compiled.

Every input is still stepped through, since a plain run that ends well hides what makes a verdict `suspect`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from onnxscope.engine.plain import PlainSession, can_be_shared
from onnxscope.engine.record import Options, Recorder, feeds_for, memory_of, prepare
from onnxscope.engine.stepper import Stepper
from onnxscope.model.graph import Model
from onnxscope.model.weights import UnreadableError
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.pool import MOST_RUNNING

_CORES = os.cpu_count() or 1
AT_ONCE = min(MOST_RUNNING, _CORES)  # checks; more would take each other's processes away


def can_stay_warm(model: Model, backend: Backend) -> bool:
    """Stepping gives every random node a seed, and a used one would go on in its sequence."""
    return can_be_shared(model, backend) and not any(node.is_random for node in model.nodes)


@contextmanager
def alone(model: Any, inputs: Any, options: Options) -> Iterator[Recorder]:
    """A recorder with workers of its own."""
    recorder = prepare(model, inputs, options)
    with recorder.trace:
        yield recorder


class WarmWorkers:
    """For one model. There are as many pairs as checks have run at the same time."""

    def __init__(self, backend: Backend, checks: int) -> None:
        self._backend = backend
        self._threads = _CORES // min(AT_ONCE, checks)  # more would only spin while they wait for a core
        self._idle: SimpleQueue[tuple[Stepper, PlainSession]] = SimpleQueue()

    @contextmanager
    def lend(self, model: Model, inputs: Any, options: Options) -> Iterator[Recorder]:
        try:
            stepper, session = self._idle.get_nowait()
        except Empty:
            stepper, session = self._stepper(model, memory_of(options)), PlainSession(model, self._backend)
        is_reusable = False
        try:
            recorder = Recorder(model, feeds_for(model, model, inputs, options, self._backend), stepper)
            recorder.lent = session
            yield recorder
            is_reusable = recorder.trace.complete  # a walk that was cut short still holds its values
        finally:
            if is_reusable:
                self._idle.put((stepper, session))
            else:
                _close(stepper, session)

    def _stepper(self, model: Model, memory: int) -> Stepper:
        """It keeps as many weights as fit into half of its memory, and reads the others for each input."""
        stepper, room = (
            Stepper(self._backend, Worker(self._backend, threads=self._threads), model, memory),
            memory // 2,
        )
        for tensor in model.graph.initializers.values():
            with suppress(UnreadableError):  # the recording reports it
                weight = stepper.weight(model, tensor)
                if weight.large and weight.nbytes <= room:
                    stepper.store.hold(weight)
                    room -= weight.nbytes
        return stepper

    def close(self) -> None:
        while not self._idle.empty():
            _close(*self._idle.get())


def _close(stepper: Stepper, session: PlainSession) -> None:
    stepper.store.close()
    session.close()
