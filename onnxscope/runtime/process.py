"""One worker process: start it, talk to it, and see that it ends."""

import os
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol

from onnxscope.base import system, words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.limits import Limits
from onnxscope.runtime import protocol
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.failure import Failure, RefusedError

_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
_START_SECONDS = 60  # importing a runtime on a busy machine must not use up a short limit on one node


class StoppedError(OnnxscopeError):
    """The worker was stopped on purpose while it was at work."""


class Running(Protocol):
    """What answers a worker's commands: a process, or a runner in a browser."""

    key: tuple[object, ...]
    limits: Limits
    deadline: float | None  # of the command that is under way
    loads_ahead: bool

    @property
    def alive(self) -> bool: ...

    def call(self, *request: Any) -> Any: ...

    def kill(self) -> None: ...

    def close(self) -> object: ...


class Process:
    """With `ahead`, it begins to load that model for a plain run, before any request."""

    def __init__(self, backend: Backend, stepping: bool, ahead: Path | None = None) -> None:
        self.loads_ahead = ahead is not None
        self.key = pool_key(backend, stepping)
        self.limits = backend.limits
        self.deadline: float | None = None
        self._allowed = self.limits.seconds  # for the latest request
        self._ended, self._has_spoken = "", False
        self._log_start = 0  # what a runtime prints as it loads is not what it dies of
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it has no name, and lives as long as the process)
        environment = os.environ | _ENVIRONMENT
        if stepping:  # step even what a plain run refuses
            environment["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"
        if backend.python != sys.executable:
            environment = {k: v for k, v in environment.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        else:  # packages may have been put on the path by hand
            environment["ONNXSCOPE_PATH"] = os.pathsep.join(entry for entry in map(str, sys.path) if entry)
        boot = Path(__file__).with_name("boot.py")
        command = [
            backend.python,
            str(boot),
            backend.adapter,
            str(os.getpid()),
            str(self.limits.worker_memory),
            *([str(ahead)] if ahead else []),
        ]
        try:
            # Ctrl-C is kept away from it: the kernel decides what an interrupt ends.
            self._popen = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, env=environment,
                **system.APART,
            )  # fmt: skip
        except OSError as error:
            self._log.close()
            raise OnnxscopeError(f"Cannot start {backend.python}: {error.strerror}.") from None
        assert self._popen.stdin and self._popen.stdout
        self._requests, self._replies = self._popen.stdin, self._popen.stdout
        self.close = weakref.finalize(self, _end, self._popen, self._log, os.getpid())
        system.widen(self._requests)
        system.widen(self._replies)
        _watch(self)

    @property
    def alive(self) -> bool:
        return self.close.alive and not self._ended and self._popen.poll() is None

    def call(self, *request: Any) -> Any:
        """Send a request and return its answer. Raises RefusedError, or StoppedError after `kill`."""
        is_starting = not (self._has_spoken or self.loads_ahead)
        self._allowed = max(self.limits.seconds, _START_SECONDS) if is_starting else self.limits.seconds
        self.deadline = time.monotonic() + self._allowed
        try:
            tag, answer = system.interruptibly(lambda: self._exchange(request))
        except BaseException:  # interrupted in mid-message: the conversation cannot go on
            self.close()
            raise
        finally:
            self.deadline = None
        if tag == protocol.FAILED and answer:
            raise RefusedError(Failure(**answer))
        return answer

    def _exchange(self, request: protocol.Tagged) -> protocol.Tagged:
        """The final reply, or the last one before the process ended."""
        reply = None
        try:
            protocol.send(self._requests, request)
            if not self._has_spoken:
                protocol.await_hello(self._replies)
            while reply is None or reply[0] == protocol.SO_FAR:
                reply = protocol.receive(self._replies)
            if not self._has_spoken:
                self._has_spoken, self._log_start = True, os.fstat(self._log.fileno()).st_size
        except (EOFError, OSError, ValueError):
            error = self._why_it_ended()
            if reply is None:  # otherwise, the task that was under way is for the next process
                raise error from None
        return tuple(reply)

    def kill(self, reason: str = "stopped") -> None:
        """End the process from any thread. A call that waits for it raises."""
        self._ended = reason
        system.kill_with_children(self._popen)

    def _why_it_ended(self) -> Exception:
        if not self.close.alive:
            return StoppedError("The worker was stopped.")
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(5)
        printed = self._end_of_log()
        self.close()
        if self._ended == "late":
            message = f"It was stopped after {self._allowed} seconds."
            return RefusedError(Failure("limit", message, "seconds"))
        if self._ended:
            return StoppedError("The worker was stopped.")
        may_have_failed = not self._has_spoken or "Traceback" in printed
        return RefusedError(_crash(self._popen.returncode, printed, may_have_failed))

    def _end_of_log(self) -> str:
        self._log.seek(max(self._log_start, self._log.seek(0, os.SEEK_END) - 4000))
        # On Windows, ONNX Runtime logs in UTF-16 among the plain lines of others.
        return self._log.read().replace(b"\0", b"").decode(errors="replace").strip()


def _crash(status: int, printed: str, may_have_failed: bool) -> Failure:
    ending = system.ending(status, may_have_failed)
    if status == protocol.NO_MEMORY or (ending and ending.kind == "no-memory"):
        return Failure("crash", "The process ran out of memory.", "no-memory")
    last_words = f": {words.shorten(printed.splitlines()[-1].strip(), 300)}" if printed else "."
    if ending is None:
        return Failure("crash", f"The process exited with status {status}{last_words}")
    message = f"The process was killed by {ending.cause}{last_words}"
    return Failure("crash", message, "killed" if ending.kind == "killed" else "")


def _end(popen: "subprocess.Popen[bytes]", log: IO[bytes], owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the kernel must leave its parent's workers alone
        return
    system.kill_with_children(popen)
    popen.wait()
    for stream in (popen.stdin, popen.stdout, log):
        with suppress(OSError, ValueError):
            stream.close()  # type: ignore[union-attr]


def _watch(process: Process) -> None:
    """Enforce the time limit from a thread, which ends with the process."""
    reference = weakref.ref(process)

    def look() -> bool:
        watched = reference()
        if watched and (deadline := watched.deadline) and time.monotonic() > deadline:
            watched.kill("late")
        return bool(watched and watched.close.alive)

    def watch() -> None:
        while look():
            time.sleep(0.25)

    threading.Thread(target=watch, daemon=True, name="onnxscope-watch").start()


def pool_key(backend: Backend, stepping: bool) -> tuple[object, ...]:
    return (os.getpid(), backend.adapter, backend.python, backend.web, backend.limits.worker_memory, stepping)
