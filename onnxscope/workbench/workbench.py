"""The state that Python calls and the widget share: the trace being recorded, the cursor, and the edits."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.engine.background import Background
from onnxscope.engine.record import finish
from onnxscope.engine.recorder import Recorder
from onnxscope.errors import OnnxscopeError
from onnxscope.examination.examination import Examination
from onnxscope.experiments import editing
from onnxscope.experiments.compare import compare
from onnxscope.experiments.comparison import Comparison
from onnxscope.inputs.feeds import read_feeds
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Key, Trace
from onnxscope.workbench.cursor import Breakpoint, Cursor


class Workbench:
    def __init__(self, recorder: Recorder, good: Any = None, rest: bool = True) -> None:
        trace = recorder.trace
        self.lock = threading.RLock()  # widget messages can be handled beside a running cell
        self.on_change: Callable[[], None] = lambda: None
        self.paused = False  # by an interrupt or by Pause: nothing is recorded until the cursor asks for more
        self.moved = False  # whether a command has moved the cursor yet
        self.history: list[tuple[Examination, int]] = []
        self.cursor = Cursor(trace.steps, self._has, lambda: self.paused)
        self._good = None if good is None else read_feeds(good, trace.model, {}, 0, trace.backend.limits)
        self.input_files = trace.feeds.files + (self._good.files if self._good else ())
        self._compared: tuple[Trace, Comparison] | None = None
        self._comparing = threading.Lock()  # the widget and a cell may both ask
        self._begin(Examination(recorder), rest)

    def _begin(self, examination: Examination, rest: bool) -> None:
        with self.lock:
            self.examination, self.trace = examination, examination.trace
            self.job = Background(examination.advance, examination.interrupt, examination.status)
            self.cursor.steps, self.cursor.position = self.trace.steps, -1
            self.to_rest, self.paused = rest, False
        self.job.start()

    @property
    def report(self) -> Report | None:
        """The report, if it is ready.

        Once it is, the cursor goes to the origin, unless it was moved before.
        """
        with self.lock:
            report = self.examination.report
            if report and self.to_rest:
                self.to_rest = False
                self.cursor.goto(resting_place(report))
            return report

    def wait(self) -> Report:
        """The whole report; after an interrupt, one on what has been recorded."""
        while not (report := self.report):
            if self.paused:
                return self.examination.so_far()
            self._waiting(lambda: False)
        return report

    def _waiting(self, until: Callable[[], bool]) -> None:
        resumed = not (self.job.running or self.job.done)
        try:
            if resumed and not until():
                self.job.start()
                self.on_change()
            self.job.wait(until)
        except KeyboardInterrupt:
            self.paused, self.to_rest = True, False
            raise

    def _has(self, index: int) -> bool:
        while index >= len(self.trace.steps) and not (self.trace.ended or self.paused):
            self._waiting(lambda: index < len(self.trace.steps) or self.trace.ended)
        return index < len(self.trace.steps)

    def settled(self) -> Cursor:
        if self.to_rest:
            self.wait()
        return self.cursor

    def value(self, key: Key) -> Value:
        cursor = self.settled()
        if isinstance(key, tuple):  # an iteration may lie ahead of the cursor
            self.wait()
        for step in cursor.ahead(cursor.position + 1):  # wait for the Constants that follow the cursor
            if not step.spec.is_constant:
                break
        return self.trace.find(key, cursor.horizon, cursor.current and cursor.current.frame)

    def move(self, command: Callable[[Cursor], object]) -> Step | None:
        cursor, was_paused = self.settled(), self.paused
        self.paused, self.moved = False, True
        try:
            command(cursor)
        except KeyboardInterrupt:
            was_paused = True
            raise
        finally:
            if was_paused and not self.trace.ended:
                self.pause()
            self.on_change()
        return cursor.current

    def pause(self) -> None:
        self.paused, self.to_rest = True, False
        self.job.pause()

    def add_breakpoint(self, point: Breakpoint) -> Breakpoint:
        self.cursor.breakpoints = [*self.cursor.breakpoints, point]
        self.on_change()
        return point

    def remove_breakpoint(self, point: Breakpoint | None) -> None:
        self.cursor.breakpoints = [other for other in self.cursor.breakpoints if point and other is not point]
        self.on_change()

    def edit(self, fork: Callable[[Recorder], Recorder]) -> None:
        self.job.pause()
        try:
            forked = fork(self.examination.recorder)
        except BaseException:
            if not self.paused:
                self.job.start()
            raise
        _ = self.report
        self.history.append((self.examination, self.cursor.position))
        self._begin(Examination(forked), rest=True)
        self.on_change()

    def undo(self) -> None:
        if not self.history:
            raise OnnxscopeError("There is no edit to undo.")
        self.job.pause()
        examination, position = self.history.pop()
        self._begin(examination, rest=examination.report is None)
        self.cursor.position = position
        self.on_change()

    def try_fix(self, finding: Finding) -> editing.Trial:
        before, fix = self.wait(), finding.fix
        assert fix
        self.edit(lambda trace: editing.with_fix(trace, fix))
        return editing.judge(finding, before, self.wait())

    @property
    def has_good(self) -> bool:
        return self._good is not None

    def comparison(self) -> Comparison | None:
        """Against a run of the same model, edits included, on the good inputs."""
        trace = self.trace
        if self._good is None or not trace.ended:
            return None
        with self._comparing:
            if not self._compared or self._compared[0] is not trace:
                good = finish(self.examination.recorder.fork(trace.model, self._good))
                self._compared = trace, compare(trace, good).named("these inputs", "the good inputs")
            return self._compared[1]

    @property
    def breakpoints(self) -> list[Breakpoint]:
        return list(self.cursor.breakpoints)

    @property
    def cursor_awaits_report(self) -> bool:
        return self.to_rest

    @property
    def recording(self) -> bool:
        return self.job.running

    @property
    def error(self) -> BaseException | None:
        return self.job.error

    @property
    def edits(self) -> int:
        return len(self.history)

    @property
    def model_edited(self) -> bool:
        return any(earlier.trace.model is not self.trace.model for earlier, _ in self.history)

    def status(self) -> tuple[float, str]:
        return self.examination.status()

    def wait_for_diagnosis(self) -> Report:
        return self.wait()

    def take_cursor(self) -> None:
        self.to_rest = False

    def place_cursor(self, index: int) -> None:
        self.to_rest = False
        self.cursor.goto(max(-1, min(index, len(self.trace.steps) - 1)))

    def unpause(self) -> None:
        self.paused = False

    def pause_soon(self) -> None:
        self.paused = True
        self.start_task(self.pause)

    def start_task(self, work: Callable[[], object]) -> None:
        threading.Thread(target=work, daemon=True, name="onnxscope-command").start()

    def watch(self, repaint: Callable[[], None], interval: Callable[[], float]) -> None:
        watching = threading.Event()

        def keep_repainting() -> None:
            try:
                while self.job.running:
                    self.job.settle(interval())
                    repaint()
            finally:
                watching.clear()
            repaint()

        def changed() -> None:
            with self.lock:
                if self.job.running and not watching.is_set():
                    watching.set()
                    threading.Thread(target=keep_repainting, daemon=True, name="onnxscope-view").start()
                repaint()

        self.on_change = changed
        changed()

    def close(self) -> None:
        self.job.pause()
        self.trace.close()


def resting_place(report: Report) -> int:
    """The origin of the first fault; failing that its symptom, the first failure, or the end."""
    trace = report.evidence.trace
    faults = [finding for finding in report.findings if finding.severity != "note"]
    steps = [
        place.step
        for finding in faults[:1]
        for place in (finding.origin, finding.symptom)
        if place and place.step
    ]
    with suppress(IndexError):
        return [*steps, *trace.failures][0].index
    return len(trace.steps) - 1
