"""The judge: only here does a run become "cures", "agrees" or "verified", with what that covers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from onnxscope.base import claims, tensors, words
from onnxscope.comparing import measure
from onnxscope.comparing.measure import Tolerance
from onnxscope.comparing.records import Agreement, pair
from onnxscope.comparing.scales import Scales
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix, FixOutcome, Judgement, Opinion
from onnxscope.diagnosis.report import Report
from onnxscope.runtime.backend import INT32
from onnxscope.trace.trace import Trace
from onnxscope.trials.case import Case, same_bits
from onnxscope.trials.change import Change, Observation

Outputs = Mapping[str, Any]


@dataclass(frozen=True, repr=False)
class Trial:
    """What a suggested fix did. It `cures` the fault, `hides` it, or `fails` to change it."""

    applied: Fix
    report: Report

    @property
    def judgement(self) -> Judgement:
        assert self.applied.judgement
        return self.applied.judgement

    @property
    def fix(self) -> str:
        return self.applied.description

    @property
    def outcome(self) -> FixOutcome:
        return self.judgement.outcome

    @property
    def message(self) -> str:
        return self.judgement.message

    @property
    def headline(self) -> str:
        caveat = self.applied.caveat if self.outcome == "cures" else ""
        return f"{claims.attempt(self.applied.claim())} {self.message}" + (
            f" But {caveat}." if caveat else ""
        )

    def lines(self) -> list[str]:
        rows = self.applied.account() if self.outcome == "cures" else []
        return list(map(words.plain, [self.headline, *(f"  {label:<9}{line}" for label, line in rows)]))

    def to_dict(self) -> dict[str, Any]:
        return {
            "fix": self.fix,
            "outcome": self.outcome,
            "message": self.message,
            "verdict": self.report.verdict,
        }

    def __repr__(self) -> str:
        return "\n".join(self.lines())


# Agreement


def stepped_outputs(trace: Trace) -> dict[str, Any]:
    return dict(zip((declared.name for declared in trace.model.graph.outputs), trace.outputs, strict=True))


def has_run(evidence: Evidence) -> bool:
    return evidence.trace.complete and not (evidence.plain.failed if evidence.plain else evidence.failures)


def difference(
    ours: Outputs, wanted: Outputs, tolerance: Tolerance, who: str, trace: Trace | None = None
) -> str:
    """How the first differing output differs; empty if none does. A trace gives the run's own scales."""
    scales = Scales(trace, tolerance).of_outputs() if trace and not same_bits(ours, wanted) else {}
    for name, theirs in wanted.items():
        if how := measure.difference(ours.get(name), theirs, tolerance.whole, who, scales.get(name)):
            return f"{name} {how}"
    return ""


def agree(ours: Outputs, wanted: Outputs, tolerance: Tolerance, trace: Trace | None = None) -> bool:
    return bool(wanted) and not difference(ours, wanted, tolerance, "", trace)


def with_outputs(agreement: Agreement, evidence: Evidence) -> Agreement:
    """Hold the outputs of a run that has finished against those that the reference has given."""
    ours = {name: measure.as_table(output) for name, output in evidence.plain_outputs().items()}
    pairs, left_out = [], []
    scales = Scales(evidence.trace, agreement.tolerance).of_outputs()
    for name, value in zip(ours, evidence.trace.results, strict=True):
        if value and name in agreement.expected and isinstance(ours[name], np.ndarray):
            theirs, bound = agreement.expected[name], agreement.tolerance.whole
            pairs.append(
                pair(value, ours[name], theirs, f"the output {name}", bound, agreement.who, scales[name])
            )
        else:
            left_out.append(name)
    remarks = [f"not compared with {agreement.who}: {words.listing(left_out)}"] if left_out else []
    return replace(agreement, outputs=tuple(pairs), remarks=tuple(remarks))


