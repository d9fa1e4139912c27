"""One run of a debugger, with what is worked out beside it: its sizes, its comparisons and its repaints."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from onnxscope.checking.examination import Examination
from onnxscope.comparing.comparison import Comparison
from onnxscope.comparing.traces import compare
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.engine.background import Background
from onnxscope.engine.record import Recorder, finish
from onnxscope.inputs.feeds import Feeds
from onnxscope.session.cursor import Cursor
from onnxscope.session.editing import EditRecord
from onnxscope.sizing.naming import Naming
from onnxscope.sizing.sizes import Sizes
from onnxscope.trace.trace import Trace
from onnxscope.trials.sizing import sizes_of


class Sizing:
    """Its methods wait, so nobody calls them under the session's lock."""

    def __init__(self, trace: Trace, tries: bool) -> None:
        self._trace, self._tries = trace, tries
        self._lock = threading.Lock()
        self._halt = threading.Event()
        self._sizes: Sizes | None = None
        self._naming: Naming | None = None

    def sizes(self) -> Sizes:
        """With the runs that confirm the conditions, unless tries are turned off."""
        trace = self._trace
        with self._lock:
            if self._sizes:
                return self._sizes
            self._halt.clear()
            made = sizes_of(trace.model, trace.feeds, trace.backend if self._tries else None, self._halt)
            if not self._halt.is_set():
                self._sizes = made
            return made

    def naming(self) -> Naming:
        """The formulas, which need no run."""
        trace = self._trace
        if self._naming:
            return self._naming
        is_whole = trace.ended
        made = Naming(trace)
        if is_whole:
            self._naming = made
        return made

    def halt(self) -> None:
        """End the confirming runs that are under way. This does not wait."""
        self._halt.set()


@dataclass(eq=False)
class Run:
    """Only the session holds one, and changes it under its lock.

    Each run has its own cursor, so a move that is under way during an edit stays inside its own trace.
    """

    recorder: Recorder
    examination: Examination
    background: Background
    cursor: Cursor
    sizing: Sizing
    cursor_awaits_report: bool  # whether the first report is to put the cursor on the origin
    fix: Fix | None = None  # the one that led to it
    edit: EditRecord | None = None  # that led to it, which may be that fix
    report: Report | None = None  # the latest that was published
    comparison: Future[Comparison] | None = None  # with the good inputs, once somebody has asked for it

    def wait_for_news(self, known: Report | None, seconds: float) -> None:
        """Wait until the report is another than `known`, the work stops, or the time is up."""
        deadline = time.monotonic() + seconds
        while self.report is known and self.background.running and time.monotonic() < deadline:
            self.background.settle(0.02)


def resting_place(report: Report) -> int:
    """The origin of the first fault; failing that its symptom, the first failure, or the end."""
    trace = report.evidence.trace
    fault = next((finding for finding in report.findings if finding.severity != "note"), None)
    for place in (fault.origin, fault.symptom) if fault else ():
        if place and place.step:
            return place.step.index
    failures = trace.failures
    return failures[0].index if failures else len(trace.steps) - 1


class Watcher:
    """Its thread lives while the current run is at work. It repaints at intervals, and on each report."""

    def __init__(
        self,
        lock: threading.RLock,
        current: Callable[[], Run],
        repaint: Callable[[], None],
        interval: Callable[[], float],
    ) -> None:
        self.repaint = repaint
        self._lock = lock  # the session's
        self._current = current
        self._interval = interval
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Start the thread, unless it runs already or there is nothing to watch."""
        with self._lock:
            if self._current().background.running and not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._watch, daemon=True, name="onnxscope-view")
                self._thread.start()

    def _watch(self) -> None:
        while True:
            with self._lock:
                # These are read first, so that the last repaint shows all that the work has done.
                run = self._current()
                running, report = run.background.running, run.report
                if not running:
                    self._thread = None
                self.repaint()
            if not running:
                return
            run.wait_for_news(report, self._interval())


def compared(recorder: Recorder, feeds: Feeds, name: str) -> Comparison:
    other = finish(recorder.fork(recorder.trace.model, feeds))
    return compare(recorder.trace, other).named("these inputs", name)


def with_good(run: Run, good: Feeds, lock: AbstractContextManager[object]) -> Comparison:
    """The first thread that asks makes it, and the others wait for that one."""
    while True:
        with lock:
            is_first = run.comparison is None
            run.comparison = future = run.comparison or Future()
        if is_first:
            try:
                future.set_result(compared(run.recorder, good, "the good inputs"))
            except BaseException:
                with lock:
                    run.comparison = None
                future.cancel()
                raise
        with suppress(CancelledError):  # The first thread gave up, so this one tries.
            return future.result()
