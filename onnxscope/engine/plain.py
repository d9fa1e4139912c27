"""Plain runs of the whole model, as the user's own program makes them, in a process of their own."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

from onnx import TensorProto

from onnxscope.base import jobs
from onnxscope.base.errors import OnnxscopeError
from onnxscope.engine.store import Program, Store
from onnxscope.inputs.convert import as_read
from onnxscope.model.graph import Model
from onnxscope.model.overrides import overrides
from onnxscope.model.save import in_pieces
from onnxscope.model.weights import UnreadableError, byte_length, is_external
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.runtime.process import StoppedError
from onnxscope.trace.content import Content, Outcome, large_tensors

Fetch = Callable[[Store, Content], Any]
_HEAVY = 1 / 12  # the share of a worker's memory from which weights are too heavy for two runs at once
_LARGEST_COMPARED = 64 * 2**20  # of a larger output only the shape and the summary come back


class PlainSession:
    """The model is loaded once. The process starts with the first run, and again after a run has killed it.

    `level` lowers ONNX Runtime's optimizations to `none`, `basic` or `extended`, and `disabled` names
    passes to leave out.
    """

    def __init__(
        self, model: Model, backend: Backend, level: str = "default", disabled: Sequence[str] = ()
    ) -> None:
        self.model, self._backend, self._level, self._disabled = model, backend, level, disabled
        self.worker = Worker(backend, stepping=False)
        self._programs: dict[object, Program] = {}
        self._store = Store(self.worker, model.weights, budget=0)

    def run(self, feeds: dict[str, Any]) -> Outcome:
        """The outputs come with their summaries, and with their data unless that is very large."""
        return self.results(feeds, _summarized)[0]

    def results(self, feeds: dict[str, Any], fetch: Fetch | None = Store.read) -> tuple[Outcome, list[Any]]:
        """Also what `fetch` makes of each output, which is by default its value, however large."""
        store, worker = self._store, self.worker
        store.budget = 2**62 if fetch else 0  # an output that was dropped would be computed again
        try:
            contents = [Content.of(as_read(feed)) for feed in feeds.values()]
            outputs, _ = store.run(self._program(feeds), contents)
            fetched = [fetch(store, output) for output in outputs] if fetch else []
            return Outcome(None, outputs, worker.version, worker.providers), fetched
        except RefusedError as refusal:
            return Outcome(refusal.failure, [], worker.version, worker.providers), []
        except UnreadableError as error:
            return Outcome(Failure("compile", str(error))), []
        finally:
            store.budget = 0

    def _program(self, feeds: dict[str, Any]) -> Program:
        """A runtime that compiles needs a program for each set of shapes."""
        shapes = (
            [getattr(feed, "shape", None) for feed in feeds.values()]
            if self._backend.compiles and not self._backend.web
            else []
        )
        key = (*feeds, *shapes)
        if key not in self._programs:
            self._programs[key] = whole_program(self.model, feeds, self._level, self._backend)
            self._programs[key].options["disabled"] = list(self._disabled)
        return self._programs[key]

    def optimizer_passes(self) -> list[str]:
        """Their names; none if the runtime does not tell."""
        with self.worker:
            self.worker.start()
            try:
                return list(self.worker.call("optimizer_passes"))
            except RefusedError:
                return []

    def close(self) -> None:
        self.worker.stop()


def goes_first(model: Model, memory: int) -> bool:
    """A heavy model gets its plain run before the stepping, unless a Loop could make it endless."""
    weights = [
        tensor
        for tensor in model.graph.initializers.values()
        if isinstance(tensor, TensorProto) and is_external(tensor) and 0 < tensor.data_type < 21
    ]
    is_heavy = sum(map(byte_length, weights)) > _HEAVY * memory
    return is_heavy and not any(node.op == "Loop" for node in model.nodes)


def can_be_shared(model: Model, backend: Backend) -> bool:
    """Whether a used session gives what a new one would, and can stay open beside a recording.

    A random node with a seed goes on in its sequence, and a custom operator may keep any state.
    """
    if not backend.is_onnxruntime or backend.compiles or backend.session or backend.custom_ops:
        return False
    draws = any(node.is_random and node.attribute("seed") is not None for node in model.nodes)
    return not (draws or goes_first(model, backend.limits.worker_memory))


def _summarized(store: Store, output: Content) -> None:
    """Fetch what is needed of a result before the worker ends."""
    for content in large_tensors([output]):
        content.data = store.data(content) if content.nbytes <= _LARGEST_COMPARED else None
        content.source = None
    store.summary(output)


class PlainRun:
    """One run in the background, which starts at once. A `lent` session stays open if `keep` says so."""

    def __init__(
        self,
        model: Model,
        feeds: dict[str, Any],
        backend: Backend,
        level: str = "default",
        lent: PlainSession | None = None,
        keep: Callable[[Outcome], bool] = lambda _: False,
    ) -> None:
        self._session, self._keep = lent or PlainSession(model, backend, level), keep
        self._session.worker.start()
        self._outcome: Outcome | None = None
        self._error: OnnxscopeError | None = None
        self._thread = threading.Thread(
            target=self._run, args=[feeds], daemon=True, name="onnxscope-plain-run"
        )
        self._thread.start()

    def wait(self, halt: threading.Event | None = None, seconds: float = math.inf) -> Outcome | None:
        """The outcome; None, and the process ended, if `halt` is set or the time is up before that."""
        try:
            while self._thread.is_alive() and seconds > 0 and not (halt and halt.is_set()):
                jobs.check()
                self._thread.join(0.05)
                seconds -= 0.05 if self._thread.is_alive() else 0
        finally:
            self.cancel()
        if self._error:
            raise self._error
        return self._outcome if seconds > 0 else None  # a late run may end before it can be cancelled

    def cancel(self) -> None:
        while self._thread.is_alive():
            self._session.worker.interrupt()
            self._thread.join(0.02)

    def _run(self, feeds: dict[str, Any]) -> None:
        """However this ends, it leaves an outcome or an error, unless it was cancelled."""
        try:
            self._outcome = self._session.run(feeds)
        except StoppedError:
            pass
        except OnnxscopeError as error:
            self._error = error
        except BaseException as error:  # such as a MemoryError in this process; a thread cannot raise it
            message = f"onnxscope itself failed with {type(error).__name__}: {error}".rstrip(": ")
            self._outcome = Outcome(Failure("crash", message, "lost"))
        finally:
            if not (self._outcome and self._keep(self._outcome)):
                self._session.close()


def whole_program(model: Model, feeds: dict[str, Any], level: str, backend: Backend) -> Program:
    """The runtime gets the model's path while that file is the model, and otherwise its bytes."""
    shapes = {name: list(feed.shape) for name, feed in feeds.items() if hasattr(feed, "shape")}
    options = {"whole": True, "level": level, "inputs": list(feeds), "shapes": shapes}
    if backend.web and backend.web.passes_data:
        options["data_files"] = {where: str(path) for where, path in model.weights.locations.items()}
    if backend.session:
        fixed = overrides(model, backend.session.shapes)
        options["overrides"] = sorted({(each.name, each.denotation, each.size) for each in fixed})
    if model.path and model.weights.unchanged(model.path):
        return Program(str(model.path), options=options)
    folder = model.weights.folder and str(model.weights.folder)
    return Program(in_pieces(model.proto, model.weights), options=options | {"folder": folder})
