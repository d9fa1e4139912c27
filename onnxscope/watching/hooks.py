"""Put hooks on ONNX Runtime's Python classes for as long as any block watches.

A hook passes each call on as it is. Whatever goes wrong in noting it is kept from the program.
"""

import functools
import inspect
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType, TracebackType
from typing import Any

from onnxscope.watching import remarks, values
from onnxscope.watching.bindings import Bindings
from onnxscope.watching.log import Log, Taken
from onnxscope.watching.on_import import WhenImported
from onnxscope.watching.records import Note
from onnxscope.watching.sessions import Load

_MODULE = "onnxruntime.capi.onnxruntime_inference_collection"
Method = Callable[..., Any]


class Hooks:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._logs: tuple[Log, ...] = ()
        self._patched: list[tuple[type, str, Method, Method]] = []
        self._bindings = Bindings()
        self._waiting: WhenImported | None = None

    def add(self, log: Log) -> None:
        with self._lock:
            self._logs = (*self._logs, log)
            if len(self._logs) == 1:
                self._bindings = Bindings()
                self._waiting = WhenImported(_MODULE, self._patch)

    def remove(self, log: Log) -> None:
        with self._lock:
            self._logs = tuple(other for other in self._logs if other is not log)
            if self._logs or self._waiting is None:
                return
            self._waiting.cancel()
            while self._patched:
                owner, name, original, hook = self._patched.pop()
                if vars(owner).get(name) is hook:  # or the program has put its own hook around ours
                    setattr(owner, name, original)

    def after_fork(self) -> None:
        """A thread that held a lock does not exist in the new process."""
        self._lock = threading.RLock()
        for log in self._logs:
            log.after_fork()

    def _patch(self, module: ModuleType) -> None:
        with self._lock:
            if not self._logs:
                return
            self._replace(module.InferenceSession, "__init__", self._load)
            self._replace(module.Session, "run", self._run)
            self._replace(module.Session, "run_with_ort_values", self._run)
            self._replace(module.Session, "run_with_iobinding", self._run_bound)
            for name in Bindings.METHODS:
                self._replace(module.IOBinding, name, self._bind)

    def _replace(self, owner: type, name: str, around: Method) -> None:
        original = vars(owner)[name]

        @functools.wraps(original)
        def hook(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            try:
                if not (self._logs and any(entry[3] is hook for entry in self._patched)):
                    return original(*args, **kwargs)
                return around(original, args, kwargs)
            except BaseException as error:
                error.__traceback__ = _without_hooks(error.__traceback__)
                raise  # a bare raise does not add this frame again

        self._patched.append((owner, name, original, hook))
        setattr(owner, name, hook)

    def _bind(self, original: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = original(*args, **kwargs)
        with suppress(Exception):
            getattr(self._bindings, original.__name__)(*args, **kwargs)
        return result

    def _load(self, original: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        logs, load = self._logs, None
        with suppress(Exception):
            load = Load(inspect.signature(original).bind(*args, **kwargs).arguments)
            for log in logs:
                log.begin_load(load)
        error = None
        try:
            return original(*args, **kwargs)
        except Exception as raised:
            error = raised
            raise
        finally:
            with suppress(Exception):
                for log in logs if load else ():
                    assert load
                    log.end_load(load, args[0], error)

    def _run(self, original: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def feeds() -> Any:
            named = (kwargs.get(name) for name in ("input_feed", "input_dict_ort_values") if name in kwargs)
            return args[2] if len(args) > 2 else next(named)

        asked = args[1] if len(args) > 1 else kwargs.get("output_names")

        def outputs(result: Any) -> dict[str, Any]:
            return dict(zip(asked or [one.name for one in args[0].get_outputs()], result, strict=True))

        run = functools.partial(original, *args, **kwargs)
        return self._noted(run, args[0], feeds, outputs, lambda: remarks.on_run(args[0], asked, feeds()))

    def _run_bound(self, original: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        binding = args[1] if len(args) > 1 else kwargs.get("iobinding")
        return self._noted(
            functools.partial(original, *args, **kwargs),
            args[0],
            lambda: self._bindings.feeds(binding, args[0]),
            lambda _: self._bindings.outputs(binding),
            lambda: remarks.BOUND,
        )

    def _noted(self, run: Method, session: Any, feeds: Method, outputs: Method, remark: Method) -> Any:
        """`remark` tells what a failed call has asked for that a plain run does not."""
        notes: list[tuple[Log, Note]] = []
        with suppress(Exception):
            taken = _taken(feeds)
            notes += [(log, log.begin(session, taken)) for log in self._logs]
        start = time.perf_counter()
        try:
            result = run()
        except BaseException as error:
            seconds = time.perf_counter() - start
            with suppress(Exception):
                for _, note in notes:
                    note.remark = remark()
            _end(notes, seconds, dict, error)
            raise
        _end(notes, time.perf_counter() - start, lambda: outputs(result), None)
        return result


def _without_hooks(frames: TracebackType | None) -> TracebackType | None:
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return frames


def _taken(feeds: Callable[[], Any]) -> Taken:
    try:
        given = feeds()
        if not hasattr(given, "items"):
            return Taken(None, f"the call gave a {type(given).__name__}, and no dict")
        return Taken.of({name: values.copied(values.plain(value)) for name, value in given.items()})
    except values.UnreadableError as error:
        return Taken(None, str(error))
    except Exception as error:
        return Taken(None, f"copying them raised {type(error).__name__}: {error}")


def _end(notes: list[tuple[Log, Note]], seconds: float, outputs: Method, error: BaseException | None) -> None:
    found: dict[str, Any] = {}
    with suppress(Exception):
        for name, value in outputs().items():
            found[name] = None
            with suppress(values.UnreadableError):
                found[name] = values.plain(value)
    with suppress(Exception):
        taken = Taken.of(found)
        for log, note in notes:
            log.end(note, seconds, taken, error)


HOOKS = Hooks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=HOOKS.after_fork)
