"""Bound a series of runs in number and in time."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from onnxscope.base.limits import Limits
from onnxscope.runtime.process import StoppedError
from onnxscope.trials.search import OutOfTriesError


class Budget:
    """Use it with `with`. It calls `interrupt` when the time is up, since one node can take very long."""

    def __init__(self, limits: Limits, halt: threading.Event, interrupt: Callable[[], None]) -> None:
        self.stop = threading.Event()  # halted, or out of time
        self.made = 0
        self._limits, self._halt, self._interrupt = limits, halt, interrupt
        self._ended = threading.Event()
        self._watch = threading.Thread(target=self._watching, daemon=True, name="onnxscope-tries")

    def __enter__(self) -> Self:
        self._watch.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._watch.join()

    @contextmanager
    def one_run(self) -> Iterator[None]:
        """Raises OutOfTriesError before a run too many, and after one that was stopped."""
        if self.made >= self._limits.tries or self.stop.is_set():
            raise OutOfTriesError
        self.made += 1
        try:
            yield
        except StoppedError:
            raise OutOfTriesError from None
        if self.stop.is_set():
            raise OutOfTriesError

    def _watching(self) -> None:
        deadline = time.monotonic() + self._limits.try_seconds
        while not self._ended.wait(0.05):
            if self._halt.is_set() or time.monotonic() > deadline:
                self.stop.set()
                self._interrupt()
