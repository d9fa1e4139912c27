"""Put hooks on ONNX Runtime's Python classes for as long as any block watches.

A hook passes each call on as it is. Whatever goes wrong in noting it is kept from the program.
"""

import functools
import inspect
import os
import sys
import threading
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from onnxscope.base.interruptions import is_the_programs, keeping_back
from onnxscope.watching import sessions, values, ways
from onnxscope.watching.log import Log, Taken
from onnxscope.watching.records import Note
from onnxscope.watching.sessions import Load
from onnxscope.watching.startup.sitecustomize import RUNTIME, WhenImported, without_frames_of
from onnxscope.watching.ways import Bindings, Request

Method = Callable[..., Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class Hooks:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._logs: tuple[Log, ...] = ()
        self._patched: dict[Method, tuple[type, str, Method]] = {}  # by hook
        self._bindings = Bindings()
        self._waiting: WhenImported | None = None

    def add(self, log: Log) -> None:
        with self._lock:
            self._logs = (*self._logs, log)
            if len(self._logs) == 1:
                self._waiting = WhenImported(RUNTIME, self._patch)

    def remove(self, log: Log) -> None:
        with self._lock:
            self._logs = tuple(other for other in self._logs if other is not log)
            if self._logs or self._waiting is None:
                return
            self._waiting.cancel()
            self._bindings = Bindings()
            while self._patched:
                hook, (owner, name, original) = self._patched.popitem()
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
            for name in ways.PARAMETERS:
                self._replace(module.Session, name, self._run)
                self._replace(module.C.InferenceSession, name, self._run_inside)
            for name in Bindings.METHODS:
                self._replace(module.IOBinding, name, self._bind)
            for name in sessions.ADDING:
                self._replace(module.C.SessionOptions, name, _add)

    def _replace(self, owner: type, name: str, around: Method) -> None:
        if name not in vars(owner):  # an older runtime
            return
        original = vars(owner)[name]

        @functools.wraps(original)
        def hook(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            try:
                if not (self._logs and hook in self._patched):
                    return original(*args, **kwargs)
                return around(name, original, args, kwargs)
            except BaseException as error:
                error.__traceback__ = without_frames_of(globals(), error.__traceback__)
                raise  # a bare raise does not add this frame again

        self._patched[hook] = owner, name, original
        setattr(owner, name, hook)

    def _bind(self, name: str, original: Method, args: Arguments, kwargs: Keywords) -> Any:
        result = original(*args, **kwargs)
        with keeping_back():
            getattr(self._bindings, name)(*args, **kwargs)
        return result

    def _load(self, _: str, original: Method, args: Arguments, kwargs: Keywords) -> Any:
        logs, load, error = self._logs, None, None
        try:
            with keeping_back():
                load = Load(inspect.signature(original).bind(*args, **kwargs).arguments)
                for log in logs:
                    log.begin_load(load)
            return original(*args, **kwargs)
        except Exception as raised:
            error = None if is_the_programs(raised) else raised
            raise
        finally:
            with keeping_back():
                if load:
                    load.end(args[0])
                    for log in logs:
                        log.end_load(load, error)
            del error  # its traceback holds this frame

    def _run(self, name: str, original: Method, args: Arguments, kwargs: Keywords) -> Any:
        if not args:
            return original(*args, **kwargs)
        named = dict(zip(ways.PARAMETERS[name], args[1:], strict=False)) | kwargs
        return self._noted(Request(args[0], named, self._bindings), original, args, kwargs)

    def _run_inside(self, name: str, original: Method, args: Arguments, kwargs: Keywords) -> Any:
        """The compiled session is reached past our hook by `run = session.run`, and by `session._sess`."""
        method = None
        caller = sys._getframe(1).f_back  # none if a thread begins with the call
        while caller and caller.f_globals.get("__name__") == RUNTIME:
            method, caller = caller, caller.f_back
        if not args or (method and caller and caller.f_globals is globals()):
            return original(*args, **kwargs)
        if method and "self" in method.f_locals:
            session, named = method.f_locals["self"], dict(method.f_locals)
        else:
            session = args[0]
            with keeping_back():
                session = sessions.around(session)
            named = dict(zip(ways.COMPILED_PARAMETERS[name], args[1:], strict=False))
        return self._noted(Request(session, named, self._bindings), original, args, kwargs)

    def _noted(self, request: Request, original: Method, args: Arguments, kwargs: Keywords) -> Any:
        noting = _Noting(request)
        try:
            noting.begin(self._logs)
            if callable(callback := request.named.get("callback")):
                ending = noting.before(callback)
                args = tuple(ending if at == 3 else given for at, given in enumerate(args))
                return original(*args, **(kwargs | {"callback": ending} if "callback" in kwargs else kwargs))
            result = original(*args, **kwargs)
        except BaseException as error:
            noting.end(None, error)
            raise
        noting.end(result, None)
        return result


class _Noting:
    """One call, in each block that watches."""

    def __init__(self, request: Request) -> None:
        self._request, self._start = request, 0.0
        self._notes: list[tuple[Log, Note]] = []

    def begin(self, logs: tuple[Log, ...]) -> None:
        with keeping_back():
            taken = _taken(self._request)
            for log in logs:
                self._notes.append((log, log.begin(self._request.session, taken)))
        self._start = time.perf_counter()

    def end(self, result: Any, error: BaseException | None) -> None:
        """The notes end even if the program is interrupted meanwhile."""
        seconds, taken = time.perf_counter() - self._start, Taken({})
        try:
            with keeping_back():
                if error is None:
                    taken = Taken.of(self._request.outputs(result))
                else:
                    for _, note in self._notes:
                        note.remark = self._request.remark()
        finally:
            with keeping_back():
                for log, note in self._notes:
                    log.end(note, seconds, taken, error)

    def before(self, callback: Method) -> Method:
        """For `run_async`, which gives its error as a text."""

        def ending(result: Any, data: Any, error: str) -> Any:
            self.end(result, RuntimeError(error) if error else None)
            return callback(result, data, error)

        return ending


def _add(name: str, original: Method, args: Arguments, kwargs: Keywords) -> Any:
    result = original(*args, **kwargs)
    with keeping_back():
        sessions.note_added(name, *args)
    return result


def _taken(request: Request) -> Taken:
    with keeping_back() as kept:
        given = request.feeds()
        if not hasattr(given, "items"):
            return Taken(None, f"the call gave a {type(given).__name__}, and no dict")
        return Taken.of({name: values.copied(values.plain(value)) for name, value in given.items()})
    if isinstance(kept.error, values.UnreadableError):
        return Taken(None, str(kept.error))
    return Taken(None, f"copying them raised {type(kept.error).__name__}: {kept.error}")


HOOKS = Hooks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=HOOKS.after_fork)
