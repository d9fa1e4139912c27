"""The processes that no worker is using, and a bound on how many workers keep one.

The command line starts workers with this before its other imports, so it imports neither NumPy nor onnx.
"""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from onnxscope.base.limits import Limits
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.process import Process, Running, pool_key

_MOST_SPARES = 3
# A notebook keeps every debugger that it has shown. Only the latest few keep a process.
MOST_RUNNING = 3
_CHOOSING_A_RUNTIME = {"runtime", "python", "providers", "custom_ops"}


class Holder(Protocol):
    last_used: float

    @property
    def has_process(self) -> bool: ...

    def retire(self) -> None:
        """Give the process up, or if it is in use, make room again afterwards. This must not wait."""


_lock = threading.Lock()  # guards the three below; no other lock is taken under it
_spares: list[Running] = []
_holders: "weakref.WeakSet[Holder]" = weakref.WeakSet()
_reusers = 0


@contextmanager
def reusing() -> Iterator[None]:
    """Hand finished processes on instead of ending them, for many short runs in a row."""
    global _reusers
    with _lock:
        _reusers += 1
    try:
        yield
    finally:
        with _lock:
            _reusers -= 1
            while _spares and not _reusers:
                _spares.pop().close()


@contextmanager
def offering(started: list[Running]) -> Iterator[None]:
    """Make processes spares for a block, and end those that it has not taken."""
    with _lock:
        _spares.extend(started)
    try:
        yield
    finally:
        with _lock:
            for process in [process for process in started if process in _spares]:
                _spares.remove(process)
                process.close()


def acquire(backend: Backend, stepping: bool) -> Running:
    with _lock:
        for process in _spares:
            if process.key == pool_key(backend, stepping) and process.alive:
                _spares.remove(process)
                process.limits = backend.limits
                return process
    if backend.web:
        from onnxscope.runtime.web.process import WebProcess

        return WebProcess(backend, stepping)
    return Process(backend, stepping)


def release(process: Running) -> None:
    with _lock:
        if _reusers and process.alive and process.deadline is None:
            _spares.append(process)
            while len(_spares) > _MOST_SPARES:
                _spares.pop(0).close()
            return
    process.close()


def make_room_for(holder: Holder) -> None:
    """Have those that were used longest ago give up their processes."""
    with _lock:
        _holders.add(holder)
        others = [other for other in _holders if other.has_process and other is not holder]
    others.sort(key=lambda other: other.last_used, reverse=True)
    for other in others[MOST_RUNNING - 1 :]:
        other.retire()


@contextmanager
def head_start(model: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Offer the block a stepping worker, and one for the plain run that is already loading the model."""
    # Unlike Path.is_file, this does not raise on a name that is too long.
    if options.keys() & _CHOOSING_A_RUNTIME or not os.path.isfile(model):  # noqa: PTH113
        yield
        return
    backend = Backend(limits=options.get("limits") or Limits())
    path = Path(model).parent.resolve() / Path(model).name  # as the loader will name it
    with offering([Process(backend, stepping=False, ahead=path), Process(backend, stepping=True)]):
        yield
