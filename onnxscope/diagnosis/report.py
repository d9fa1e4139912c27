"""The report on one run, and the pure function that makes it from the evidence."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from onnxscope.base import words
from onnxscope.diagnosis.additions import with_declaration, with_history
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.browser import is_a_consequence, marked
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.grouping import arranged
from onnxscope.diagnosis.remarks import in_both_runs, places, remarks_on, what_was_checked
from onnxscope.diagnosis.rule import Symptom
from onnxscope.diagnosis.rules import RULES, classify
from onnxscope.operators.terms import Ref

Verdict = Literal["healthy", "suspect", "fails", "unknown"]
SCHEMA = 1


@dataclass(frozen=True, repr=False)
class Report:
    """The verdict on one run of a model, and the findings behind it. Print it."""

    verdict: Verdict
    findings: list[Finding]
    remarks: list[str]  # on the run as a whole
    evidence: Evidence = field(compare=False)
    # Feeds near the given ones that a plain run was seen to finish.
    working_inputs: dict[str, Any] | None = field(default=None, compare=False)
    folds_notes: bool = field(default=True, compare=False)
    on_request: tuple[Finding, ...] = field(
        default=(), compare=False
    )  # notes on a runtime that is not in use
    caution: str = ""  # why the repair that has led to this model cannot be trusted

    @property
    def lead(self) -> str:
        """The first line of a page that shows no fault."""
        if self.tone != self.verdict:
            return f"Repaired, but not verified: {self.headline}"
        return f"{self.verdict.title()}: {self.headline}"

    @property
    def tone(self) -> Verdict:
        """The colour in which it is shown. That an unverified repair runs is no good news."""
        return "suspect" if self.caution and self.verdict == "healthy" else self.verdict

    def with_notes(self) -> "Report":
        """The same report, which prints every note in full."""
        return replace(self, findings=[*self.findings, *self.on_request], on_request=(), folds_notes=False)

    @property
    def providers(self) -> list[str]:
        """ONNX Runtime's execution providers that took a node, in the steps or in the plain run."""
        return list(in_both_runs(self.evidence).ran)

    @property
    def folded(self) -> list[Finding]:
        """The portability notes that share one line when the report is shown."""
        return _folded(self.findings) if self.folds_notes else []

    @property
    def unfolded(self) -> list[Finding]:
        folded = self.folded
        return [finding for finding in self.findings if finding not in folded]

    @property
    def closing_lines(self) -> list[str]:
        """What is printed under the headline."""
        if not self.folded:
            return self.remarks
        return [*self.remarks, f"{in_one_line(self.folded)}: see --notes or report.with_notes()"]

    @cached_property
    def guilty(self) -> frozenset[Ref]:
        return frozenset(ref for finding in self.findings for ref in finding.births)

    @property
    def headline(self) -> str:
        trace = self.evidence.trace
        steps = words.count(len(trace.steps), "step")
        name = trace.model.name + " (edited)" * bool(trace.changes)
        if self.verdict == "healthy" and trace.complete:
            return f"{name} ran to the end in {steps}, and no check found a fault"
        if self.verdict == "healthy":
            return f"{name} was recorded for {steps} only, and no check found a fault in those"
        if self.verdict == "unknown" and self.evidence.plain and not self.evidence.lacks_library:
            return f"{name} ran to the end in {steps}, but the clock stopped a check, so there is no verdict"
        if self.verdict == "unknown":
            return f"{name} was stepped through in {steps}, but without a plain run there is no verdict"
        faults = [finding for finding in self.findings if finding.severity != "note"]
        rest = len(self.findings) - len(faults)
        notes = f" and {words.count(rest, 'note')}" if rest else ""
        return f"{name}: {words.count(len(faults), 'fault')}{notes} in {steps}"

    def to_dict(self) -> dict[str, Any]:
        evidence = self.evidence
        return {
            "schema": SCHEMA,
            "verdict": self.verdict,
            "findings": [finding.to_dict() for finding in (*self.findings, *self.on_request)],
            "remarks": list(self.remarks),
            "runtime": evidence.runtime,
            "providers": self.providers,
            "runtime_message": evidence.refusal or None,
            "inputs_generated": evidence.trace.feeds.generated,
            "working_shapes": self._working_shapes(),
            "agreement": evidence.agreement and evidence.agreement.to_dict(),
            **({"browser": {"places": places(evidence).to_dict()}} if evidence.trace.backend.web else {}),
        }

    def _working_shapes(self) -> dict[str, list[int] | None] | None:
        if self.working_inputs is None:
            return None
        feeds = self.working_inputs.items()
        return {name: list(feed.shape) if hasattr(feed, "shape") else None for name, feed in feeds}

    def __str__(self) -> str:
        closing = [f"{self.verdict}: {self.headline}", *(f"  {remark}" for remark in self.closing_lines)]
        return "\n\n".join([*map(str, self.unfolded), "\n".join(map(words.plain, closing))])

    __repr__ = __str__


def diagnose(evidence: Evidence) -> Report:
    """Classify the symptoms, have a rule word each, and put the findings in order."""
    worded = (_worded(symptom, evidence) for symptom in classify(evidence))
    findings = arranged([found for found in worded if not is_a_consequence(evidence, found)], evidence)
    findings = [with_history(evidence, with_declaration(evidence, finding)) for finding in findings]
    findings = [marked(evidence, finding) for finding in findings]
    on_request = [f for f in findings if RULES[f.rule].only_for not in ("", evidence.trace.backend.runtime)]
    findings = [finding for finding in findings if finding not in on_request]
    verdict, remarks = _verdict(evidence, findings), remarks_on(evidence, findings)
    if verdict == "healthy":
        remarks += what_was_checked(evidence)
    return Report(verdict, findings, remarks, evidence, on_request=tuple(on_request))


def _worded(symptom: Symptom, evidence: Evidence) -> Finding:
    rule = RULES[symptom.rule]
    return replace(rule.word(rule, evidence, symptom.facts), unfollowed=symptom.unfollowed)


def _verdict(evidence: Evidence, findings: list[Finding]) -> Verdict:
    if evidence.lost or evidence.lacks_library:
        return "unknown"
    if evidence.plain:
        fails = evidence.plain.failed and not evidence.finishes("again")
    else:  # a simulation, or a recording that was cut short
        fails = bool(evidence.failures or evidence.trace.unreadable)
    if fails:
        return "fails"
    return "suspect" if any(finding.severity != "note" for finding in findings) else "healthy"


def _folded(findings: list[Finding]) -> list[Finding]:
    """The notes that are about other runtimes and concern no fault.

    One that names no node is about this run, and stays.
    """
    faults = [finding for finding in findings if finding.severity != "note"]
    notes = [f for f in findings if f.severity == "note" and f.kind == "portability" and f.symptom]
    notes = [note for note in notes if not RULES[note.rule].only_for]
    return [note for note in notes if not any(_concerns(note, fault) for fault in faults)]


def _concerns(note: Finding, fault: Finding) -> bool:
    """Whether a node of the note is where the fault begins or shows, or takes its empty tensor."""
    nodes = {place.spec for place in (fault.origin, *fault.other_origins, *fault.symptoms) if place}
    empties = {value for route in fault.routes for value in route if value.is_empty}
    return any(
        place.spec in nodes or (place.step and empties.intersection(place.step.inputs))
        for place in note.symptoms
    )


def in_one_line(notes: list[Finding]) -> str:
    rules = ", ".join(dict.fromkeys(note.rule for note in notes))
    return f"{words.count(len(notes), 'portability note')} ({rules})"