def contradiction(agreement: Agreement | None) -> str:
    differing = agreement.differing if agreement else []
    return f"{differing[0].value.name} {differing[0].text}" if differing else ""


def gives_expected(before: Report, seen: Observation) -> bool:
    """Whether a plain run on the report's feeds agrees with its reference, if it has one."""
    agreement = before.evidence.agreement
    return bool(agreement and agree(seen.outputs, agreement.expected, agreement.tolerance))


def is_settled(evidence: Evidence, fixes: Sequence[Fix]) -> bool:
    """Whether the reference verifies every output of the model that these fixes have made."""
    pairs = evidence.agreement.outputs if evidence.agreement else ()
    verified = [each for each in pairs if each.agrees and _has_a_number(each.theirs)]
    return len(verified) == len(evidence.model.graph.outputs) and not any(fix.gap for fix in fixes)


# Fixes


def observe(case: Case, fix: Fix) -> Observation:
    feeds = case.trace.feeds.values if fix.repair_feeds else None
    return case.runner.run(Change(fix.edits, feeds, text=fix.description), "report")


def judged(fix: Fix, finding: Finding | None, before: Report, seen: Observation) -> Fix:
    """The fix with its judgement. Without a finding, it is meant to make the model run."""
    after = seen.report
    outcome, message = _outcome(fix, finding, before, after)
    numbers = _Numbers(fix, before.evidence, after.evidence)
    lacking = numbers.lacking() if outcome == "cures" else ""
    if lacking and finding and after.verdict == "healthy":  # which would promise too much
        message = "That ends the fault."
    judgement = Judgement(
        outcome,
        message,
        seen,
        numbers.covered,
        numbers.uncovered,
        tuple(numbers.checks),
        numbers.contradiction,
        lacking,
        numbers.is_settled,
    )
    return replace(fix, judgement=judgement)


def offered(finding: Finding, fix: Fix) -> Finding:
    """The finding with a judged fix, unless that was seen to fail."""
    return replace(finding, fix=None if fix.outcome == "fails" else fix)


def deciding(fixes: Sequence[Fix]) -> list[Fix]:
    """Spellings in a row promise the same numbers, which only the last can give: it speaks for them all."""
    pairs = zip_longest(fixes, fixes[1:])
    return [fix for fix, later in pairs if not (later and fix.promise == later.promise == "spelling")]


def distrust(fixes: Sequence[Fix]) -> str:
    """Why a model with these fixes, made in this order, cannot be trusted; empty if it can.

    Each output needs the reference's agreement at the end, or else every fix's promise along the way.
    """
    judgements = [fix.judgement for fix in deciding(fixes) if fix.edits and fix.judgement]
    if judgements and judgements[-1].is_settled and not any(fix.gap for fix in fixes):
        return ""
    return next((each.lacking for each in judgements if each.lacking), "")


