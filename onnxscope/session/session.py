"""The owner of what Python calls and the widget share: the run, its report, the cursor and the edits."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from onnxscope.base import jobs
from onnxscope.base.errors import OnnxscopeError
from onnxscope.checking.examination import Examination
from onnxscope.comparing.comparison import Comparison
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.engine.background import Background
from onnxscope.engine.record import Recorder
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.graph import Model
from onnxscope.model.listing import Text
from onnxscope.repair import offers
from onnxscope.session import editing
from onnxscope.session.cursor import BEFORE_START, Breakpoint, Cursor
from onnxscope.session.lines import Code
from onnxscope.session.run import Run, Sizing, Watcher, compared, resting_place, with_good
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Key, Trace
from onnxscope.trials.case import Case, References
from onnxscope.trials.judge import Trial, distrust
from onnxscope.trials.runner import Runner


class DebugSession:
    """Any thread may call it. Its properties change nothing and never wait.

    Hold `lock` to read several of them as of one moment. The recording's thread takes it to publish a
    report, so never hold it around a method that is listed below as one that waits.
    """

    def __init__(
        self,
        recorder: Recorder,
        good: Any = None,
        rest: bool = True,
        tries: bool = True,
        reference: Any = None,
        texts: Sequence[Text] = (),
        is_hidden: bool = False,
    ) -> None:
        self.lock = threading.RLock()
        self._edit_ended = threading.Condition(self.lock)
        self.references = References.of(recorder.trace, reference, good)
        self._good, self.input_files = self.references.good_feeds, self.references.files
        self._paused = False  # by an interrupt or by Pause: nothing is recorded until a move asks for more
        self._editing = False  # an edit or an undo is replacing the run
        self._moved = False
        self._is_hidden = is_hidden
        self.jobs: list[jobs.Job] = []  # the widget's that are under way
        self._tries = tries
        self._watcher: Watcher | None = None
        self._history: list[Run] = []
        self._undone: list[Run] = []  # the next to be redone last
        self.code = Code(lambda: self.trace.model, texts)
        self._run = self._new_run(recorder, rest)
        self._run.background.start()

    # Reading

    @property
    def recorder(self) -> Recorder:
        return self._run.recorder

    @property
    def trace(self) -> Trace:
        return self._run.recorder.trace

    @property
    def report(self) -> Report | None:
        """The latest report. The first comes with the diagnosis, and a final one may replace it."""
        with self.lock:
            return self._run.report

    @property
    def is_hidden(self) -> bool:
        """Whether the user wants to find the cause unaided. No report moves the cursor meanwhile."""
        return self._is_hidden

    @property
    def shown_report(self) -> Report | None:
        """The report that may be shown to someone who has not asked for it."""
        return None if self._is_hidden else self.report

    @property
    def cursor(self) -> Cursor:
        return self._run.cursor

    @property
    def sizing(self) -> Sizing:
        return self._run.sizing

    @property
    def cursor_awaits_report(self) -> bool:
        """Whether the cursor is still to be put on the origin."""
        with self.lock:
            return self._run.cursor_awaits_report

    @property
    def moved(self) -> bool:
        """Whether `move` has been called yet."""
        return self._moved

    @property
    def breakpoints(self) -> list[Breakpoint]:
        return list(self.cursor.breakpoints)

    @property
    def recording(self) -> bool:
        """Whether the work towards the first report is under way."""
        run = self._run
        return run.report is None and run.background.running

    @property
    def error(self) -> BaseException | None:
        """What ended the background work, if anything did."""
        return self._run.background.error

    @property
    def edits(self) -> int:
        return len(self._history)

    @property
    def made(self) -> list[editing.EditRecord]:
        """The edits that are in force, oldest first."""
        with self.lock:
            return [run.edit for run in (*self._history, self._run) if run.edit]

    @property
    def undone(self) -> list[editing.EditRecord]:
        """Those that `redo` would make again, in that order."""
        with self.lock:
            return [run.edit for run in reversed(self._undone) if run.edit]

    @property
    def model_edited(self) -> bool:
        """Whether an edit has changed the model, and not only its feeds."""
        with self.lock:
            return self.original is not self.trace.model

    @property
    def original(self) -> Model:
        """The model before any edit."""
        with self.lock:
            return [*self._history, self._run][0].recorder.trace.model

    @property
    def fixes(self) -> list[Fix]:
        """Those that are applied, oldest first."""
        with self.lock:
            return [run.fix for run in (*self._history, self._run) if run.fix]

    @property
    def last_fix(self) -> Fix | None:
        """The last edit, if that was a fix."""
        return self._run.fix

    @property
    def has_good(self) -> bool:
        return self._good is not None

    def status(self) -> tuple[float, str]:
        """The fraction of the recording that is done, and a few words on it."""
        return self._run.examination.status()

    # Changes that never wait

    def reveal(self) -> None:
        with self.lock:
            self._is_hidden = False
        self._repaint()

    def take_cursor(self) -> None:
        """From now on the cursor is the user's, and a report leaves it where it is."""
        with self.lock:
            self._run.cursor_awaits_report = False

    def place_cursor(self, index: int) -> None:
        """Put the cursor on the recorded step nearest to `index`."""
        with self.lock:
            self.take_cursor()
            index = max(BEFORE_START, min(index, len(self.trace.steps) - 1))
            self.cursor.goto(index)
            if self.cursor.horizon < index:  # The step before a body's first Constant lies outside it.
                self.cursor.step_if_recorded()

    def add_breakpoint(self, point: Breakpoint) -> Breakpoint:
        with self.lock:
            self.cursor.breakpoints = [*self.breakpoints, point]
        self._repaint()
        return point

    def remove_breakpoint(self, point: Breakpoint | None) -> None:
        """Remove one breakpoint, or with None all."""
        with self.lock:
            self.cursor.breakpoints = [other for other in self.breakpoints if point and other is not point]
        self._repaint()

    def pause_soon(self) -> None:
        """End any move now, and stop the recording from another thread."""
        self._mark_paused()
        self.start_task(self._stop_if_paused)

    def unpause(self) -> None:
        """Let the recording go on to its end once the next move has started it."""
        with self.lock:
            self._paused = False

    def start_task(self, work: Callable[[], object]) -> None:
        """Run work that may wait in a thread of its own."""
        threading.Thread(target=work, daemon=True, name="onnxscope-command").start()

    def watch(self, repaint: Callable[[], None], interval: Callable[[], float]) -> None:
        """Call `repaint` now, after each change, and every `interval()` seconds during background work."""
        with self.lock:
            self._watcher = Watcher(self.lock, lambda: self._run, repaint, interval)
        self._repaint()

    # Methods that wait

    def wait(self) -> Report:
        """The final report; after an interrupt, one on what has been recorded."""
        return self._wait_for_report(lambda run: run.background.done)

    def wait_for_diagnosis(self) -> Report:
        """Like `wait`, but the first report will do."""
        return self._wait_for_report(lambda run: run.report is not None)

    def wait_for_reference(self) -> None:
        """The user's own module must not be running in the background when their code goes on."""
        if self.references.reference and self.references.reference.takes_other_feeds:
            self.wait_for_diagnosis()

    def wait_briefly(self, seconds: float) -> None:
        """Give the first report that long to come."""
        self._run.wait_for_news(None, seconds)

    def placed_cursor(self) -> Cursor:
        """The cursor, once it has its place."""
        if self.cursor_awaits_report:
            self.wait_for_diagnosis()
        return self.cursor

    def value(self, key: Key) -> Value:
        """The latest value of that name at the cursor."""
        if isinstance(key, tuple):  # An iteration may lie ahead of the cursor.
            self.wait_for_diagnosis()
        self.placed_cursor()
        run = self._run
        cursor = run.cursor
        for step in cursor.ahead(cursor.position + 1):  # Wait for the Constants that follow the cursor.
            if not step.spec.is_constant:
                break
        current = cursor.current
        return run.recorder.trace.find(key, cursor.reach, current.frame if current else None)

    def move(self, command: Callable[[Cursor], object]) -> Step | None:
        """Move the cursor. A paused recording goes on as far as the move needs, and then pauses again."""
        cursor = self.placed_cursor()
        with self.lock:
            pause_again = self._paused
            self._paused = False
            self._moved = True
        try:
            command(cursor)
        except KeyboardInterrupt:
            pause_again = True
            raise
        finally:
            if pause_again and cursor is self.cursor and not self.trace.ended:
                self._mark_paused()
                self._stop_if_paused()
            self._repaint()
        return cursor.current

    def edit(self, fork: Callable[[Recorder], editing.Fork], fix: Fix | None = None) -> editing.EditRecord:
        """Begin a new run on what `fork` makes of the current one. If it raises, nothing changes."""
        with self._recording_stopped():
            caution = distrust([*self.fixes, fix] if fix else self.fixes)
            recorder, edit = fork(self._run.recorder)
            run = self._new_run(recorder, True, fix, caution)
            run.edit = edit
            with self.lock:
                self._history.append(self._run)
                self._undone.clear()
                self._switch_to(run)
        self.wait_for_reference()
        return edit

    def undo(self) -> None:
        """Go back to the run before the last edit, with its cursor where it was."""
        self._turn(self._history, self._undone, "undo")

    def redo(self) -> None:
        """Go to the run that the last undo has left, with its cursor where it was."""
        self._turn(self._undone, self._history, "redo")

    def try_fix(self, finding: Finding) -> Trial:
        before = self.wait()
        runner = Runner.beside(self.recorder, is_asked_for=True)
        with runner.working():
            case = Case(before, runner, self.references.good, self.references.reference)
            fix = offers.asked_for(case, finding)
        jobs.check()
        self.edit(lambda recorder: editing.with_fix(recorder, fix), fix)
        return Trial(fix, self.wait())

    def comparison(self) -> Comparison | None:
        """Against a run on the good inputs."""
        run = self._run
        if self._good is None or not run.recorder.trace.ended:
            return None
        return with_good(run, self._good, self.lock)

    def compare_with_working(self) -> Comparison:
        """Against a run on the report's working inputs."""
        run, working = self._run, self.wait().working_inputs
        if working is None or run is not self._run:
            raise OnnxscopeError("The report has no working inputs.")
        return compared(run.recorder, Feeds.of(working, self.trace.model), "the working inputs")

    def close(self) -> None:
        jobs.end_all(self.jobs.copy())
        run = self._run
        run.sizing.halt()
        run.background.pause()
        run.recorder.trace.close()

    # The background work

    def _new_run(self, recorder: Recorder, rest: bool, fix: Fix | None = None, caution: str = "") -> Run:
        examination = Examination(recorder, self._tries, self.references, "values", caution)
        background = Background(
            lambda halt: self._examine(run, halt), examination.interrupt, examination.status
        )
        cursor = Cursor(recorder.trace.steps, lambda index: self._has_step(run, index), lambda: self._paused)
        sizing = Sizing(recorder.trace, self._tries)
        rest = rest and not self._is_hidden
        run: Run = Run(recorder, examination, background, cursor, sizing, cursor_awaits_report=rest, fix=fix)
        examination.on_report = lambda: self._publish(run)
        return run

    def _examine(self, run: Run, halt: threading.Event) -> bool:
        """The work of the recording's thread. It returns whether the examination is done."""
        with self.lock:
            # A waiter may have started the thread just after a pause or an edit had stopped it.
            if self._paused or self._editing or run is not self._run:
                return False
            if self._watcher:
                self._watcher.start()
        run.examination.advance(halt)
        self._publish(run)
        return run.examination.done

    def _publish(self, run: Run) -> None:
        """Make the examination's report the run's, and in the same moment put the cursor on the origin."""
        report = run.examination.report
        if report is None:
            return
        with self.lock:
            if run.cursor_awaits_report:
                run.cursor.goto(resting_place(report))
                run.cursor_awaits_report = False
            run.report = report

    def _wait_for_report(self, is_ready: Callable[[Run], bool]) -> Report:
        """Wait on the current run, which an edit may replace meanwhile."""
        while True:
            run = self._run
            if is_ready(run) or self._paused:
                return run.report or run.examination.so_far()
            self._work_until(run, partial(is_ready, run))

    def _has_step(self, run: Run, index: int) -> bool:
        """Whether there is such a step, after waiting for it to be recorded."""
        trace = run.recorder.trace

        def is_known() -> bool:
            return index < len(trace.steps) or trace.ended

        while not (is_known() or self._paused or run is not self._run):
            self._work_until(run, is_known)
        return index < len(trace.steps)

    def _work_until(self, run: Run, condition: Callable[[], bool]) -> None:
        """Let a run work until the condition holds or something stops it. An interrupt pauses it."""
        try:
            with self.lock:
                self._edit_ended.wait_for(lambda: not self._editing)
            if run is not self._run:
                return
            if not run.background.running:
                run.background.start()
                self._repaint()
            run.background.wait(condition)
        except KeyboardInterrupt:
            self._mark_paused()
            self._stop_if_paused()
            raise

    def _mark_paused(self) -> None:
        with self.lock:
            self._paused = True
            self.take_cursor()

    def _stop_if_paused(self) -> None:
        if self._paused:
            self._run.background.pause()
            self._repaint()

    @contextmanager
    def _recording_stopped(self) -> Iterator[None]:
        """Let one thread at a time replace the run. Whichever run is current afterwards goes on."""
        with self.lock:
            self._edit_ended.wait_for(lambda: not self._editing)
            self._editing = True
        try:
            self._run.background.pause()
            yield
        finally:
            with self.lock:
                self._editing = False
                self._edit_ended.notify_all()
            if not self._paused:
                self._run.background.start()
            self._repaint()

    def _turn(self, source: list[Run], left: list[Run], verb: str) -> None:
        if not source:
            raise OnnxscopeError(f"There is no edit to {verb}.")
        with self._recording_stopped(), self.lock:
            if not source:  # Another thread has been quicker.
                raise OnnxscopeError(f"There is no edit to {verb}.")
            run = source.pop()
            run.cursor_awaits_report = run.report is None and not self._is_hidden
            left.append(self._run)
            self._switch_to(run)
        self.wait_for_reference()

    def _switch_to(self, run: Run) -> None:
        run.cursor.breakpoints = self.breakpoints
        self._run.sizing.halt()
        self._run = run
        self._paused = False

    def _repaint(self) -> None:
        if self._watcher:
            self._watcher.start()
            self._watcher.repaint()
