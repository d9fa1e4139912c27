"""One worker process: start it, talk to it, and see that it ends."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from onnxscope import words
from onnxscope.errors import OnnxscopeError
from onnxscope.runtime import protocol
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.failure import Failure, Reason, RefusedError

_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT")  # no runtime raises these


class StoppedError(OnnxscopeError):
    """The worker was stopped on purpose while it was at work."""


class Process:
    def __init__(self, backend: Backend, stepping: bool) -> None:
        self.key = pool_key(backend, stepping)
        self.limits = backend.limits
        self.deadline: float | None = None
        self._ended, self._has_spoken = "", False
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
        ]
        try:
            # A session of its own keeps Ctrl-C away from it: the kernel decides what an interrupt ends.
            self._popen = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, env=environment,
                start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            self._log.close()
            raise OnnxscopeError(f"Cannot start {backend.python}: {error.strerror}.") from None
        assert self._popen.stdin and self._popen.stdout
        self._requests, self._replies = self._popen.stdin, self._popen.stdout
        self.close = weakref.finalize(self, _end, self._popen, self._log, os.getpid())
        _widen(self._requests, self._replies)
        _watch(self)

    @property
    def alive(self) -> bool:
        return self.close.alive and not self._ended and self._popen.poll() is None

    def call(self, *request: Any) -> Any:
        """Send a request and return its answer. Raises RefusedError, or StoppedError after `kill`."""
        self.deadline = time.monotonic() + self.limits.seconds
        tag, answer = None, None
        try:
            protocol.send(self._requests, request)
            if not self._has_spoken:
                protocol.await_hello(self._replies)
                self._has_spoken = True
            while tag in (None, protocol.SO_FAR):
                tag, answer = protocol.receive(self._replies)
        except (EOFError, OSError, ValueError):
            error = self._why_it_ended()
            if tag == protocol.SO_FAR:  # the task that was under way is for the next process
                return answer
            raise error from None
        except BaseException:  # interrupted in mid-message: the conversation cannot go on
            self.close()
            raise
        finally:
            self.deadline = None
        if tag == protocol.FAILED and answer:
            raise RefusedError(Failure(**answer))
        return answer

    def kill(self, reason: str = "stopped") -> None:
        """End the process from any thread. A call that waits for it raises."""
        self._ended = reason
        _kill(self._popen)

    def _why_it_ended(self) -> Exception:
        if not self.close.alive:
            return StoppedError("The worker was stopped.")
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(5)
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        self.close()
        if self._ended == "late":
            message = f"It was stopped after {self.limits.seconds} seconds."
            return RefusedError(Failure("limit", message, "seconds"))
        if self._ended:
            return StoppedError("The worker was stopped.")
        return RefusedError(_crash(self._popen.returncode, lines[-1].strip() if lines else ""))


def _crash(status: int, last_words: str) -> Failure:
    if status == protocol.NO_MEMORY:
        return Failure("crash", "The process ran out of memory.", "no-memory")
    ending = f": {words.shorten(last_words, 300)}" if last_words else "."
    try:
        name = signal.Signals(-status).name
    except ValueError:
        return Failure("crash", f"The process exited with status {status}{ending}")
    reason: Reason = "killed" if name in _FROM_OUTSIDE else ""
    return Failure("crash", f"The process was killed by {name}{ending}", reason)


def _kill(popen: "subprocess.Popen[bytes]") -> None:
    """With its whole group, since the Python that was asked for may be a script that starts the real one."""
    if sys.platform != "win32" and popen.returncode is None:
        with suppress(OSError):
            os.killpg(popen.pid, signal.SIGKILL)
    popen.kill()


def _end(popen: "subprocess.Popen[bytes]", log: IO[bytes], owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the kernel must leave its parent's workers alone
        return
    _kill(popen)
    popen.wait()
    for stream in (popen.stdin, popen.stdout, log):
        with suppress(OSError, ValueError):
            stream.close()  # type: ignore[union-attr]


def _widen(*pipes: IO[bytes]) -> None:
    with suppress(ImportError, AttributeError, OSError):
        import fcntl

        for pipe in pipes:
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)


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
    return (os.getpid(), backend.adapter, backend.python, backend.limits.worker_memory, stepping)
