"""Work out the repairs that a report's findings call for, try them, and offer those that help."""

from dataclasses import replace

from onnxscope.base.errors import OnnxscopeError
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.rules import RULES
from onnxscope.repair.repairs import Repair, repair_for
from onnxscope.repair.unfreezing import dimensions
from onnxscope.repair.unfreezing.proposal import unfreeze
from onnxscope.trials.judge import judge
from onnxscope.trials.search import OutOfTriesError
from onnxscope.trials.workshop import DeclinedError, References, Workshop


def has_repairs_to_try(report: Report, references: References) -> bool:
    return any(map(repair_for, report.findings)) or _may_mix_its_batch(report, references)


def with_repairs(report: Report, workshop: Workshop, references: References) -> Report:
    """Each repair is worked out once, for the first finding that calls for it and has no cure yet."""
    if _may_mix_its_batch(report, references):
        return _with_mixed_batch(report, workshop, references)
    callers: dict[Repair, list[int]] = {}
    for at, finding in enumerate(report.findings):
        if (repair := repair_for(finding)) and not (finding.fix and finding.fix.outcome != "hides"):
            callers.setdefault(repair, []).append(at)
    findings = list(report.findings)
    for repair, positions in callers.items():
        offered = _offered(repair, [findings[at] for at in positions], workshop, references)
        for at, finding in zip(positions, offered, strict=True):
            findings[at] = finding
    return replace(report, findings=findings)


def _offered(
    repair: Repair, findings: list[Finding], workshop: Workshop, references: References
) -> list[Finding]:
    first, *others = findings
    try:
        fix = repair.work_out(workshop, first, references)
        if fix is None:
            return findings
        after = workshop.examined(fix.edits)
    except OutOfTriesError:
        return [replace(first, fix=first.fix or Fix(repair.aim)), *others]
    except DeclinedError as refusal:
        if first.kind == "bad-feed":  # nothing suggests that the model should take such a feed
            return findings
        return [replace(first, also=(*first.also, f"onnxscope cannot {repair.aim}: {refusal}")), *others]
    except OnnxscopeError:  # the edits cannot be made
        return findings
    return [_with_fix(finding, fix, workshop.report, after) for finding in findings]


def _with_fix(finding: Finding, fix: Fix, before: Report, after: Report) -> Finding:
    if judge(replace(finding, fix=fix), before, after).outcome != "cures":
        return finding
    return replace(finding, fix=replace(fix, outcome="cures"))


def _may_mix_its_batch(report: Report, references: References) -> bool:
    """Whether a healthy run differs from the export's inputs in its first axes alone."""
    trace = report.evidence.trace
    if not (report.verdict == "healthy" and trace.complete and report.evidence.plain):
        return False
    if not (good := references.good or dimensions.at_frozen_batch(trace)):
        return False
    freed = dimensions.differing(trace.model, good, trace.feeds.values)
    return 0 < len(freed) == len(dimensions.batch_axes(freed, good, trace.feeds.values))


def _with_mixed_batch(report: Report, workshop: Workshop, references: References) -> Report:
    """That the rows affect each other may be meant. It is a fault if freeing a frozen size ends it."""
    try:
        fix = unfreeze(workshop, None, references)
    except (OutOfTriesError, DeclinedError):
        return report
    if fix is None:
        return report
    rule = RULES["mixed-batch"]
    finding = rule.word(rule, report.evidence, replace(fix, outcome="cures"))
    return replace(report, verdict="suspect", findings=[finding, *report.findings], remarks=[])
