"""Word faults of the feeds."""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, Severity
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Rule
from onnxscope.diagnosis.symptoms.feeds import BadFeeds

_LEADS = {"dimension": "The feeds disagree: ", "missing": "The input "}
_MOST_LISTED = 8
_ONE_SIZE = "the model needs these axes to be equal"


def finding(rule: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    first, *rest = bad.faults
    symptoms = [Place.at(step) for step in bad.failures]
    refused = evidence.plain is None or evidence.plain.failed
    harmful = symptoms or (refused and first.problem != "dimension")
    repairable = [fault for fault in bad.faults if fault.repair]
    also = [fault.message for fault in bad.faults[1:_MOST_LISTED]]
    if repairable:
        also.append("onnxscope corrected this for its own run, to look for further faults")
    severity: Severity = "error" if harmful else "note"
    if bad.stretching and not harmful:
        severity, symptoms = "warning", [Place.at(bad.stretching)]
        also.append(f"{bad.stretching.title} silently repeats the one entry")
    likewise = f"; likewise {words.listing([fault.names[0] for fault in rest])}" if rest else ""
    return rule.finding(
        _LEADS.get(first.problem, "The feed ") + first.message,
        severity,
        help=(_ONE_SIZE if symptoms and first.dimension else first.advice) + likewise,
        symptom=next(iter(symptoms), None),
        other_symptoms=tuple(symptoms[1:]),
        inputs=tuple(dict.fromkeys(name for fault in bad.faults for name in fault.names)),
        also=tuple(also),
        roots=tuple(evidence.involved(bad.failures[0])) if bad.failures else (),
        fix=_all_repairs(evidence) if repairable else None,
    )


def _all_repairs(evidence: Evidence) -> Fix:
    """The fix takes the feeds as they were recorded, so it must name every repair that they have had."""
    repairs = [fault.repair for fault in evidence.trace.feeds.faults if fault.repair]
    return Fix(words.listing(repairs), repair_feeds=True)