class _Numbers:
    """What the outputs of a changed model agree with. Each opinion verifies only the outputs that it has."""

    def __init__(self, fix: Fix, before: Evidence, after: Evidence) -> None:
        self._fix, self._before, self._after = fix, before, after
        self._tolerance = max(map(Tolerance.of, (before.trace, after.trace)), key=lambda each: each.whole)
        if fix.promise == "spelling":
            self._tolerance = self._tolerance.between_runtimes
        self.covered: dict[str, str] = {}
        self.checks: list[str] = []
        self.contradiction = self._gap = ""
        self.is_settled = False
        if has_run(after) and fix.edits:
            self._hold_against_reference()
            self.is_settled = len(self.covered) == len(after.model.graph.outputs)
            for opinion in fix.opinions if not self.contradiction else ():
                self._hold_against(opinion)
        names = [declared.name for declared in after.model.graph.outputs]
        self.uncovered = tuple(name for name in names if name not in self.covered)

    def _hold_against_reference(self) -> None:
        """Exactly as `check` would hold the changed model against it."""
        given = self._before.agreement
        if not (given and given.expected):
            return
        tolerance = Tolerance.of(self._after.trace, given.precision)
        agreement = with_outputs(Agreement(given.who, tolerance, given.expected), self._after)
        self.contradiction = contradiction(agreement)
        if not self.contradiction and (names := [each.value.name for each in agreement.outputs]):
            self.checks.append(_agreeing(names, given.who))
            self._cover(Opinion(given.who, {name: given.expected[name] for name in names}))

    def _hold_against(self, opinion: Opinion) -> None:
        ours = stepped_outputs(self._after.trace) if opinion.is_stepped else self._after.plain_outputs()
        wanted = {name: output for name, output in opinion.outputs.items() if name not in self.covered}
        if fault := difference(ours, wanted, self._tolerance, opinion.who, self._after.trace):
            self._gap = fault
        elif not opinion.outputs:
            self._gap = opinion.gap
        elif wanted:
            self.checks.append(_agreeing(list(wanted), opinion.who))
            self._cover(replace(opinion, outputs=wanted))

    def _cover(self, opinion: Opinion) -> None:
        self._gap = self._fix.gap or opinion.gap
        for name, output in opinion.outputs.items() if not self._gap else ():
            if _has_a_number(output):
                self.covered[name] = opinion.who

    def lacking(self) -> str:
        """Why the fix cannot be trusted; empty if it was seen to keep its promise."""
        fix = self._fix
        if self.contradiction:
            return f"its outputs then differ: {self.contradiction}"
        if not (fix.edits and self.uncovered):
            return ""
        if fix.promise in ("form", "guard"):
            changed = difference(*self._kept(), self._tolerance, "the original", self._after.trace)
            return changed and f"it changes numbers that it should keep: {changed}"
        whose = f"the numbers of {words.listing(self.uncovered)}" if self.covered else "its numbers"
        gap = self._gap or fix.gap
        return f"{whose} are unverified" + (f", since {gap}" if gap else "")

    def _kept(self) -> tuple[Outputs, Outputs]:
        """Those parts of the outputs, after and before, that a change of form or a guard must not change."""
        before, after = self._before.trace, self._after.trace
        if before.backend.runtime == INT32 or any(node.is_random for node in before.model.nodes):
            return {}, {}  # a simulation's numbers are wrong on purpose, and random ones never repeat
        old, new = stepped_outputs(before), stepped_outputs(after)
        old = {name: output for name, output in old.items() if output is not None}
        if self._fix.promise == "form":
            return new, old
        floats = {name: output for name, output in old.items() if _are_like_floats(output, new[name])}
        return {name: np.where(np.isfinite(each), new[name], each) for name, each in floats.items()}, floats


def _agreeing(names: list[str], who: str) -> str:
    return f"on these inputs, {words.listing(names)} {'agree' if names[1:] else 'agrees'} with {who}"


def _are_like_floats(one: Any, other: Any) -> bool:
    return (
        isinstance(one, np.ndarray) and one.shape == getattr(other, "shape", None) and measure.is_float(one)
    )


def _has_a_number(output: Any) -> bool:
    """Two outputs that are empty, or all NaN, agree whatever the model computes."""
    if isinstance(output, list):
        return any(map(_has_a_number, output))
    if isinstance(output, np.ndarray) and measure.is_float(output):
        return bool(np.isfinite(tensors.as_numbers(output)).any())
    return bool(np.size(output))


def _outcome(fix: Fix, finding: Finding | None, before: Report, after: Report) -> tuple[FixOutcome, str]:
    if made := own_fault(before, after):
        return "fails", f"That makes a fault of its own: {made}."
    left = [
        other
        for other in after.findings
        if other.severity != "note" or (finding and other.rule == finding.rule)
    ]
    if finding is None:
        if not has_run(after.evidence):
            return "fails", "The model still does not run."
        runs = (
            "The model runs on inputs that are changed so." if fix.repair_feeds else "It runs at this size."
        )
        return "cures", runs + (f" Still: {left[0].message}." if left else "")
    same = [other for other in left if _is_same_fault(other, finding, before) or _covers(other, finding)]
    if same := same or [other for other in left if other.message in finding.also]:  # it was part of this one
        return _what_remains(finding, same)
    return _what_is_cured(fix, left, before, after)


