"""Try advice before it is given: each fix, and feeds near the given ones."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report, diagnose
from onnxscope.engine.recorder import Recorder
from onnxscope.engine.session import PlainSession
from onnxscope.errors import OnnxscopeError
from onnxscope.examination.gathering import Gathering
from onnxscope.inputs.feeds import Feeds
from onnxscope.limits import how_to_raise
from onnxscope.model.edit import edited
from onnxscope.repair.advice import advised
from onnxscope.repair.knobs import FeedValues
from onnxscope.repair.search import Found, OutOfTriesError, Search, fault_to_avoid, is_worth_searching
from onnxscope.repair.trial import judge
from onnxscope.runtime import pool
from onnxscope.runtime.process import StoppedError
from onnxscope.tensors import Shape


def has_something_to_try(report: Report) -> bool:
    return is_worth_searching(report) or any(map(_has_fix_to_try, report.findings))


def _has_fix_to_try(finding: Finding) -> bool:
    return finding.fix is not None and finding.severity != "note"


def untried(report: Report) -> Report:
    """The report of somebody who has turned the tries off."""
    if not is_worth_searching(report):
        return report
    return replace(report, remarks=[*report.remarks, "no other inputs were tried, since tries are off"])


class Tries:
    """The runs that one report's advice gets, within `Limits.tries` and `Limits.try_seconds`."""

    def __init__(self, recorder: Recorder, report: Report, halt: threading.Event) -> None:
        self._recorder, self._report, self._halt = recorder, report, halt
        trace = recorder.trace
        self._model, self._limits = trace.model, trace.backend.limits
        self._session = PlainSession(trace.model, trace.backend)
        self._stop = threading.Event()  # halted, or out of time
        self._stepping = False
        self._made = 0

    def tried_report(self) -> Report | None:
        """The report with the outcomes of the tries; None if halted before that."""
        report = self._report
        with pool.reusing(), self._watched():
            report = replace(report, findings=[self._with_tried_fix(found) for found in report.findings])
            if is_worth_searching(report):
                report = self._with_search(report, Search(report, self).run())
        return None if self._halt.is_set() else report

    def output_shapes(self, feeds: FeedValues) -> list[Shape] | None:
        self._count()
        with self._stoppable():
            return self._session.output_shapes(feeds)

    def examine(self, feeds: FeedValues) -> Report:
        self._count()
        with self._stoppable():
            outcome = self._session.run(feeds)
        recorder = self._recorder.fork(self._model, Feeds.of(feeds, self._model))
        with self._stoppable(stepping=True):
            recorder.advance(self._stop)
        return diagnose(Evidence(recorder.trace, outcome))

    def _with_tried_fix(self, finding: Finding) -> Finding:
        """A fix that fails is taken off its finding."""
        fix = finding.fix
        if not (fix and _has_fix_to_try(finding)):
            return finding
        try:
            outcome = judge(finding, self._report, self._after(finding)).outcome
        except OutOfTriesError:
            return finding
        except OnnxscopeError:  # the edit cannot be made
            outcome = "fails"
        return replace(finding, fix=None if outcome == "fails" else replace(fix, outcome=outcome))

    def _after(self, finding: Finding) -> Report:
        assert finding.fix
        self._count()
        feeds, edits = self._recorder.trace.feeds, finding.fix.edits
        model = edited(self._model, edits, self._limits) if edits else self._model
        given = feeds.values if finding.fix.repair_feeds else feeds.given
        with self._stoppable(stepping=True):
            evidence = Gathering(self._recorder.fork(model, Feeds.of(given, model))).gather(self._stop)
        if evidence is None or evidence.lost:
            raise OutOfTriesError
        return diagnose(evidence)

    def _with_search(self, report: Report, found: Found | None) -> Report:
        if found is None:
            return replace(report, remarks=[*report.remarks, *self._why_nothing_was_found()])
        fault, given = fault_to_avoid(report), self._recorder.trace.feeds.values
        findings = [advised(f, given, found) if f is fault else f for f in report.findings]
        working = {name: _own_copy(feed) for name, feed in found.candidate.feeds.items()}
        return replace(report, findings=findings, working_inputs=working)

    def _why_nothing_was_found(self) -> list[str]:
        seen = f"no inputs that work were found in {words.count(self._made, 'try', 'tries')}"
        if self._stop.is_set():
            seconds = words.count(self._limits.try_seconds, "second")
            return [f"{seen}, which ended at the limit of {seconds}; {how_to_raise('try_seconds')}"]
        return [f"{seen} near the given ones"] if self._made > 1 else []

    def _count(self) -> None:
        if self._made >= self._limits.tries or self._stop.is_set():
            raise OutOfTriesError
        self._made += 1

    @contextmanager
    def _stoppable(self, stepping: bool = False) -> Iterator[None]:
        """A run that was stopped has shown nothing."""
        self._stepping = stepping
        try:
            yield
        except StoppedError:
            raise OutOfTriesError from None
        finally:
            self._stepping = False
        if self._stop.is_set():
            raise OutOfTriesError

    @contextmanager
    def _watched(self) -> Iterator[None]:
        ended = threading.Event()
        watch = threading.Thread(target=self._watch, args=(ended,), daemon=True, name="onnxscope-tries")
        watch.start()
        try:
            yield
        finally:
            ended.set()
            watch.join()
            self._session.close()

    def _watch(self, ended: threading.Event) -> None:
        """End the run that is under way when the time is up, since a single node can take very long."""
        deadline = time.monotonic() + self._limits.try_seconds
        while not ended.wait(0.05):
            if self._halt.is_set() or time.monotonic() > deadline:
                self._stop.set()
                self._session.interrupt()
                if self._stepping:
                    self._recorder.interrupt()


def _own_copy(feed: object) -> object:
    """The user may change these arrays, and the trace must not change with them."""
    return feed.copy() if hasattr(feed, "copy") else feed
