"""Follow a report's own advice, and name the faults that only show once it has been taken.

They belong to other traces, so they become lines of the finding that has hidden them.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.claims import Claim, observed
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import Axis, differing_axes
from onnxscope.trials import judge
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.case import Case
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.knobs import Candidate, instruction
from onnxscope.trials.remedies import Fault
from onnxscope.trials.search import fault_to_avoid, first_fault

_LONGEST_CHAIN = 4  # of cures, one after the other
_MOST_HALFWAY = 3  # changes of the inputs that are stepped through, to see what lies behind a fault
Advise = Callable[[Case], Report]  # makes the tries for a report


def followed(case: Case, report: Report, advise: Advise) -> Report:
    """`report` is what `advise` has made of the case."""
    following, findings = _Following(case.report, advise), []
    for finding in report.findings:
        lines = following.behind(case, report, finding) if finding.severity != "note" else []
        findings.append(replace(finding, also=(*finding.also, *map(str, lines))) if lines else finding)
    return replace(report, findings=findings)


class _Following:
    def __init__(self, first: Report, advise: Advise) -> None:
        self._advise = advise
        self._told = [first]  # the reports whose faults have been named
        self._has_joined_fixes = False

    def behind(self, case: Case, report: Report, finding: Finding) -> list[Claim]:
        lines: list[Claim] = []
        with suppress(OutOfTriesError):
            lines.extend(self._chain(case, report, finding))  # it keeps what has come before the tries end
        return lines

    def _chain(self, case: Case, report: Report, finding: Finding) -> Iterator[Claim]:
        when = "after the fix"
        for link in range(_LONGEST_CHAIN):
            if (seen := _after_fix(finding)) is None:
                if (past := self._past_by_inputs(case, report, finding)) is None:
                    return
                when, seen = past
                if report.working_inputs is not None:  # the help has the whole change
                    yield _shows(when, seen, self._newly_told(seen.report))
                    return
            elif not link and not self._hidden(seen.report):
                when, (case, seen) = "after the fixes", self._with_other_fixes(case, report, seen)
            if not (hidden := self._newly_told(seen.report)):
                return
            case = case.going_on(seen)
            report = self._advise(case)
            finding = _counterpart(hidden[0], report)
            yield _shows(when, seen, [finding, *(f for f in hidden[1:] if f.symptom not in finding.symptoms)])
            yield from _remedy(finding)
            when = "after that"

    def _hidden(self, after: Report) -> list[Finding]:
        faults = [finding for finding in after.findings if finding.severity != "note"]
        return [fault for fault in faults if not any(judge.is_known(fault, told) for told in self._told)]

    def _newly_told(self, after: Report) -> list[Finding]:
        hidden = self._hidden(after)
        self._told.append(after)
        return hidden

    def _with_other_fixes(self, case: Case, report: Report, seen: Observation) -> tuple[Case, Observation]:
        """A fault may lie behind several, each of which has a fix of its own."""
        cures = {id(cure) for cure in map(_after_fix, report.findings) if cure}
        joining, self._has_joined_fixes = not self._has_joined_fixes, True
        for _ in range(min(len(cures), _LONGEST_CHAIN) - 1 if joining else 0):
            if self._hidden(seen.report) or not first_fault(seen.report):
                break
            further = case.going_on(seen)
            if (cure := next(filter(None, map(_after_fix, self._advise(further).findings)), None)) is None:
                break
            case, seen = further, cure
        return case, seen

    def _past_by_inputs(self, case: Case, report: Report, finding: Finding) -> tuple[str, Observation] | None:
        """The search has met these changes on its way. One counts if it ends the fault and makes none."""
        if finding is not fault_to_avoid(report):
            return None
        is_part = report.working_inputs is not None
        for candidate in case.search.halfway()[:_MOST_HALFWAY]:
            change = instruction(case.trace.feeds.values, candidate)
            seen = case.runner.run(Change(feeds=candidate.feeds, text=change), "report")
            hidden = self._hidden(seen.report)
            if not hidden or judge.is_known(finding, seen.report) or _has_run_before(case, hidden[0]):
                continue
            if is_part or not _follows_from(case, candidate, Fault(seen.report, hidden[0])):
                return f"if you only {change}" if is_part else f"after you {change}", seen
        return None


def _after_fix(finding: Finding) -> Observation | None:
    """The run on which the judge has seen the fix cure it."""
    judgement = finding.fix and finding.fix.judgement
    seen = judgement.observation if judgement and judgement.outcome == "cures" else None
    return seen if isinstance(seen, Observation) else None


def _has_run_before(case: Case, fault: Finding) -> bool:
    ran = {step.spec.id for step in case.trace.steps if not step.failure}
    return bool(fault.symptom and fault.severity == "error" and fault.symptom.spec.id in ran)


def _follows_from(case: Case, candidate: Candidate, fault: Fault) -> bool:
    """Whether the fault depends on what was changed, so that a better change might not have it."""
    given = case.trace.feeds.values
    changed = {name for name, feed in candidate.feeds.items() if feed is not given.get(name)}
    if candidate.swaps:
        return any(ref.value.name in changed for ref in fault.deciding)
    resized = differing_axes(given, candidate.feeds)
    return any(
        Axis(ref.value.name, ref.at) in resized
        if ref.kind == "axis"
        else ref.value.name in changed and not candidate.mends_the_data
        for ref in fault.deciding
    )


def _counterpart(fault: Finding, advised: Report) -> Finding:
    """The same finding after the tries, which may have merged it with others."""
    same = (f for f in advised.findings if f.message == fault.message or fault.symptom in f.symptoms)
    return next(same, fault)


def _shows(when: str, seen: Observation, hidden: list[Finding]) -> Claim:
    told = []
    for fault in hidden:
        begins = fault.origin and fault.origin.title not in fault.message
        told.append(fault.message + (f", and it begins at {fault.origin!r}" if begins else ""))
    what = "another fault shows" if len(told) == 1 else f"{len(told):,} more faults show"
    return observed(f"{when}, {what}", seen, then=f": {'; '.join(words.abridged(told, 3, told))}")


def _remedy(finding: Finding) -> Iterator[Claim]:
    if (seen := _after_fix(finding)) and finding.fix:
        shown = "and the model is then healthy" if seen.report.verdict == "healthy" else "and it cures that"
        then = f"; {finding.fix.caveat}" if finding.fix.caveat else ""
        yield observed(f"for that one, {finding.fix.description}", seen, shown=shown, then=then)
    elif finding.advice:
        yield replace(finding.advice[0], text=f"for that one, {finding.advice[0].text}")
