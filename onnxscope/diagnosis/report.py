"""The report on one run, and the pure function that makes it from the evidence."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.grouping import arranged
from onnxscope.diagnosis.remarks import remarks_on
from onnxscope.diagnosis.rules import RULES
from onnxscope.diagnosis.symptoms import classify
from onnxscope.provenance.terms import Ref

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

    @cached_property
    def guilty(self) -> frozenset[Ref]:
        return frozenset(ref for finding in self.findings for ref in finding.births)

    @property
    def headline(self) -> str:
        trace = self.evidence.trace
        steps = words.count(len(trace.steps), "step")
        name = trace.model.name + " (edited)" * bool(trace.changes)
        if self.verdict == "healthy":
            return f"{name} ran to the end in {steps}, and nothing is wrong"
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
            "findings": [finding.to_dict() for finding in self.findings],
            "remarks": list(self.remarks),
            "runtime": evidence.runtime,
            "runtime_message": evidence.refusal or None,
            "inputs_generated": evidence.trace.feeds.generated,
        }

    def __str__(self) -> str:
        closing = [f"{self.verdict}: {self.headline}", *(f"  {remark}" for remark in self.remarks)]
        return "\n\n".join([*map(str, self.findings), "\n".join(map(words.plain, closing))])

    __repr__ = __str__


def diagnose(evidence: Evidence) -> Report:
    """Classify the symptoms, have a rule word each, and put the findings in order."""
    rules = [(RULES[symptom.rule], symptom.facts) for symptom in classify(evidence)]
    findings = arranged([rule.word(rule, evidence, facts) for rule, facts in rules], evidence)
    return Report(_verdict(evidence, findings), findings, remarks_on(evidence, findings), evidence)


def _verdict(evidence: Evidence, findings: list[Finding]) -> Verdict:
    if evidence.lost:
        return "unknown"
    if evidence.plain:
        fails = evidence.plain.failed and not evidence.finishes("again")
    else:  # a simulation, or a recording that was cut short
        fails = bool(evidence.failures or evidence.trace.unreadable)
    if fails:
        return "fails"
    return "suspect" if any(finding.severity != "note" for finding in findings) else "healthy"
