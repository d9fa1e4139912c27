"""From a model, inputs and options to a trace."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, TypedDict, Unpack

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.limits import Limits, how_to_raise, parse_size
from onnxscope.engine.background import Background
from onnxscope.engine.recorder import Recorder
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
from onnxscope.trace.trace import Trace

DEFAULT_MEMORY = 256 * 10**6


class Options(TypedDict, total=False):
    """The keyword arguments that `record`, `check`, `debug` and `sweep` share."""

    dims: Mapping[str, int] | None
    seed: int
    memory: int | str | None
    runtime: str
    python: PathLike | None
    providers: Sequence[Any] | None
    custom_ops: PathLike | Sequence[PathLike] | None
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
    backend = Backend.choose(
        options.get("runtime") or "onnxruntime",
        options.get("python"),
        providers,
        options.get("custom_ops"),
        limits,
    )
    return replace(backend, session=session)


def load_for(model: Any, backend: Backend) -> Model:
    """Load a model, with the sizes that its session has fixed if it came from one."""
    model = saved_model(model)
    loaded = load(model.model if isinstance(model, InSession) else model, backend.limits)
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


def prepare(model: Any, inputs: Any, options: Options) -> Recorder:
    """A recorder with nothing recorded yet."""
    backend = backend_for(model, options)
    memory = options.get("memory")
    budget = DEFAULT_MEMORY if memory is None else parse_size(memory, "memory")
    worker = Worker(backend)
    worker.start()  # it imports its runtime while the model loads
    try:
        loaded = load_for(model, backend)
        feeds = feeds_for(model, loaded, inputs, options, backend)
        return Recorder(loaded, feeds, Stepper(backend, worker, loaded, budget))
    except BaseException:
        worker.stop()
        raise


def finish(recorder: Recorder) -> Trace:
    """Record to the end. An interrupt stops the worker and is raised."""
    Background(recorder.advance, recorder.interrupt, lambda: recorder.progress).finish()
    return recorder.trace


def record(model: Any, inputs: Any = None, **options: Unpack[Options]) -> Trace:
    """Run a model node by node, and return the trace of every step.

    A node that fails is a step like any other. An interrupt ends the recording and returns what there is.
    """
    recorder = prepare(model, inputs, options)
    trace = recorder.trace
    notices = [
        f"{fault.message}; recording with that repaired" for fault in trace.feeds.faults if fault.repair
    ]
    notices += [
        fault.message for fault in trace.feeds.faults if fault.problem == "missing" and not fault.repair
    ]
    try:
        finish(recorder)
    except KeyboardInterrupt:
        notices.append(f"Interrupted: the trace ends after {words.count(len(trace.steps), 'step')}")
    notices += [str(error) for error in list(trace.unreadable.values())[:1]]
    backend = trace.backend
    notices += filter(None, [backend.installation_fault, backend.used.shortfall(backend.provider_names)])
    if trace.at_step_limit:
        steps = words.count(len(trace.steps), "step")
        notices.append(f"The trace ends at the limit of {steps}; {how_to_raise('steps')}")
    if trace.repetition:
        notices.append(
            f"The trace ends in {trace.repetition.earlier.graph.owner}, which repeats itself for ever"
        )
    for notice in notices:
        warnings.warn(words.plain(notice), stacklevel=2)
    return trace
