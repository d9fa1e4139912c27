"""One plain run of the whole model, as the user's own program makes it, in a process of its own."""

import threading
from dataclasses import dataclass, field
from typing import Any

from onnxscope.engine.store import Store
from onnxscope.errors import OnnxscopeError
from onnxscope.model.graph import Model
from onnxscope.model.save import to_bytes
from onnxscope.model.weights import UnreadableError
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.process import RefusedError, StoppedError
from onnxscope.trace.content import Content, Program, leaves

_LARGEST_COMPARED = 64 * 2**20  # of a larger output only the shape and the summary come back


@dataclass(frozen=True)
class Outcome:
    stage: str = ""  # where it failed: compile, run, crash or limit; empty if it ran
    message: str = ""
    outputs: list[Content] = field(default_factory=list)
    runtime: str = ""

    @property
    def failed(self) -> bool:
        return bool(self.stage)


class PlainRun:
    """Starts at once. `level` lowers ONNX Runtime's optimizations to `none`, `basic` or `extended`."""

    def __init__(self, model: Model, feeds: dict[str, Any], backend: Backend, level: str = "default") -> None:
        self._worker = Worker(backend, stepping=False)
        self._worker.start()
        self._outcome: Outcome | None = None
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(model, feeds, level), daemon=True)
        self._thread.start()

    def wait(self, halt: threading.Event | None = None, seconds: float = float("inf")) -> Outcome | None:
        """The outcome; None, and the process ended, if `halt` is set or the time is up before that."""
        try:
            while self._thread.is_alive() and seconds > 0 and not (halt and halt.is_set()):
                self._thread.join(0.05)
                seconds -= 0.05
        finally:
            self.cancel()
        if self._error:
            raise self._error
        return self._outcome

    def cancel(self) -> None:
        while self._thread.is_alive():
            self._worker.interrupt()
            self._thread.join(0.02)

    def _run(self, model: Model, feeds: dict[str, Any], level: str) -> None:
        worker = self._worker
        try:
            options: dict[str, Any] = {"whole": True, "level": level, "inputs": list(feeds), "folder": None}
            options["shapes"] = {
                name: list(feed.shape) for name, feed in feeds.items() if hasattr(feed, "shape")
            }
            path = model.path if model.path and model.weights.unchanged(model.path) else None
            if not path:
                options["folder"] = model.weights.folder and str(model.weights.folder)
            source = str(path) if path else to_bytes(model.proto, model.weights)
            store = Store(worker, model.weights, 2**62)
            outputs, _ = store.run(Program(source, options=options), [Content.of(v) for v in feeds.values()])
            for content in leaves(outputs):
                content.data = store.data(content) if content.nbytes <= _LARGEST_COMPARED else None
                content.source = None
            for content in outputs:
                store.summary(content)
            self._outcome = Outcome("", "", outputs, worker.version)
        except RefusedError as refusal:
            self._outcome = Outcome(refusal.stage, refusal.message, [], worker.version)
        except UnreadableError as error:
            self._outcome = Outcome("compile", str(error))
        except StoppedError:
            pass
        except OnnxscopeError as error:
            self._error = error
        finally:
            worker.stop()
