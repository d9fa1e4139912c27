"""One plain run of the whole model, as the user's own program makes it, in a process of its own."""

import math
import threading
from typing import Any

from onnxscope.base.errors import OnnxscopeError
from onnxscope.engine.store import Store
from onnxscope.engine.tasks import Program
from onnxscope.inputs.convert import as_read
from onnxscope.model.graph import Model
from onnxscope.model.overrides import overrides
from onnxscope.model.save import in_pieces
from onnxscope.model.weights import UnreadableError
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.runtime.process import StoppedError
from onnxscope.trace.content import Content, large_tensors
from onnxscope.trace.outcome import Outcome

_LARGEST_COMPARED = 64 * 2**20  # of a larger output only the shape and the summary come back


class PlainRun:
    """Starts at once. `level` lowers ONNX Runtime's optimizations to `none`, `basic` or `extended`."""

    def __init__(self, model: Model, feeds: dict[str, Any], backend: Backend, level: str = "default") -> None:
        self._worker = Worker(backend, stepping=False)
        self._worker.start()
        self._outcome: Outcome | None = None
        self._error: OnnxscopeError | None = None
        self._thread = threading.Thread(
            target=self._run, args=(model, feeds, level), daemon=True, name="onnxscope-plain-run"
        )
        self._thread.start()

    def wait(self, halt: threading.Event | None = None, seconds: float = math.inf) -> Outcome | None:
        """The outcome; None, and the process ended, if `halt` is set or the time is up before that."""
        try:
            while self._thread.is_alive() and seconds > 0 and not (halt and halt.is_set()):
                self._thread.join(0.05)
                seconds -= 0.05 if self._thread.is_alive() else 0
        finally:
            self.cancel()
        if self._error:
            raise self._error
        return self._outcome if seconds > 0 else None  # a late run may end before it can be cancelled

    def cancel(self) -> None:
        while self._thread.is_alive():
            self._worker.interrupt()
            self._thread.join(0.02)

    def _run(self, model: Model, feeds: dict[str, Any], level: str) -> None:
        """However this ends, it leaves an outcome or an error, unless it was cancelled."""
        worker = self._worker
        try:
            program = whole_program(model, feeds, level, worker.backend)
            outputs = outputs_of(Store(worker, model.weights, 2**62), program, feeds)
            self._outcome = Outcome(None, outputs, worker.version, worker.providers)
        except RefusedError as refusal:
            self._outcome = Outcome(refusal.failure, [], worker.version, worker.providers)
        except UnreadableError as error:
            self._outcome = Outcome(Failure("compile", str(error)))
        except StoppedError:
            pass
        except OnnxscopeError as error:
            self._error = error
        except BaseException as error:  # such as a MemoryError in this process; a thread cannot raise it
            message = f"onnxscope itself failed with {type(error).__name__}: {error}".rstrip(": ")
            self._outcome = Outcome(Failure("crash", message, "lost"))
        finally:
            worker.stop()


def whole_program(model: Model, feeds: dict[str, Any], level: str, backend: Backend) -> Program:
    """The runtime gets the model's path while that file is the model, and otherwise its bytes."""
    shapes = {name: list(feed.shape) for name, feed in feeds.items() if hasattr(feed, "shape")}
    options = {"whole": True, "level": level, "inputs": list(feeds), "shapes": shapes}
    if backend.session:
        fixed = overrides(model, backend.session.shapes)
        options["overrides"] = sorted({(each.name, each.denotation, each.size) for each in fixed})
    if model.path and model.weights.unchanged(model.path):
        return Program(str(model.path), options=options)
    folder = model.weights.folder and str(model.weights.folder)
    return Program(in_pieces(model.proto, model.weights), options=options | {"folder": folder})


def outputs_of(store: Store, program: Program, feeds: dict[str, Any]) -> list[Content]:
    """Run the program, and fetch what is needed of its results before the worker ends."""
    outputs, _ = store.run(program, [Content.of(as_read(feed)) for feed in feeds.values()])
    for content in large_tensors(outputs):
        content.data = store.data(content) if content.nbytes <= _LARGEST_COMPARED else None
        content.source = None
    for content in outputs:
        store.summary(content)
    return outputs
