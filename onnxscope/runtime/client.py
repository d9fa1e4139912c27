"""The kernel's side of a worker: it starts when needed, and again after it has ended."""

import threading
import time
import weakref
from typing import Any

from onnxscope.errors import OnnxscopeError
from onnxscope.runtime import process
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.process import Process, RefusedError

# A notebook keeps every debugger that it has shown. Only the latest few keep a process.
_MOST_RUNNING = 3
_workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()
_workers_lock = threading.Lock()


class Worker:
    """Hold it (`with worker:`) around commands that belong together."""

    def __init__(self, backend: Backend, stepping: bool = True) -> None:
        self.backend = backend
        self.version = ""  # the runtime's name and version, once it has started
        self.life = 0  # goes up with each new process: what the last one held is gone
        self.recording = False
        self._stepping = stepping
        self._process: Process | None = None
        self._greeted = False
        self._used = time.monotonic()
        self._lock = threading.RLock()
        self._queue = threading.Lock()

    def __enter__(self) -> None:
        # Without the queue, a recording thread takes the lock again at once and a reader never gets it.
        with self._queue:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._used = time.monotonic()
        self._lock.release()

    def start(self) -> None:
        """Start the process without waiting for it."""
        if self._process and self._process.alive:
            return
        self._process = process.acquire(self.backend, self._stepping)
        self._greeted = False
        self.life += 1
        if self._stepping:
            self._retire_others()

    def call(self, *request: Any) -> Any:
        """Send a command to the process that `start` last made."""
        running = self._process
        assert running
        if not self._greeted:
            self._greet(running)
        return running.call(*request)

    def _greet(self, running: Process) -> None:
        backend = self.backend
        settings = {
            "providers": list(backend.providers),
            "custom_ops": list(backend.custom_ops),
            "tensor": backend.limits.tensor,
        }
        try:
            self.version = running.call("begin", settings)
        except RefusedError as refusal:
            running.close()
            hint = ""
            if "No module named" in refusal.message and backend.compiles:
                hint = f" Install onnxscope with its extra [{backend.runtime}]."
            message = (
                f"{backend.adapter} cannot start in {backend.python}. {refusal.message.rstrip('.')}.{hint}"
            )
            raise OnnxscopeError(message) from None
        self._greeted = True

    def interrupt(self) -> None:
        """End a command that is under way in another thread."""
        if (running := self._process) and running.deadline:
            running.kill()

    def stop(self) -> None:
        self.interrupt()
        with self:
            self._release()

    def _release(self) -> None:
        running, self._process = self._process, None
        if running:
            process.release(running)

    def _retire_others(self) -> None:
        with _workers_lock:
            _workers.add(self)
            others = [worker for worker in _workers if worker._process and worker is not self]
        for worker in sorted(others, key=lambda worker: -worker._used)[_MOST_RUNNING - 1 :]:
            if not worker.recording and worker._lock.acquire(blocking=False):
                try:
                    worker._release()
                finally:
                    worker._lock.release()
