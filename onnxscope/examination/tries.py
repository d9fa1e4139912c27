"""Try advice before it is given: each fix, and feeds near the given ones."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report, diagnose
from onnxscope.engine.recorder import Recorder
from onnxscope.engine.session import PlainSession
from onnxscope.errors import OnnxscopeError
from onnxscope.examination.budget import Budget
from onnxscope.examination.gathering import Gathering
from onnxscope.examination.sizing import sizes_of
from onnxscope.inputs.feeds import Feeds
from onnxscope.inputs.resizing import FeedValues, free_axes
from onnxscope.limits import how_to_raise
from onnxscope.model.edit import edited
from onnxscope.repair.advice import advised
from onnxscope.repair.search import Found, OutOfTriesError, Search, fault_to_avoid, is_worth_searching
from onnxscope.repair.trial import judge
from onnxscope.runtime import pool
from onnxscope.tensors import Shape


def has_something_to_try(report: Report) -> bool:
    has_fixes = any(map(_has_fix_to_try, report.findings))
    return is_worth_searching(report) or has_fixes or _may_hide_fixed_sizes(report)


def _may_hide_fixed_sizes(report: Report) -> bool:
    """Generated inputs have one size of many, so a dimension that is free in name only goes unnoticed."""
    trace, plain = report.evidence.trace, report.evidence.plain
    loads = plain is not None and plain.stage != "compile"
    return (
        trace.feeds.generated
        and trace.complete
        and loads
        and bool(free_axes(trace.model, trace.feeds.values))
    )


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
        self._budget = Budget(self._limits, halt, self._interrupt)
        self._stepping = False

    def tried_report(self) -> Report | None:
        """The report with the outcomes of the tries; None if halted before that."""
        report = self._report
        with pool.reusing(), closing(self._session), self._budget:
            report = replace(report, findings=[self._with_tried_fix(found) for found in report.findings])
            if is_worth_searching(report):
                report = self._with_search(report, Search(report, self).run())
        if _may_hide_fixed_sizes(report):
            report = replace(report, remarks=[*report.remarks, *self._on_fixed_sizes()])
        return None if self._halt.is_set() else report

    def _on_fixed_sizes(self) -> list[str]:
        """The formulas come first, so that a sound model costs no run."""
        trace = self._recorder.trace
        if not any(condition.pins for condition in sizes_of(trace.model, trace.feeds, None).conditions):
            return []
        conditions = sizes_of(trace.model, trace.feeds, trace.backend, self._halt).conditions
        return [f"{condition}; see onnxscope.sizes" for condition in conditions if condition.pins]

    def output_shapes(self, feeds: FeedValues) -> list[Shape] | None:
        with self._budget.one_run():
            failure, shapes = self._session.shapes(feeds)
        return None if failure else shapes

    def examine(self, feeds: FeedValues) -> Report:
        recorder = self._recorder.fork(self._model, Feeds.of(feeds, self._model))
        with self._stepping_run():
            outcome = self._session.run(feeds)
            recorder.advance(self._budget.stop)
        return diagnose(Evidence(recorder.trace, outcome))

    def checkpoint(self) -> None:
        if self._budget.stop.is_set():
            raise OutOfTriesError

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
        feeds, edits = self._recorder.trace.feeds, finding.fix.edits
        model = edited(self._model, edits, self._limits) if edits else self._model
        given = feeds.values if finding.fix.repair_feeds else feeds.given
        with self._stepping_run():
            evidence = Gathering(self._recorder.fork(model, Feeds.of(given, model))).gather(self._budget.stop)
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
        seen = f"no inputs that work were found in {words.count(self._budget.made, 'try', 'tries')}"
        if self._budget.stop.is_set():
            seconds = words.count(self._limits.try_seconds, "second")
            return [f"{seen}, which ended at the limit of {seconds}; {how_to_raise('try_seconds')}"]
        return [f"{seen} near the given ones"] if self._budget.made > 1 else []

    def _interrupt(self) -> None:
        self._session.interrupt()
        if self._stepping:
            self._recorder.interrupt()

    @contextmanager
    def _stepping_run(self) -> Iterator[None]:
        """Only now may the recorder's worker be interrupted, which the widget reads values from too."""
        with self._budget.one_run():
            self._stepping = True
            try:
                yield
            finally:
                self._stepping = False


def _own_copy(feed: object) -> object:
    """The user may change these arrays, and the trace must not change with them."""
    return feed.copy() if hasattr(feed, "copy") else feed
