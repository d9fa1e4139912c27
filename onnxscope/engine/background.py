"""Run a recording in the background, so that an interrupt or a Pause can never tear it in the middle."""

import os
import threading
import weakref
from collections.abc import Callable

from onnxscope.base import jobs
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.progress import progress

_MOST_UNWATCHED = 2  # a cell that is run again and again must not pile up recordings
_unwatched: list["weakref.ref[Background]"] = []


class Background:
    """`work(halt)` returns True when it is done, and False when it has paused because `halt` was set."""

    def __init__(
        self,
        work: Callable[[threading.Event], bool],
        abort: Callable[[], None],
        status: Callable[[], tuple[float, str]],
    ) -> None:
        self.done = False
        self._work, self._abort, self._status = work, abort, status
        self._halt = threading.Event()
        self._idle = threading.Event()
        self._idle.set()
        self.error: BaseException | None = None
        self._lock = threading.RLock()
        self._waiters = 0
        self._process = os.getpid()

    @property
    def running(self) -> bool:
        return not self._idle.is_set()

    def start(self) -> None:
        with self._lock:
            if self.done or self.running or self.error:
                return
            self._halt.clear()
            self._idle.clear()
            self._process = os.getpid()
            threading.Thread(target=self._run, daemon=True, name="onnxscope-record").start()
        self._pause_older_ones()

    def _pause_older_ones(self) -> None:
        others = [other for ref in _unwatched if (other := ref()) and other.running and other is not self]
        others = [other for other in others if other._process == self._process]
        _unwatched[:] = map(weakref.ref, [*others, self])
        for other in [other for other in others if not other._waiters][: 1 - _MOST_UNWATCHED]:
            other.pause()

    def _run(self) -> None:
        try:
            self.done = self._work(self._halt)
        except BaseException as error:  # it is raised again in whoever waits
            self.error = error
        finally:
            self._idle.set()

    def pause(self) -> None:
        with self._lock:
            self._halt.set()
            while not self._idle.wait(0.15):
                self._abort()

    def settle(self, seconds: float) -> None:
        self._idle.wait(seconds)

    def finish(self) -> None:
        """Wait for the end, going on after any pause. An interrupt pauses the work and is raised."""
        try:
            while not self.done:
                self.wait()
        except jobs.Stopped:  # `wait` leaves the work alone then, because a debugger's is not the job's own
            self.pause()
            raise

    def wait(self, until: Callable[[], bool] = lambda: False) -> None:
        """Wait for the end, a pause or the condition. An interrupt pauses the work and is raised."""
        if self.running and self._process != os.getpid():  # a fork has copied no thread
            raise OnnxscopeError(
                "This was still recording when the process was forked. Read its report before."
            )
        self._waiters += 1
        try:
            if not until():
                self.start()
            with progress("Recording") as update:
                while not until() and not self._idle.wait(0.02):
                    if threading.current_thread() is threading.main_thread() or jobs.current():
                        update(*self._status())
        except KeyboardInterrupt:
            self.pause()
            raise
        finally:
            self._waiters -= 1
        if self.error:
            raise self.error
