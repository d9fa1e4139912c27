"""Work in a background thread, which says how far it is and can be stopped from any other thread.

No interrupt reaches such a thread. So whatever waits or loops for long calls `check`, and whatever blocks
says with `aborting` how it is ended. Outside a job, all of these do nothing.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE = 10  # seconds; nothing can end a user's own module that a job is running
_thread = threading.local()


class Stopped(BaseException):
    """What an interrupt is to a cell. It is no Exception, so that nobody takes it for a failure."""


class Job:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.fraction: float | None = None  # None while there is no telling
        self.detail = ""
        self.is_stopped = False
        self.ended = threading.Event()
        self._aborts: list[Callable[[], object]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Make it the job of this thread."""
        _thread.job = self
        try:
            yield
        finally:
            _thread.job = None

    def stop(self) -> None:
        """This does not wait."""
        self.is_stopped = True
        for abort in self._aborts.copy():
            abort()


def end_all(jobs: list[Job]) -> None:
    """Stop them, and wait until they have ended."""
    others = [job for job in jobs if job is not current()]
    for job in others:
        job.stop()
    deadline = time.monotonic() + _PATIENCE
    for job in others:
        job.ended.wait(deadline - time.monotonic())


def current() -> Job | None:
    return getattr(_thread, "job", None)


def check() -> None:
    if (job := current()) and job.is_stopped:
        raise Stopped


def tell(fraction: float | None, detail: str) -> None:
    """Say how far the job is, and `check`."""
    if job := current():
        job.fraction, job.detail = fraction, detail
    check()


@contextmanager
def aborting(abort: Callable[[], object]) -> Iterator[None]:
    """A stop calls `abort`, which must make the block end. Whatever comes of the block is then dropped."""
    aborts = job._aborts if (job := current()) else []
    aborts.append(abort)
    try:
        check()
        yield
    finally:
        aborts.remove(abort)
        check()
