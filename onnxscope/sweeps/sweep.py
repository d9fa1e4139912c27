"""Examine a model on many inputs, and group the outcomes by origin."""

import itertools
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, Unpack

import numpy as np

from onnxscope.base import jobs, system, words
from onnxscope.base.errors import InputsError, OnnxscopeError
from onnxscope.base.progress import progress
from onnxscope.checking.examination import Examination
from onnxscope.comparing.choosing import reference_of
from onnxscope.comparing.estimators import is_estimator
from onnxscope.comparing.files.reference import is_a_model
from onnxscope.comparing.kinds import Reference, ReferenceFailedError
from onnxscope.diagnosis.report import Report
from onnxscope.engine.background import Background
from onnxscope.engine.record import Options, backend_for, load_for
from onnxscope.inputs.convert import convert
from onnxscope.inputs.feeds import Feeds, read_feeds
from onnxscope.inputs.generate import dimensions
from onnxscope.model.graph import Declared, Model
from onnxscope.model.save import to_bytes
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.pool import reusing
from onnxscope.runtime.session import InSession
from onnxscope.sweeps.conditions import SweptSizes
from onnxscope.sweeps.result import Run, Sweep
from onnxscope.sweeps.workers import AT_ONCE, WarmWorkers, alone, can_stay_warm
from onnxscope.trials.case import References
from onnxscope.trials.starting import suited

Task = tuple[Any, Any, Options]  # a setting, its inputs and its options

_MOST_RUNS = 100_000
_BETWEEN_NAMES = re.compile(r", ?(?![^\[]*\])")  # a comma outside brackets
_ELEMENT = re.compile(r"(.+)\[(-?\d+(?:, ?-?\d+)*)\]")


def sweep(
    model: Any,
    inputs: Any = None,
    over: Mapping[str, Iterable[Any]] | None = None,
    *,
    executor: Executor | None = None,
    linked: bool = True,
    reference: Any = None,
    **options: Unpack[Options],
) -> Sweep:
    """Check a model on a list of feeds, or on one set of feeds while `over` varies parts of it.

    A key of `over` is a dimension (`"width"`, `"image:3"`), a scalar input, or one element (`"pos[0]"`).
    Those in one key, such as `"height,width"`, get the same value. A dimension that the model ties to
    the swept ones follows them, as a mask does its cache, unless `linked` is false.
    With a PyTorch module or a
    callable as `reference`, the numbers are compared in each run.
    """
    backend = backend_for(model, options)
    loaded, limits = load_for(model, backend), backend.limits
    if over is not None and not (
        isinstance(over, Mapping)
        and all(isinstance(k, str) and isinstance(v, Iterable) for k, v in over.items())
    ):
        raise InputsError("over= takes a dict of names and their values, such as {'h,w': range(8, 65)}.")
    reference = _reference_for(reference, loaded, backend)
    sizes = None
    if over:
        guess = read_feeds(inputs, loaded, options.get("dims") or {}, options.get("seed", 0), limits)
        feeds = suited(loaded, guess, options, backend)[0]
        sizes = SweptSizes(loaded, feeds)
        swept, tasks = "; ".join(over), list(_variations(loaded, feeds, over, options))
        for _, own_feeds, chosen in tasks:  # Each task has options of its own.
            jobs.check()
            dims = chosen["dims"] or {}
            dims = sizes.with_followers(dims) if linked and dims else dims
            chosen["dims"] = sizes.with_moved(guess, dims) if own_feeds is None else dims
    elif isinstance(inputs, Iterable) and not isinstance(inputs, str | Mapping | np.ndarray):
        swept, tasks = "inputs", [(at, feeds, options) for at, feeds in enumerate(inputs)]
    else:
        raise InputsError("Give a list of inputs, or say what to vary, as in over={'width': range(8, 65)}.")
    if not tasks:
        raise InputsError("There is nothing to sweep: the range or the list is empty.")
    runs = _run_all(loaded, backend, tasks, executor, reference)
    files = [os.fspath(feeds) for _, feeds, _ in tasks if isinstance(feeds, str | os.PathLike)]
    rules = sizes.rules([chosen.get("dims") or {} for *_, chosen in tasks], runs) if sizes else ()
    names = tuple(files) if len(files) == len(tasks) else ()
    return Sweep(swept, runs, names, rules, reference.who if reference else "")


def _reference_for(given: Any, model: Model, backend: Backend) -> Reference | None:
    if given is None:
        return None
    if not (
        callable(given)
        or is_estimator(given)
        or is_a_model(given)
        or (isinstance(given, Reference) and given.takes_other_feeds)
    ):
        raise OnnxscopeError(
            "A sweep takes a PyTorch module, another model, an estimator or a callable as reference=. "
            "Expected outputs belong to one set of inputs: give them to check."
        )
    return reference_of(given, model, backend.limits, backend)


