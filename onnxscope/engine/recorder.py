"""Fill a trace. The recorder owns the worker, and can pause between any two steps."""

import threading
from dataclasses import replace

from onnxscope.base import words
from onnxscope.engine.endless import EndlessLoopError, why_it_goes_on
from onnxscope.engine.interpreter import Interpreter, StepLimitError
from onnxscope.engine.stepper import Stepper
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.graph import Model
from onnxscope.trace.content import Content
from onnxscope.trace.trace import Trace


class Recorder:
    def __init__(
        self, model: Model, feeds: Feeds, stepper: Stepper, earlier: "Recorder | None" = None
    ) -> None:
        self.stepper = stepper
        self.trace = Trace(model, feeds, stepper.backend, stepper.store)
        self._fed: dict[str, Content] = {
            name: earlier._content_of(name, value) if earlier else Content.of(value)
            for name, value in feeds.values.items()
        }
        self._interpreter = Interpreter(self.trace, stepper, earlier.trace.steps if earlier else [])
        self._walk = self._interpreter.start(self._fed)

    def _content_of(self, name: str, value: object) -> Content:
        """An unchanged feed keeps its content, so that what follows from it is not run again."""
        if name in self._fed and self.trace.feeds.values[name] is value:
            return self._fed[name]
        return Content.of(value)

    def fork(self, model: Model, feeds: Feeds, change: str = "") -> "Recorder":
        """A recorder on the same worker, which runs only the nodes whose operands or attributes differ."""
        forked = Recorder(model, feeds, self.stepper, self)
        forked.trace.changes = (*self.trace.changes, change) if change else self.trace.changes
        if session := forked.trace.backend.session:
            forked.trace.backend = replace(forked.trace.backend, session=session.for_other_calls())
        return forked

    def advance(self, halt: threading.Event) -> bool:
        """Record until the run ends or `halt` is set, and say whether it ended. A later call goes on."""
        worker = self.stepper.store.worker
        try:
            with worker.recording():
                for _ in self._walk:
                    if halt.is_set() and not self._interpreter.has_results:
                        return False
        except StepLimitError:
            self.trace.at_step_limit = True
        except EndlessLoopError as proof:
            self.trace.repetition = proof.repetition
        finally:
            self.trace.runtime = worker.version
            self.trace.backend = replace(
                self.trace.backend, used=worker.providers, installation_fault=worker.installation_fault
            )
        self.trace.ended = True
        return True

    def interrupt(self) -> None:
        """From another thread, end the node that is under way. It is run again when the recording goes on."""
        self.stepper.store.worker.interrupt()

    @property
    def progress(self) -> tuple[float, str]:
        """The fraction that is done, and a few words on it, with a second line if a Loop may never end."""
        fraction = self._interpreter.passed / max(1, len(self.trace.model.graph.nodes))
        steps = words.count(len(self.trace.steps), "step")
        why = why_it_goes_on(self.trace.latest_frame, self.trace.backend.limits.steps)
        return fraction, f"{steps}.\n{why}" if why else steps
