"""Many plain runs of one model, which is loaded once, in a process of its own."""

from typing import Any

from onnxscope.base.tensors import Shape
from onnxscope.engine.plain import outputs_of, whole_program
from onnxscope.engine.store import Store
from onnxscope.engine.tasks import Program
from onnxscope.model.graph import Model
from onnxscope.model.weights import UnreadableError
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.trace.content import Content
from onnxscope.trace.outcome import Outcome


class PlainSession:
    """The process starts with the first run, and again after a run has killed it."""

    def __init__(self, model: Model, backend: Backend, level: str = "default") -> None:
        self._level = level
        self.model, self._backend = model, backend
        self._worker = Worker(backend, stepping=False)
        self._programs: dict[object, Program] = {}
        self._store = Store(self._worker, model.weights, budget=0)

    def run(self, feeds: dict[str, Any]) -> Outcome:
        """The outputs come with their summaries, and with their data unless that is very large."""
        worker, self._store.budget = self._worker, 2**62  # an output that was dropped would be computed again
        try:
            return Outcome(
                None, outputs_of(self._store, self._program(feeds), feeds), worker.version, worker.providers
            )
        except RefusedError as refusal:
            return Outcome(refusal.failure, [], worker.version, worker.providers)
        except UnreadableError as error:
            return Outcome(Failure("compile", str(error)))
        finally:
            self._store.budget = 0

    def results(
        self, feeds: dict[str, Any], fetch: bool = True
    ) -> tuple[Failure | None, list[Shape], list[Any]]:
        """How a run fails, or else the shapes of its outputs, and with `fetch` those, however large."""
        store = self._store
        store.budget = 2**62 if fetch else 0
        try:
            outputs, _ = store.run(self._program(feeds), [Content.of(feed) for feed in feeds.values()])
            return None, [output.shape for output in outputs], [store.read(each) for each in outputs if fetch]
        except RefusedError as refusal:
            return refusal.failure, [], []
        except UnreadableError as error:
            return Failure("compile", str(error)), [], []
        finally:
            store.budget = 0

    def _program(self, feeds: dict[str, Any]) -> Program:
        """A runtime that compiles needs a program for each set of shapes."""
        shapes = [getattr(feed, "shape", None) for feed in feeds.values()] if self._backend.compiles else []
        key = (*feeds, *shapes)
        if key not in self._programs:
            self._programs[key] = whole_program(self.model, feeds, self._level, self._backend)
        return self._programs[key]

    def interrupt(self) -> None:
        """From another thread, end the run that is under way. It raises StoppedError."""
        self._worker.interrupt()

    def close(self) -> None:
        self._worker.stop()
