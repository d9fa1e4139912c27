"""Work out which sizes a model accepts, and make the runs that confirm it."""

import threading
from functools import partial
from typing import Any, Unpack

import numpy as np

from onnxscope.base.limits import Limits
from onnxscope.engine.record import Options, backend_for, feeds_for, load_for
from onnxscope.inputs.feeds import Feeds
from onnxscope.inputs.generate import generate
from onnxscope.inputs.resizing import FeedValues, resized
from onnxscope.model.graph import Declared, Model
from onnxscope.runtime.backend import INT32, Backend
from onnxscope.sizing.analysis import Analysis, Run
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.sizes import Sizes
from onnxscope.sizing.space import WORK
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.change import Change
from onnxscope.trials.runner import Runner


def sizes(model: Any, inputs: Any = None, **options: Unpack[Options]) -> Sizes:
    """State what a model's free dimensions must satisfy. The inputs may fail, or be left out.

    With `tries=False`, nothing is run, and no condition is confirmed.
    """
    backend = backend_for(model, options)
    loaded = load_for(model, backend)
    feeds = feeds_for(model, loaded, inputs, options, backend)
    return sizes_of(loaded, feeds, backend if options.get("tries", True) else None, work=backend.limits.work)


def sizes_of(
    model: Model, feeds: Feeds, backend: Backend | None, halt: threading.Event | None = None, work: int = WORK
) -> Sizes:
    """Without a backend, nothing is run."""
    if backend is None or backend.runtime == INT32:
        return Sizes(Analysis(_dimensions(model, feeds, backend), None, work), feeds)
    runner = Runner(model, feeds, backend)
    with runner.working(halt):
        return confirmed_sizes(model, feeds, backend, runner)


def confirmed_sizes(model: Model, feeds: Feeds, backend: Backend, runner: Runner) -> Sizes:
    analysis = Analysis(_dimensions(model, feeds, backend), partial(_run, runner), backend.limits.work)
    if runner.budget.ended_by:
        analysis.remarks.append(f"not all confirming runs were made: {runner.budget.why_ended}")
    return Sizes(analysis, feeds)


def _run(runner: Runner, feeds: FeedValues) -> Run | None:
    try:
        seen = runner.run(Change(feeds=feeds), "shapes")
    except OutOfTriesError:
        return None
    return None if seen.outcome.is_inconclusive else Run(seen.outcome.failure, seen.shapes)


def _dimensions(model: Model, feeds: Feeds, backend: Backend | None) -> Dimensions:
    return Dimensions(model, _fitting(model, feeds, backend), feeds.generated)


def _fitting(model: Model, feeds: Feeds, backend: Backend | None) -> FeedValues:
    """Feeds that the declared shapes and types allow. One that cannot be made to fit is generated."""
    wanted = model.feedable
    unfit = {
        name
        for fault in feeds.faults
        if fault.problem in ("dtype", "rank") and not fault.repair
        for name in fault.names
    }
    fitting = {
        name: _as_declared(feed, wanted[name]) for name, feed in feeds.values.items() if name not in unfit
    }
    if any(declared.name not in fitting for declared in model.required):
        return generate(model, {}, 0, backend.limits if backend else Limits()) | fitting
    return fitting


def _as_declared(feed: Any, declared: Declared) -> Any:
    for axis, size in enumerate(declared.dims or ()) if isinstance(feed, np.ndarray) else ():
        if isinstance(size, int) and feed.shape[axis] != size:
            feed = resized(feed, axis, size)
    return feed
