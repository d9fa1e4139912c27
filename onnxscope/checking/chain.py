"""Apply one cure after another to a model, each judged against the run before it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxscope.checking.examination import Examination
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.engine.record import Recorder
from onnxscope.repair import offers
from onnxscope.repair.local.proposal import LocalEdit
from onnxscope.repair.offers import UNFREEZING
from onnxscope.repair.unfreezing.proposal import unfreeze
from onnxscope.trials import judge
from onnxscope.trials.agreeing import outputs_against
from onnxscope.trials.case import Case, DeclinedError, References
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.judge import Trial
from onnxscope.trials.knobs import instruction
from onnxscope.trials.runner import Runner
from onnxscope.trials.search import first_fault

_MOST_CURES = 100


class Chain:
    """Each round has a report and a budget of its own. It ends with its first cure."""

    def __init__(self, recorder: Recorder, references: References) -> None:
        self.references, self._recorder, self._first = references, recorder, recorder.trace
        self.trials: list[Trial] = []
        self.refusals: list[str] = []  # a sentence on each repair that cannot be made
        self.verdict_as_given = ""  # if the cures have changed both the model and its inputs
        self.report = self._with_reference(Examination(recorder).finished())
        self._has_freed_sizes = False

    def run(self, change_inputs: bool) -> None:
        for _ in range(_MOST_CURES):
            self.refusals.clear()
            runner = Runner.beside(self._recorder, is_asked_for=True)
            case = Case(self.report, runner, self.references.good, self.references.reference)
            with runner.working():
                if self._free_sizes(case) or self._cure_a_finding(case):
                    continue
                if change_inputs and self.report.verdict != "healthy":
                    self._change_inputs(case)
            break
        if any(fix.edits for fix in self.cures) and any(fix.repair_feeds for fix in self.cures):
            recorder = self._recorder.fork(self.report.evidence.model, self._first.feeds)
            self.verdict_as_given = Examination(recorder).finished().verdict

    @property
    def cures(self) -> list[Fix]:
        return [trial.applied for trial in self.trials if trial.outcome == "cures"]

    @property
    def examined_files(self) -> list[Path]:
        return [*self._first.model.weights.files, *self.references.files]

    @property
    def contradiction(self) -> str:
        return judge.contradiction(self.report.evidence.agreement)

    @property
    def is_settled(self) -> bool:
        """Whether the reference verifies every output."""
        return judge.is_settled(self.report.evidence, self.cures)

    @property
    def distrust(self) -> str:
        if not any(fix.edits for fix in self.cures):
            return ""
        if not judge.has_run(self.report.evidence):
            return "a model that still fails has no numbers to verify"
        if self.is_settled:
            return ""
        feeds, given = self.report.evidence.trace.feeds.given, self._first.feeds.given
        is_reshaped = any(
            np.shape(feeds[name]) != np.shape(given[name])
            for name in feeds
            if isinstance(given.get(name), np.ndarray)
        )
        if is_reshaped and any(fix.edits and fix.promise == "numbers" for fix in self.cures):
            return "it was repaired for inputs of other shapes than the given ones, which may not be meant"
        return judge.distrust(self.cures)

    @property
    def is_verified(self) -> bool:
        if self.contradiction or self.distrust or any(fix.repair_feeds for fix in self.cures):
            return False
        changing = [fix for fix in judge.deciding(self.cures) if fix.promise != "form"]
        return self.is_settled or (bool(changing) and all(fix.verified for fix in changing))

    def _free_sizes(self, case: Case) -> bool:
        """A frozen size can show as almost any finding, or as none."""
        if self._has_freed_sizes or any(
            found.fix and found.fix.repair_feeds for found in self.report.findings
        ):
            return False
        try:
            with offers.declining(UNFREEZING.aim, case):
                fix = unfreeze(case, None)
                judged = fix and judge.judged(fix, None, case.report, judge.observe(case, fix))
        except DeclinedError as refusal:
            self.refusals.append(str(refusal))
            return False
        self._has_freed_sizes = bool(judged and self._adopt(judged))
        return self._has_freed_sizes

    def _cure_a_finding(self, case: Case) -> bool:
        made, calls = {trial.fix for trial in self.trials}, {None, (UNFREEZING, "")}
        for finding in filter(self._matters, self.report.findings):
            if finding.fix and finding.fix.description not in made:
                made.add(finding.fix.description)
                if self._cures(case, finding):
                    return True
            if (call := offers.call_of(finding)) not in calls:
                calls.add(call)
                if self._cures(case, replace(finding, fix=None)):
                    return True
        return self._mend_a_slip(case)

    def _mend_a_slip(self, case: Case) -> bool:
        fault = first_fault(self.report)
        if fault and fault.is_the_browsers:
            return False
        try:
            with offers.declining("mend it with one small edit", case):
                mended = fault and LocalEdit(case, fault).mended()
        except DeclinedError as refusal:
            self.refusals.append(str(refusal))
            return False
        return bool(mended and mended.fix and self._adopt(mended.fix))

    def _matters(self, finding: Finding) -> bool:
        """A note is no reason to change a model whose fault stays."""
        return finding.severity != "note" or self.report.verdict == "healthy"

    def _cures(self, case: Case, finding: Finding) -> bool:
        try:
            return self._adopt(offers.asked_for(case, finding))
        except DeclinedError as refusal:
            self.refusals.append(str(refusal))
            return False

    def _change_inputs(self, case: Case) -> None:
        """No change to the model helps, so look for inputs near the given ones that it takes."""
        found = case.working
        if found is None or found.by_luck:
            return
        change = instruction(case.trace.feeds.values, found.candidate)
        fix = Fix(change or "change the inputs", repair_feeds=True)
        try:
            with offers.declining(fix.description, case):
                seen = case.runner.run(Change(feeds=found.candidate.feeds, text=fix.description), "report")
        except DeclinedError as refusal:
            self.refusals.append(str(refusal))
            return
        self._adopt(judge.judged(fix, None, case.report, seen))

    def _adopt(self, fix: Fix) -> bool:
        """Go on from the run of a fix that cures."""
        seen = fix.judgement and fix.judgement.observation
        assert isinstance(seen, Observation) and seen.stepped
        self.trials.append(Trial(fix, seen.report))
        if fix.outcome == "cures":
            self._recorder, self.report = seen.stepped[0], self._with_reference(seen.report)
        return fix.outcome == "cures"

    def _with_reference(self, report: Report) -> Report:
        """Only the outputs are compared, and a difference is no finding: no repair starts from one."""
        reference = self.references.for_feeds(report.evidence.trace.feeds.values).reference
        if reference is None:
            return report
        agreement, _ = outputs_against(report.evidence, reference)
        return replace(report, evidence=replace(report.evidence, agreement=agreement))
