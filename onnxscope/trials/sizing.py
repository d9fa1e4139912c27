"""Work out which sizes a model accepts, and make the runs that confirm it."""

import threading
from typing import Any, Unpack

import numpy as np

from onnxscope.base.limits import Limits
from onnxscope.engine.plain_session import PlainSession
from onnxscope.engine.record import Options, backend_for, feeds_for, load_for
from onnxscope.inputs.feeds import Feeds
from onnxscope.inputs.generate import generate
from onnxscope.inputs.resizing import FeedValues, resized
from onnxscope.model.graph import Declared, Model
from onnxscope.runtime.backend import INT32, Backend
from onnxscope.sizing.analysis import Analysis, Run
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.sizes import Sizes
from onnxscope.trials.budget import Budget
from onnxscope.trials.search import OutOfTriesError


def sizes(model: Any, inputs: Any = None, **options: Unpack[Options]) -> Sizes:
    """State what a model's free dimensions must satisfy. The inputs may fail, or be left out.

    With `tries=False`, nothing is run, and no condition is confirmed.
    """
    backend = backend_for(model, options)
    loaded = load_for(model, backend)
    feeds = feeds_for(model, loaded, inputs, options, backend)
    return sizes_of(loaded, feeds, backend if options.get("tries", True) else None)


def sizes_of(
    model: Model, feeds: Feeds, backend: Backend | None, halt: threading.Event | None = None
) -> Sizes:
    """Without a backend, nothing is run."""
    dimensions = Dimensions(model, _fitting(model, feeds, backend), feeds.generated)
    if backend is None or backend.runtime == INT32:
        return Sizes(Analysis(dimensions, None), feeds)
    session = PlainSession(model, backend)
    budget = Budget(backend.limits, halt or threading.Event(), session.interrupt)

    def run(given: FeedValues) -> Run | None:
        try:
            with budget.one_run():
                failure, shapes = session.shapes(given)
        except OutOfTriesError:
            return None
        return None if failure and failure.is_inconclusive else Run(failure, shapes)

    try:
        with budget:
            return Sizes(Analysis(dimensions, run), feeds)
    finally:
        session.close()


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