def own_fault(before: Report, after: Report) -> str:
    """What goes wrong after an edit and cannot have been hidden before it; empty if nothing does."""
    old, new = before.evidence, after.evidence
    failed = {step.spec.id for step in old.failures}
    ran = {step.spec.id for step in old.trace.steps} - failed
    for step in new.failures if new.trace.model is not old.trace.model else ():
        if step.spec.id in ran or step.spec.id not in old.model.by_id:
            return f"{step.title} then fails: {step.error}".rstrip(".")
    if old.plain and new.plain and new.plain.failed:
        loaded = not old.plain.failed or (old.plain.stage != "compile" == new.plain.stage)
        if loaded:
            return f"a plain run then fails: {new.refusal}".rstrip(".")
    return ""


def _what_remains(finding: Finding, same: list[Finding]) -> tuple[FixOutcome, str]:
    """The outcome of a fix after which the same fault is found again."""
    if any(other.message == finding.message for other in same):
        return "fails", "That changes nothing."
    if same[0].severity == "error":
        return "fails", f"The fault only moves: {same[0].message}."
    return "hides", f"That only hides the fault: the model runs, and is still suspect. {same[0].message}."


def _what_is_cured(fix: Fix, left: list[Finding], before: Report, after: Report) -> tuple[FixOutcome, str]:
    """The outcome of a fix after which its finding is gone, and those in `left` are not."""
    if before.verdict == after.verdict == "healthy":
        return "cures", "That settles the note, and the model is still healthy."
    if after.verdict == "healthy":
        on = " on inputs that are changed so" if fix.repair_feeds else ""
        return "cures", f"That cures it: the model is healthy{on}."
    if not left or after.verdict == "unknown":
        return "fails", "The changed model could not be checked to the end, so no cure was seen."
    again = "remains" if is_known(left[0], before) else "shows now"
    return "cures", f"That cures this finding, but another {again}: {left[0].message}."


def is_known(finding: Finding, report: Report) -> bool:
    """Whether the report on another run has this fault too."""
    return any(_is_same_fault(finding, other, report) or _covers(other, finding) for other in report.findings)


def _is_same_fault(one: Finding, other: Finding, before: Report) -> bool:
    """Whether two findings, from after and before an edit, are of one fault.

    An edit may put a new node at the origin and change nothing else, so an unchanged symptom counts too.
    It does not if it now starts at another of the old nodes: two faults can spoil the same values.
    """
    has_old_origin = one.origin and other.origin and one.origin.spec.id in before.evidence.model.by_id
    is_unchanged = (one.message, _identity(one.symptom)) == (other.message, _identity(other.symptom))
    if is_unchanged and not has_old_origin:
        return True
    if one.origin or other.origin:
        return _identity(one.origin) == _identity(other.origin)
    fixes = {finding.fix.description for finding in (one, other) if finding.fix}
    return (one.rule, one.inputs) == (other.rule, other.inputs) and len(fixes) <= 1


def _covers(merged: Finding, finding: Finding) -> bool:
    """Whether a finding is among the further ones that another stands for."""
    if _identity(finding.symptom) in map(_identity, merged.unfollowed):
        return True
    places = merged.other_origins if finding.origin else merged.other_symptoms
    own = _identity(finding.origin or finding.symptom)
    return merged.rule == finding.rule and any(_identity(place) == own for place in places)


def _identity(place: Place | None) -> object:
    """A node and the iterations around it, in terms that no edit changes."""
    return place and (place.spec.id, [enclosing.iteration for enclosing in place.path])
