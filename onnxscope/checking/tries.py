"""Try advice before it is given: each fix, and feeds near the given ones."""

import threading
from dataclasses import replace

import numpy as np

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.limits import how_to_raise
from onnxscope.comparing.measure import Tolerance
from onnxscope.comparing.outputs import all_agree
from onnxscope.comparing.scales import Scales
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.engine.recorder import Recorder
from onnxscope.inputs.resizing import free_axes
from onnxscope.repair.offers import has_repairs_to_try, with_repairs
from onnxscope.trials.advice import advised
from onnxscope.trials.against_reference import plain_outputs
from onnxscope.trials.judge import judge
from onnxscope.trials.runner import Runs
from onnxscope.trials.search import Found, OutOfTriesError, fault_to_avoid, is_worth_searching
from onnxscope.trials.sizing import sizes_of
from onnxscope.trials.workshop import References


def has_something_to_try(report: Report, references: References) -> bool:
    has_fixes = any(map(_has_fix_to_try, report.findings)) or has_repairs_to_try(report, references)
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
    """The advice of one report, tried within `Limits.tries` and `Limits.try_seconds`."""

    def __init__(
        self, recorder: Recorder, report: Report, references: References, halt: threading.Event
    ) -> None:
        self._references = references.for_report(report)
        self._trace, self._first, self._halt = recorder.trace, report, halt
        self._runs = Runs(recorder, report, recorder.trace.backend.limits, halt)

    def tried_report(self) -> Report | None:
        """The report with the outcomes of the tries; None if halted before that."""
        report = self._first
        with self._runs as runs:
            report = replace(report, findings=[self._with_tried_fix(found) for found in report.findings])
            if is_worth_searching(report):
                report = self._with_search(report, runs.search())
            report = with_repairs(report, runs, self._references)
        if _may_hide_fixed_sizes(report):
            report = replace(report, remarks=[*report.remarks, *self._on_fixed_sizes()])
        return None if self._halt.is_set() else report

    def _on_fixed_sizes(self) -> list[str]:
        """The formulas come first, so that a sound model costs no run."""
        trace = self._trace
        if not any(condition.pins for condition in sizes_of(trace.model, trace.feeds, None).conditions):
            return []
        conditions = sizes_of(trace.model, trace.feeds, trace.backend, self._halt).conditions
        return [f"{condition}; see onnxscope.sizes" for condition in conditions if condition.pins]

    def _with_tried_fix(self, finding: Finding) -> Finding:
        """A fix that fails is taken off its finding."""
        fix = finding.fix
        if not (fix and _has_fix_to_try(finding)):
            return finding
        try:
            after = self._runs.examined(fix.edits, self._trace.feeds.values if fix.repair_feeds else None)
            outcome = judge(finding, self._first, after).outcome
            if outcome == "cures":
                fix = self._held_against_reference(fix, after)
        except OutOfTriesError:
            return finding
        except OnnxscopeError:  # the edit cannot be made
            outcome = "fails"
        return replace(finding, fix=None if outcome == "fails" else replace(fix, outcome=outcome))

    def _held_against_reference(self, fix: Fix, after: Report) -> Fix:
        """A difference may be another fault's, so the fix stays, and says so."""
        agreement = self._first.evidence.agreement
        if not (agreement and agreement.expected) or fix.repair_feeds or after.verdict == "fails":
            return fix
        ours = plain_outputs(after.evidence)
        expected = {
            n: array for n, array in agreement.expected.items() if isinstance(ours.get(n), np.ndarray)
        }
        if not expected:
            return fix
        tolerance = Tolerance.of(after.evidence.trace, agreement.tolerance.precision)
        if all_agree(ours, expected, tolerance.whole, Scales(after.evidence.trace, tolerance).of_outputs()):
            check = f"on these inputs, it agrees with {agreement.who}"
            return replace(fix, checks=(*fix.checks, check), verified=True)
        caveat = f"its outputs then differ from {agreement.who}'s"
        return replace(fix, caveat="; ".join(filter(None, [fix.caveat, caveat])))

    def _with_search(self, report: Report, found: Found | None) -> Report:
        if found is None:
            return replace(report, remarks=[*report.remarks, *self._why_nothing_was_found()])
        fault, given = fault_to_avoid(report), self._trace.feeds.values
        findings = [advised(f, given, found) if f is fault else f for f in report.findings]
        working = {name: _own_copy(feed) for name, feed in found.candidate.feeds.items()}
        return replace(report, findings=findings, working_inputs=working)

    def _why_nothing_was_found(self) -> list[str]:
        seen = f"no inputs that work were found in {words.count(self._runs.budget.made, 'try', 'tries')}"
        if self._runs.budget.stop.is_set():
            seconds = words.count(self._trace.backend.limits.try_seconds, "second")
            return [f"{seen}, which ended at the limit of {seconds}; {how_to_raise('try_seconds')}"]
        return [f"{seen} near the given ones"] if self._runs.budget.made > 1 else []


def _own_copy(feed: object) -> object:
    """The user may change these arrays, and the trace must not change with them."""
    return feed.copy() if hasattr(feed, "copy") else feed
