"""Try advice before it is given: each fix, and feeds near the given ones."""

from dataclasses import replace

from onnxscope.base import claims, words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.checking.blame import with_blame
from onnxscope.checking.following import followed
from onnxscope.diagnosis.families.browser import is_the_browsers
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import FeedValues, free_axes
from onnxscope.repair.local.proposal import LocalEdit, may_have_a_slip
from onnxscope.repair.offers import has_repairs_to_try, with_repairs
from onnxscope.trials import judge
from onnxscope.trials.advising import advised
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.case import Case
from onnxscope.trials.passes import has_a_pass_to_find, with_passes_named
from onnxscope.trials.search import fault_to_avoid, first_fault, is_worth_searching
from onnxscope.trials.sizing import confirmed_sizes, sizes_of

_MOST_LIMITS = 4


def has_something_to_try(report: Report, good: FeedValues | None) -> bool:
    has_fixes = any(map(_has_fix_to_try, report.findings)) or has_repairs_to_try(report, good)
    has_fixes = has_fixes or has_a_pass_to_find(report) or may_have_a_slip(report)
    return is_worth_searching(report) or has_fixes or _may_hide_limits(report)


def _may_hide_limits(report: Report) -> bool:
    """Generated inputs have one size of many, and were chosen to meet the model's conditions."""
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


def turned_off(report: Report) -> Report:
    """The report of somebody who has turned the tries off."""
    remark = f"other inputs were {claims.UNOBSERVED}, since tries are off"
    return _remarked(report, remark) if is_worth_searching(report) else report


def final_report(case: Case) -> Report:
    """The report with the outcomes of its tries, as far as the budget allows."""
    report = followed(case, _advised(case), _advised)
    if _may_hide_limits(report):
        report = _remarked(report, *_on_the_limits(case, report))
    budget = case.runner.budget
    if budget.ended_by and not any(budget.why_ended in remark for remark in report.remarks):
        report = _remarked(
            report, f"the tries ended after {words.count(budget.made, 'run')}: {budget.why_ended}"
        )
    return report


def _advised(case: Case) -> Report:
    report = replace(case.report, findings=[_with_judged_fix(case, found) for found in case.report.findings])
    edit = _local_edit(case, report)
    # A broken file gets no advice on inputs. A frozen size has a better repair than one edit.
    mended = _with_local_edit(report, edit) if edit and not edit.is_about_a_size else None
    if mended is None:
        report = with_repairs(case, _with_search(case, report) if is_worth_searching(report) else report)
        mended = _with_local_edit(report, edit) if edit and edit.is_about_a_size else None
    return _with_blame(case, with_passes_named(mended or report, case.runner))


def _uncured_fault(report: Report) -> Finding | None:
    fault = first_fault(report)
    if fault and is_the_browsers(report.evidence, fault):  # no slip in the file is to blame
        return None
    return None if fault and fault.fix and fault.fix.outcome == "cures" else fault


def _local_edit(case: Case, report: Report) -> LocalEdit | None:
    try:
        return LocalEdit(case, fault) if (fault := _uncured_fault(report)) else None
    except OutOfTriesError:
        return None


def _with_local_edit(report: Report, edit: LocalEdit) -> Report | None:
    """The failures that one edit ends become one finding."""
    try:
        if not (_uncured_fault(report) and (mended := edit.mended())):
            return None
    except OutOfTriesError:
        return None
    failures = report.evidence.failures
    ended = [found for found in report.findings if found.symptom and found.symptom.step in failures]
    symptoms = dict.fromkeys(place for found in ended for place in found.symptoms if place != mended.symptom)
    kept = [found for found in report.findings if found not in ended]
    return replace(report, findings=[replace(mended, other_symptoms=tuple(symptoms)), *kept])


def _with_blame(case: Case, report: Report) -> Report:
    found = case.working if report.working_inputs is not None else None
    return replace(report, findings=[with_blame(finding, report, found) for finding in report.findings])


def _on_the_limits(case: Case, report: Report) -> list[str]:
    """The formulas come first. Runs are for empty axes, and for a dimension that is free in name alone."""
    trace = case.trace
    sizes = sizes_of(trace.model, trace.feeds, None)
    if sizes.analysis.has_open_zeros or any(condition.pins for condition in sizes.conditions):
        sizes = confirmed_sizes(trace.model, trace.feeds, trace.backend, case.runner)
    conditions = sizes.conditions
    others = [condition.text for condition in conditions if not condition.pins]
    remarks = [f"{condition}; see onnxscope.sizes" for condition in conditions if condition.pins]
    if others and report.verdict == "healthy":
        may_be_more = len(others) > _MOST_LIMITS or sizes.analysis.has_open_zeros
        limits = "; ".join(others[:_MOST_LIMITS]) + "; …" * may_be_more
        remarks.append(f"by its formulas, the model needs: {limits}; see onnxscope.sizes")
    return remarks


def _with_judged_fix(case: Case, finding: Finding) -> Finding:
    if not (finding.fix and _has_fix_to_try(finding)):
        return finding
    try:
        seen = judge.observe(case, finding.fix)
    except OutOfTriesError:
        return finding
    except OnnxscopeError:  # the edit cannot be made
        return replace(finding, fix=None)
    return judge.offered(finding, judge.judged(finding.fix, finding, case.report, seen))


def _with_search(case: Case, report: Report) -> Report:
    found, budget = case.working, case.runner.budget
    if found is None:
        made = words.count(budget.made, "try", "tries")
        seen = f"no inputs that work were found in {made} near the given ones"
        if budget.ended_by:
            return _remarked(report, f"{seen}, and then {budget.why_ended}")
        return _remarked(report, seen) if budget.made > 1 else report
    fault, given = fault_to_avoid(report), case.trace.feeds.values
    findings = [advised(f, given, found) if f is fault else f for f in report.findings]
    working = {name: _own_copy(feed) for name, feed in found.candidate.feeds.items()}
    return replace(report, findings=findings, working_inputs=working)


def _remarked(report: Report, *remarks: str) -> Report:
    return replace(report, remarks=[*report.remarks, *remarks])


def _own_copy(feed: object) -> object:
    """The user may change these arrays, and the trace must not change with them."""
    return feed.copy() if hasattr(feed, "copy") else feed
