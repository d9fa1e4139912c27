"""Judge what a fix did, from the reports before and after it."""

from dataclasses import dataclass
from typing import Any, Literal

from onnxscope.base import words
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report

Outcome = Literal["cures", "hides", "fails"]


@dataclass(frozen=True, repr=False)
class Trial:
    """What a suggested fix did. It `cures` the fault, `hides` it, or `fails` to change it."""

    fix: str
    outcome: Outcome
    message: str
    report: Report
    applied: Fix

    @property
    def headline(self) -> str:
        caveat = self.applied.caveat if self.outcome == "cures" else ""
        return f"Tried to {self.fix}. {self.message}" + (f" But {caveat}." if caveat else "")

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


def judge(finding: Finding, before: Report, after: Report) -> Trial:
    """Say what a finding's fix did, from the reports before and after it."""
    assert finding.fix
    left = [other for other in after.findings if other.severity != "note" or other.rule == finding.rule]
    same = [other for other in left if _is_same_fault(other, finding, before) or _covers(other, finding)]
    if same:
        outcome, message = _what_remains(finding, same)
    else:
        outcome, message = _what_is_cured(finding.fix, left, before, after)
    return Trial(finding.fix.description, outcome, message, after, finding.fix)


def _what_remains(finding: Finding, same: list[Finding]) -> tuple[Outcome, str]:
    """The outcome of a fix after which the same fault is found again."""
    if any(other.message == finding.message for other in same):
        return "fails", "That changes nothing."
    if same[0].severity == "error":
        return "fails", f"The fault only moves: {same[0].message}."
    return "hides", f"That only hides the fault: the model runs, and is still suspect. {same[0].message}."


def _what_is_cured(fix: Fix, left: list[Finding], before: Report, after: Report) -> tuple[Outcome, str]:
    """The outcome of a fix after which its finding is gone, and those in `left` are not."""
    if before.verdict == after.verdict == "healthy":
        return "cures", "That settles the note, and the model is still healthy."
    if after.verdict == "healthy":
        on = " on inputs that are changed so" if fix.repair_feeds else ""
        return "cures", f"That cures it: the model is healthy{on}."
    if not left:
        return "fails", "The changed model could not be checked to the end, so no cure was seen."
    was_known = any(
        _is_same_fault(left[0], other, before) or _covers(other, left[0]) for other in before.findings
    )
    again = "remains" if was_known else "shows now"
    return "cures", f"That cures this finding, but another {again}: {left[0].message}."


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
