"""The kernel's side of a worker: it starts when needed, and again after it has ended."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onnxscope.base import jobs
from onnxscope.base.errors import OnnxscopeError
from onnxscope.runtime import pool, protocol
from onnxscope.runtime.adapters.builds import not_installed
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.failure import RefusedError
from onnxscope.runtime.process import Running
from onnxscope.runtime.providers import CPU_ALONE, ProviderUse


class _FairLock:
    """A lock that is taken in turns. A recording would take a plain one again before any reader."""

    def __init__(self) -> None:
        self._held = threading.Lock()
        self._next_in_line = threading.Lock()

    def acquire(self) -> None:
        with self._next_in_line:
            self._held.acquire()

    def try_acquire(self) -> bool:
        return self._held.acquire(blocking=False)

    def release(self) -> None:
        self._held.release()


class Worker:
    """Hold it (`with worker:`) around commands that belong together. Holds do not nest."""

    def __init__(self, backend: Backend, stepping: bool = True, threads: int = 0) -> None:
        self.backend = backend
        self.version = ""  # the runtime's name and version, once it has started
        self.installation_fault = ""  # that another build has overwritten the runtime, once it has started
        self.providers = ProviderUse()  # of all the models that it has compiled
        self.latest_providers = ProviderUse()  # of the model that it was last asked to run
        self.life = 0  # goes up with each new process: what the last one held is gone
        self.last_used = time.monotonic()
        self._stepping = stepping
        self._threads = threads  # for its steps; 0 leaves that to the runtime
        self._process: Running | None = None
        self._greeted = False
        self._providers_of: dict[int, ProviderUse] = {}  # by the key of a compiled model
        self._lock = _FairLock()
        self._is_recording = False
        self._owes_room = False  # it was in use when it was asked to retire

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.last_used = time.monotonic()
        self._lock.release()
        self._make_owed_room()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Keep the process between commands too."""
        self._is_recording = True
        try:
            yield
        finally:
            self._is_recording = False
            self._make_owed_room()

    def _make_owed_room(self) -> None:
        """Now it is the one that was used last, so another gives way."""
        if self._owes_room and not self._is_recording:
            self._owes_room = False
            if self.has_process:
                pool.make_room_for(self)

    @property
    def has_process(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        """Start the process without waiting for it."""
        if self._process and self._process.alive:
            return
        self._process = pool.acquire(self.backend, self._stepping)
        self._greeted = False
        self.life += 1
        if self._stepping:
            pool.make_room_for(self)

    def call(self, *request: Any) -> Any:
        """Send a command to the process that `start` last made."""
        running = self._process
        assert running
        with jobs.aborting(running.kill):
            if not self._greeted:
                self._greet(running)
            if request[0] == "run":
                self._note_run(request[1])
            answer = running.call(*request)
            if request[0] == "compile":
                self._note_compiled(running, request[1])
        return answer

    def _note_compiled(self, running: Running, key: int) -> None:
        if self.backend.adapter != "onnxruntime" and not self.backend.web:
            return
        if self.backend.providers == Backend.providers:
            self.providers = self.latest_providers = CPU_ALONE
        else:
            self._providers_of[key] = ProviderUse(*running.call("providers", key))
            self.providers |= self._providers_of[key]

    def _note_run(self, tasks: list[tuple[protocol.Tagged, Any]]) -> None:
        for action, _ in tasks if self._providers_of else ():
            if action[0] == protocol.PROGRAM:
                self.latest_providers = self._providers_of[action[1]]

    def _greet(self, running: Running) -> None:
        backend = self.backend
        settings = {
            "providers": list(backend.providers),
            "custom_ops": list(backend.custom_ops),
            "fields": backend.session.fields if backend.session else {},
            "entries": backend.session.entries if backend.session else {},
            "stepping": self._stepping,
            "threads": self._threads,
            "tensor": backend.limits.tensor,
        }
        try:
            self.version = running.call("begin", settings)
            self.installation_fault = running.call("installation_fault")
        except RefusedError as refusal:
            running.close()
            failure = refusal.failure
            # These say nothing about the installation. A process that loads ahead has died of its model.
            if failure.is_inconclusive or (running.loads_ahead and failure.stage == "crash"):
                raise
            # No full stop is added, since the reason may end in a command to copy.
            message = f"{backend.adapter} cannot start in {backend.python}: {failure.message}"
            if failure.reason == "missing-module" and backend.runtime in ("openvino", "tvm"):
                message += f". Install onnxscope with its extra [{backend.runtime}]."
            elif failure.message == "No module named 'onnxruntime'":
                message = not_installed(backend.python)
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
            pool.release(running)

    def retire(self) -> None:
        """Give the process up, unless it is in use."""
        self._owes_room = True  # before the look, so that a use which ends right now sees it
        if not self._is_recording and self._lock.try_acquire():
            try:
                self._owes_room = False
                self._release()
            finally:
                self._lock.release()
