"""One run of a debugger: the model and feeds as they were given, or as an edit has left them."""

import time
from concurrent.futures import Future
from dataclasses import dataclass

from onnxscope.checking.examination import Examination
from onnxscope.comparing.comparison import Comparison
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.engine.background import Background
from onnxscope.engine.recorder import Recorder
from onnxscope.session.cursor import Cursor
from onnxscope.session.sizing import Sizing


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
