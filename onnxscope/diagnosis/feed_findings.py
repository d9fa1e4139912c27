"""Turn faults of the feeds into findings, with the failures that follow from them.

The feed rules share this.
"""

from collections.abc import Iterator

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Fix, Place
from onnxscope.diagnosis.rule import Rule
from onnxscope.inputs.validate import FeedFault
from onnxscope.provenance.terms import Ref
from onnxscope.trace.steps import Step


def findings(rule: Rule, evidence: Evidence, *problems: str) -> Iterator[Finding]:
    faults = [fault for fault in evidence.trace.feeds.faults if fault.problem in problems]
    if not faults:
        return
    symptoms = [
        Place.at(step) for step in evidence.open_failures if any(_follows(evidence, step, f) for f in faults)
    ]
    refused = evidence.plain is None or evidence.plain.failed
    harmful = symptoms or (refused and faults[0].problem != "dimension")
    repaired = [name for fault in faults if fault.repair for name in fault.names[:1]]
    repairs = [fault.repair for fault in faults if fault.repair]
    lead = (
        "The feeds disagree: "
        if faults[0].problem == "dimension"
        else "The input "
        if faults[0].problem == "missing"
        else "The feed "
    )
    yield rule.finding(
        lead + faults[0].message,
        "error" if harmful else "note",
        help=faults[0].advice
        + (f"; likewise {words.listing([f.names[0] for f in faults[1:]])}" if faults[1:] else ""),
        symptom=next(iter(symptoms), None),
        other_symptoms=tuple(symptoms[1:]),
        inputs=tuple(dict.fromkeys(name for fault in faults for name in fault.names)),
        also=(
            *(fault.message for fault in faults[1:8]),
            *([f"stepping went on with {words.listing(repaired)} repaired"] if repaired else []),
        ),
        roots=tuple(evidence.involved(symptoms[0].step)) if symptoms and symptoms[0].step else (),
        fix=Fix(words.listing(repairs), repair_feeds=True) if repairs else None,
    )


def _follows(evidence: Evidence, step: Step, fault: FeedFault) -> bool:
    if fault.repair or fault.problem in ("missing", "extra"):
        return False
    refs = (
        [Ref("data", value) for value in step.inputs]
        if fault.problem in ("dtype", "rank")
        else evidence.involved(step)
    )
    behind = [ref for ref in evidence.tracer.feeds_behind(refs) if ref.value.name in fault.names]
    if fault.problem != "dimension":
        return bool(behind)
    declared = evidence.model.feedable
    uses = [
        ref
        for ref in behind
        if ref.kind == "axis"
        and (declared[ref.value.name].dims or ())[ref.at : ref.at + 1] == (fault.dimension,)
    ]
    return len({ref.value.shape[ref.at] for ref in uses}) > 1
