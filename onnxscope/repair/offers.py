"""The repairs that findings call for: work them out, have them judged, and offer those that help."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from onnxscope.base.errors import OnnxscopeError
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.rules import mixed_batch
from onnxscope.inputs.resizing import FeedValues
from onnxscope.repair.guarding import guard_operands, why_no_guard_fits, zero_masked_rows
from onnxscope.repair.respelling.proposal import lower_opset, respell
from onnxscope.repair.retyping.proposal import mend_types
from onnxscope.repair.unfreezing import dimensions
from onnxscope.repair.unfreezing.proposal import unfreeze
from onnxscope.repair.widening.proposal import widen
from onnxscope.runtime.failure import Reason
from onnxscope.trials import judge
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.case import Case, DeclinedError


@dataclass(frozen=True)
class Repair:
    """`work_out` gives None if the repair does not fit after all, and may raise DeclinedError.

    Its fix is judged afterwards like any other, by examining the edited model.
    """

    aim: str  # it goes on from "Cannot"
    rules: tuple[str, ...]
    work_out: Callable[[Case, Finding], Fix | None]
    reasons: tuple[Reason, ...] = ()  # it is also for a whole model that is refused for one of these
    why_unfit: Callable[[Finding], str] = lambda _: "nothing was found to change"  # if `work_out` gives None

    def fits(self, finding: Finding) -> bool:
        return finding.rule in self.rules or finding.reason in self.reasons


UNFREEZING = Repair(
    "free the frozen sizes", ("frozen-size", "feed-shape", "swallowed-surplus", "silent-mismatch"), unfreeze
)
_RESPELLING = Repair(
    "write it in a way that the browser gets right",
    (),
    respell,
    why_unfit=lambda _: "the fault shows at no single node that can be written in another way",
)
_LOWERING = Repair("lower the opset", (), lower_opset)
_REPAIRS = [
    UNFREEZING,
    Repair("keep what overflows in float32", ("float16-overflow",), widen),
    Repair("mend the types", ("type-conflict", "no-kernel"), mend_types, ("mixed-types", "wrong-type")),
    Repair("guard against the NaN or Inf", ("non-finite",), guard_operands, why_unfit=why_no_guard_fits),
    Repair("guard the fully masked rows", ("masked-softmax",), zero_masked_rows),
]


def is_fixable(finding: Finding) -> bool:
    return bool(finding.fix or repair_for(finding))


def repair_for(finding: Finding) -> Repair | None:
    if finding.severity == "note":
        return None
    if finding.is_the_browsers and finding.rule == "opset-too-new":
        return _LOWERING
    if finding.is_the_browsers:
        return _RESPELLING if finding.origin else None
    return next((repair for repair in _REPAIRS if repair.fits(finding)), None)


def call_of(finding: Finding) -> tuple[Repair, str] | None:
    """Findings with the same call share one fix. Spellings are worked out for each operator."""
    if (repair := repair_for(finding)) is None:
        return None
    return (repair, finding.origin.spec.kind if repair is _RESPELLING and finding.origin else "")


def asked_for(case: Case, finding: Finding) -> Fix:
    """The finding's own fix or else its repair, judged. Raises DeclinedError if that cannot be made."""
    if finding.fix and finding.fix.judgement:
        return finding.fix
    if finding.fix and finding.fix.is_worked_out:
        with declining(finding.fix.description, case):
            return judge.judged(finding.fix, finding, case.report, judge.observe(case, finding.fix))
    repair = repair_for(finding)
    assert repair
    with declining(repair.aim, case):
        if (fix := repair.work_out(case, finding)) is None:
            raise DeclinedError(repair.why_unfit(finding))
        return judge.judged(fix, finding, case.report, judge.observe(case, fix))


@contextmanager
def declining(aim: str, case: Case) -> Iterator[None]:
    """Make a whole sentence of whatever ends the work on a repair."""
    try:
        yield
    except OutOfTriesError:
        raise DeclinedError(
            f"Cannot {aim}: its runs did not end, since {case.runner.budget.why_ended}."
        ) from None
    except DeclinedError as refusal:
        raise DeclinedError(f"Cannot {aim}: {str(refusal).removesuffix('.')}.") from None


def has_repairs_to_try(report: Report, good: FeedValues | None) -> bool:
    return any(map(repair_for, report.findings)) or may_mix_its_batch(report, good)


def with_repairs(case: Case, report: Report) -> Report:
    """Each repair is worked out once, for the first finding that calls for it and has no cure yet."""
    if may_mix_its_batch(report, case.good):
        return with_mixed_batch(case, report)
    callers: dict[tuple[Repair, str], list[int]] = {}
    for at, finding in enumerate(report.findings):
        if (call := call_of(finding)) and not (finding.fix and finding.fix.outcome != "hides"):
            callers.setdefault(call, []).append(at)
    findings = list(report.findings)
    for (repair, _), positions in callers.items():
        offered = _offered(case, repair, [findings[at] for at in positions])
        for at, finding in zip(positions, offered, strict=True):
            findings[at] = finding
    return replace(report, findings=findings)


def _offered(case: Case, repair: Repair, findings: list[Finding]) -> list[Finding]:
    first, *others = findings
    try:
        if (fix := repair.work_out(case, first)) is None:
            return findings
        seen = judge.observe(case, fix)
    except OutOfTriesError:
        return [replace(first, fix=first.fix or Fix(repair.aim)), *others]
    except DeclinedError as refusal:
        if first.kind == "bad-feed":  # nothing suggests that the model should take such a feed
            return findings
        return [replace(first, also=(*first.also, f"onnxscope cannot {repair.aim}: {refusal}")), *others]
    except OnnxscopeError:  # the edits cannot be made
        return findings
    judged = [(finding, judge.judged(fix, finding, case.report, seen)) for finding in findings]
    return [judge.offered(finding, fix) if fix.outcome == "cures" else finding for finding, fix in judged]


def may_mix_its_batch(report: Report, good: FeedValues | None) -> bool:
    """Whether a healthy run differs from the export's inputs in its first axes alone."""
    trace = report.evidence.trace
    if not (report.verdict == "healthy" and trace.complete and report.evidence.plain):
        return False
    if not (good := good or dimensions.at_frozen_batch(trace)):
        return False
    freed = dimensions.differing(trace.model, good, trace.feeds.values)
    return 0 < len(freed) == len(dimensions.batch_axes(freed, good, trace.feeds.values))


def with_mixed_batch(case: Case, report: Report) -> Report:
    """That the rows affect each other may be meant. It is a fault if freeing a frozen size ends it."""
    try:
        if fix := unfreeze(case, None):
            fix = judge.judged(fix, None, report, judge.observe(case, fix))
    except DeclinedError:
        return report
    except OutOfTriesError:
        doubt = "it may mix up the rows of its batch, and that could not be checked"
        verdict = "unknown" if case.runner.budget.is_stopped_by_clock else report.verdict
        return replace(report, verdict=verdict, remarks=[doubt, *report.remarks])
    if not (fix and fix.outcome == "cures"):
        return report
    finding = mixed_batch.word.word(mixed_batch.word, report.evidence, fix)
    return replace(report, verdict="suspect", findings=[finding, *report.findings], remarks=[])
