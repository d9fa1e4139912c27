"""From a model, inputs and options to a trace. The recorder fills it, and can pause between any two steps."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, TypedDict

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.limits import Limits, parse_size
from onnxscope.engine.background import Background
from onnxscope.engine.control import EndlessLoopError, why_it_goes_on
from onnxscope.engine.interpreter import Interpreter, StepLimitError
from onnxscope.engine.plain import PlainSession
from onnxscope.engine.stepper import Stepper
from onnxscope.inputs.feeds import Feeds, read_feeds
from onnxscope.inputs.files import test_data
from onnxscope.inputs.saved_call import is_saved_call, saved_feeds, saved_model
from onnxscope.model.graph import Model
from onnxscope.model.load import load
from onnxscope.model.overrides import with_overrides
from onnxscope.runtime.backend import Backend, PathLike
from onnxscope.runtime.client import Worker
from onnxscope.runtime.session import InSession, settings_of
from onnxscope.trace.content import Content, Outcome
from onnxscope.trace.trace import Trace

DEFAULT_MEMORY = 256 * 10**6


class Recorder:
    def __init__(
        self, model: Model, feeds: Feeds, stepper: Stepper, earlier: "Recorder | None" = None
    ) -> None:
        self.stepper = stepper
        self.plain: Outcome | None = None  # of a run that was made to choose the feeds
        self.lent: PlainSession | None = None  # one that has the model loaded, for the plain run
        self.trace = Trace(model, feeds, stepper.backend, stepper.store, placed=stepper.placed)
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


class Options(TypedDict, total=False):
    """The keyword arguments that `record`, `check`, `debug` and `sweep` share."""

    dims: Mapping[str, int] | None
    seed: int
    memory: int | str | None
    runtime: str
    python: PathLike | None
    providers: Sequence[Any] | None
    custom_ops: PathLike | Sequence[PathLike] | None
    web: PathLike | None
    browser: PathLike | None
    limits: Limits | None
    tries: bool  # whether `check` and `debug` try their advice


def backend_for(model: Any, options: Options) -> Backend:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"There is no option {name!r}. The options are {', '.join(Options.__annotations__)}.")
    if not isinstance(options.get("dims") or {}, Mapping):
        raise OnnxscopeError("Give dims as a dict, such as {'batch': 2}.")
    if not isinstance(seed := options.get("seed", 0), Integral) or seed < 0:
        raise OnnxscopeError(f"The seed must be a whole number of 0 or more, not {seed!r}.")
    limits = options.get("limits") or Limits()
    if not isinstance(limits, Limits):
        raise OnnxscopeError("Give limits as onnxscope.Limits(...).")
    session = settings_of(saved_model(model))
    providers = options.get("providers") or (session.providers if session else None)
    runtime = options.get("runtime") or "onnxruntime"
    backend = Backend.choose(
        runtime,
        options.get("python"),
        providers,
        options.get("custom_ops"),
        limits,
        options.get("web"),
        options.get("browser"),
    )
    return replace(backend, session=session)


def load_for(model: Any, backend: Backend) -> Model:
    """Load a model, with the sizes that its session has fixed if it came from one."""
    model = saved_model(model)
    folder = backend.session.folder if backend.session else None
    loaded = load(model.model if isinstance(model, InSession) else model, backend.limits, folder)
    return with_overrides(loaded, backend.session.shapes) if backend.session else loaded


def feeds_for(source: Any, model: Model, inputs: Any, options: Options, backend: Backend) -> Feeds:
    """A model that was given as a folder brings its own test data, as a reproducer does."""
    is_folder = isinstance(source, str | os.PathLike) and Path(source).is_dir()
    if inputs is None and is_saved_call(source):
        inputs = saved_feeds(source, model, backend.limits)
    elif inputs is None and is_folder and model.weights.folder:
        archive = model.weights.folder / "inputs.npz"
        inputs = test_data(model.weights.folder) or (archive if archive.is_file() else None)
    return read_feeds(inputs, model, options.get("dims") or {}, options.get("seed", 0), backend.limits)


def memory_of(options: Options) -> int:
    memory = options.get("memory")
    return DEFAULT_MEMORY if memory is None else parse_size(memory, "memory")


Suit = Callable[[Model, Feeds, Options, Backend], tuple[Feeds, Outcome | None]]


def prepare(model: Any, inputs: Any, options: Options, suit: Suit | None = None) -> Recorder:
    """A recorder with nothing recorded yet. `suit` may put better feeds in the place of generated ones."""
    backend = backend_for(model, options)
    budget = memory_of(options)
    worker = Worker(backend)
    worker.start()  # it imports its runtime while the model loads
    try:
        loaded = load_for(model, backend)
        feeds = feeds_for(model, loaded, inputs, options, backend)
        feeds, plain = suit(loaded, feeds, options, backend) if suit else (feeds, None)
        recorder = Recorder(loaded, feeds, Stepper(backend, worker, loaded, budget))
        recorder.plain = plain
        return recorder
    except BaseException:
        worker.stop()
        raise


def finish(recorder: Recorder) -> Trace:
    """Record to the end. An interrupt stops the worker and is raised."""
    Background(recorder.advance, recorder.interrupt, lambda: recorder.progress).finish()
    return recorder.trace