def _run_all(
    model: Model, backend: Backend, tasks: list[Task], executor: Executor | None, reference: Reference | None
) -> list[Run]:
    with ExitStack() as stack:
        source: Any = model
        cancelled, warm = None, None
        if executor is None:  # the threads only wait: each check runs its nodes in processes of its own
            stack.enter_context(reusing())
            warm = (
                stack.enter_context(closing(WarmWorkers(backend, len(tasks))))
                if can_stay_warm(model, backend)
                else None
            )
            executor = stack.enter_context(ThreadPoolExecutor(AT_ONCE))
            cancelled = threading.Event()
            stack.callback(cancelled.set)
            stack.enter_context(jobs.aborting(cancelled.set))
        else:
            source = str(model.path) if model.path else to_bytes(model.proto, model.weights)
        if backend.session:
            source = InSession(source, backend.session.for_other_calls())
        futures = [executor.submit(_examine, source, *task, reference, cancelled, warm) for task in tasks]
        for future in futures:
            stack.callback(future.cancel)
        update = stack.enter_context(progress("Sweeping"))
        runs: list[Run] = []
        for future, (setting, *_) in zip(futures, tasks, strict=True):
            update(len(runs) / len(tasks), f"{len(runs):,} of {len(tasks):,}")
            runs.append(_outcome(future, setting))
    return runs


def _outcome(future: "Future[Run]", setting: Any) -> Run:
    try:
        return system.interruptibly(future.result)
    except Exception as error:  # whatever befell this one, the other results stand
        return Run(setting, "error", message=str(error) or type(error).__name__)


def _examine(
    model: Any,
    setting: Any,
    inputs: Any,
    options: Options,
    reference: Reference | None,
    cancelled: threading.Event | None,
    warm: WarmWorkers | None,
) -> Run:
    stop = (cancelled or threading.Event()).is_set
    references = References(reference=reference)
    tries: Any = options.get("tries", True) and "for the verdict"
    with (warm.lend if warm else alone)(model, inputs, options) as recorder:
        examination = Examination(recorder, tries, references, "module")
        background = Background(examination.advance, examination.interrupt, examination.status)
        try:
            while not (background.done or stop()):
                background.wait(stop)
        except ReferenceFailedError as error:
            return Run(setting, "error", message=str(error), reference_error=str(error))
        background.pause()
    if (report := examination.report) is None:
        return Run(setting, "error", message="It was interrupted.")
    return _run_of(setting, report)


def _run_of(setting: Any, report: Report) -> Run:
    agreement = report.evidence.agreement
    if agreement and agreement.refused:
        return Run(setting, "error", message=agreement.refusal, reference_error=agreement.refusal)
    if report.verdict == "healthy":
        if agreement and not agreement.outputs:
            return Run(setting, "error", message=f"No output could be compared with {agreement.who}.")
        return Run(setting, report.verdict)
    first = report.findings[0]
    module = next((finding.module for finding in report.findings if finding.module is not None), None)
    origin, refusal = first.origin and first.origin.node, agreement.refusal if agreement else ""
    return Run(setting, report.verdict, first.rule, origin, first.message, module, refusal or None)


def _variations(
    model: Model, given: Feeds, over: Mapping[str, Iterable[Any]], options: Options
) -> Iterator[Task]:
    free, fixed = dimensions(model.required), dict(options.get("dims") or {})
    base = given.given
    groups = [[key] if key in free or key in base else _BETWEEN_NAMES.split(key) for key in over]
    ranges = [
        [_number(value, names[0] in free) for value in itertools.islice(values, _MOST_RUNS + 1)]
        for names, values in zip(groups, over.values(), strict=True)
    ]
    if np.prod([float(len(values)) for values in ranges]) > _MOST_RUNS:
        raise OnnxscopeError(f"That is more than {_MOST_RUNS:,} runs. Sweep in larger steps first.")
    for values in itertools.product(*ranges):
        feeds, dims = dict(base), dict(fixed)
        for names, value in zip(groups, values, strict=True):
            for name in names:
                if name in free:
                    dims[name] = value
                else:
                    _set(feeds, name, value, model)
        generated = given.generated and all(name in free for names in groups for name in names)
        setting = values[0] if len(values) == 1 else values
        yield setting, None if generated else feeds, {**options, "dims": dims}


def _number(value: Any, is_size: bool) -> Any:
    number = np.asarray(value).item()
    if is_size and not (isinstance(number, int | float) and number >= 0 and number % 1 == 0):
        raise InputsError(f"A dimension must be a whole number of 0 or more, not {number!r}.")
    return int(number) if is_size else number


def _set(feeds: dict[str, Any], key: str, value: Any, model: Model) -> None:
    element = None if key in feeds else _ELEMENT.fullmatch(key)
    name = element[1] if element else key
    array = feeds.get(name)
    if not isinstance(array, np.ndarray) or (array.size != 1 and not element):
        scalars = [n for n, feed in feeds.items() if getattr(feed, "size", 0) == 1]
        known = words.listing([*dimensions(model.required), *scalars, "one element, as in name[0]"], 12)
        raise InputsError(f"{key!r} is no free dimension and no scalar input. What can be swept: {known}.")
    feeds[name] = array = array.copy()
    declared = Declared(name, model.feedable[name].type if name in model.feedable else "")
    place = tuple(map(int, element[2].split(","))) if element else ...
    try:
        array[place] = convert(value, declared)
    except IndexError:
        shape = words.brackets(array.shape)
        raise InputsError(f"{name!r} has the shape {shape}, so there is no {key}.") from None
